//! Where one file keeps the model's columns.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use oarlock_messages::{listed, quoted};

use super::criteo;
use super::dialect::Dialect;
use super::layout::Layout;
use crate::cell::dates::{DateSpelling, Temporal};
use crate::cell::keys::column_seed;
use crate::cell::spelling::plain_name;
use crate::columns::header::Header;
use crate::columns::inputs::NamedInput;
use crate::columns::roles::Columns;
use crate::limits;

/// No file has this column, so all its cells are empty.
const ABSENT: usize = 2 * limits::COLUMNS;

pub struct Positions {
    pub features: Vec<Reading>,
    pub sparse: Vec<Slot>,
    /// The columns that inputs take as they stand.
    pub unscaled: Vec<(Reading, NamedInput)>,
    pub label: Option<Reading>,
    pub weight: Option<Reading>,
    pub group: Option<usize>,
    pub list_separator: Option<String>,
}

/// A column, and what the training data showed of its cells.
pub struct Reading {
    pub column: usize,
    /// Its position in the training data.
    pub trained: usize,
    /// What its amounts were written with.
    pub unit: Option<String>,
    pub dates: Option<Box<Dates>>,
    /// Whether any word for yes or no may stand for 1 or 0, and whether no other number may come.
    pub takes_flags: bool,
    pub has_only_flags: bool,
    /// Whether the model has no use for it, so that no cell can be wrong.
    pub is_unread: bool,
}

pub struct Dates {
    pub temporal: Temporal,
    pub spelling: DateSpelling,
}

pub struct Slot {
    pub reading: Reading,
    /// Of the column's name in the training data.
    pub seed: u64,
    pub is_hex: bool,
    /// The length to which zeros pad its ids.
    pub digits: usize,
    pub takes_lists: bool,
    /// What splits a text into a list.
    pub separator: Option<String>,
    /// Whether a cell of eight hex digits is hashed as it stands, and nothing more.
    pub is_plain: bool,
}

impl Reading {
    /// Whether a number in it is just that.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.unit.is_none() & self.dates.is_none() & !self.has_only_flags
    }
}

impl Positions {
    /// Finds the columns by name, or by position if either side has no header. `given_separator` is the
    /// user's, for the columns that had lists in a frame.
    pub fn find(
        columns: &Columns,
        dialect: &Dialect,
        layout: &Layout,
        labelled: bool,
        given_separator: Option<&String>,
    ) -> Result<Self> {
        let header = Header::of_table(&layout.names);
        let by_name = columns.has_header && layout.has_header && columns.names != layout.names;
        // Criteo's names are ours, not the file's.
        let by_name =
            by_name && (!layout.is_criteo || columns.names.iter().any(|name| plain_name(name) == "C26"));
        let present =
            if by_name { Vec::new() } else { in_file_order(columns, dialect, layout.names.len(), labelled)? };
        let find = |column: usize| match by_name {
            true => header.find(&columns.names[column]),
            false => Ok(present.binary_search(&column).ok()),
        };
        let require = |&column: &usize| {
            let name = quoted(&columns.names[column]);
            find(column)?
                .with_context(|| format!("expected a column {name}, found {}", listed(&layout.names)))
        };
        let reading = |trained: usize, column: usize| {
            let flags = dialect.flags.binary_search_by_key(&trained, |entry| entry.0).ok();
            let spelling = || entry(&dialect.dates, trained).cloned().unwrap_or_default();
            Reading {
                column,
                trained,
                unit: entry(&dialect.units, trained).cloned(),
                dates: dialect
                    .temporal(trained)
                    .map(|temporal| Box::new(Dates { temporal, spelling: spelling() })),
                takes_flags: flags.is_some(),
                has_only_flags: flags.is_some_and(|at| dialect.flags[at].1),
                is_unread: false,
            }
        };
        let required = |trained: &usize| anyhow::Ok(reading(*trained, require(trained)?));
        // A column that the model does not read is still part of what tells a resumed run's data from other data.
        let feature = |&trained: &usize| match dialect.is_unread(trained) {
            true => {
                let column = find(trained).ok().flatten().filter(|_| labelled).unwrap_or(ABSENT);
                Ok(Reading { is_unread: true, ..reading(trained, column) })
            }
            false => required(&trained),
        };
        let list_separator = dialect.list_separator.as_ref().or(given_separator);
        let slot = |(trained, key_name): (&usize, String)| {
            let (reading, digits) = (feature(trained)?, dialect.key_digits(*trained));
            let takes_lists = dialect.list_separator.is_some() || dialect.lists.contains(trained);
            Ok(Slot {
                seed: column_seed(&key_name),
                is_hex: criteo::holds_ids(layout, reading.column),
                digits,
                takes_lists,
                separator: list_separator.filter(|_| takes_lists).cloned(),
                is_plain: digits <= 8 && !takes_lists && !dialect.gives_texts && reading.dates.is_none(),
                reading,
            })
        };
        let unscaled = columns.unscaled().map(|(trained, input)| Ok((required(&trained)?, input.clone())));
        let weight = columns.weight.filter(|_| labelled);
        let weight = weight.zip(weight.map(find).transpose()?.flatten());
        Ok(Self {
            unscaled: unscaled.collect::<Result<_>>()?,
            features: columns.features.iter().map(feature).collect::<Result<_>>()?,
            sparse: columns.sparse.iter().zip(columns.key_names()).map(slot).collect::<Result<_>>()?,
            label: columns.label.as_ref().filter(|_| labelled).map(required).transpose()?,
            group: columns.group.as_ref().map(require).transpose()?,
            weight: weight.map(|(trained, column)| reading(trained, column)),
            list_separator: list_separator.cloned(),
        })
    }

    /// The columns of single numbers.
    pub fn amounts(&self) -> Vec<usize> {
        let single = self.unscaled.iter().filter(|(_, input)| input.width() == 1).map(|(reading, _)| reading);
        let all = self.features.iter().chain(&self.label).chain(&self.weight).chain(single);
        all.filter(|reading| reading.dates.is_none()).map(|reading| reading.column).collect()
    }

    /// All the columns that are read.
    pub fn columns(&self) -> Vec<usize> {
        let others = self.unscaled.iter().map(|entry| &entry.0).chain(&self.label).chain(&self.weight);
        let all = self.features.iter().chain(self.sparse.iter().map(|slot| &slot.reading)).chain(others);
        all.map(|reading| reading.column).chain(self.group).collect()
    }

    /// The dense or sparse column that had this position in the training data.
    pub fn reading(&mut self, trained: usize) -> Option<&mut Reading> {
        let mut all = self.features.iter_mut().chain(self.sparse.iter_mut().map(|slot| &mut slot.reading));
        all.find(|reading| reading.trained == trained && reading.column != ABSENT)
    }
}

fn entry<T>(entries: &[(usize, T)], column: usize) -> Option<&T> {
    entries.iter().find(|entry| entry.0 == column).map(|entry| &entry.1)
}

/// The training columns that a file of `width` columns holds.
fn in_file_order(columns: &Columns, dialect: &Dialect, width: usize, labelled: bool) -> Result<Vec<usize>> {
    let all = 0..columns.names.len();
    let mut inputs = BTreeSet::from_iter(columns.unscaled().map(|(column, _)| column));
    inputs.extend(columns.features.iter().chain(&columns.sparse));
    if width == all.len() {
        Ok(all.collect())
    } else if !labelled && columns.label.is_some() && width + 1 == all.len() {
        Ok(all.filter(|&column| Some(column) != columns.label).collect())
    } else if !labelled && width == inputs.len() {
        Ok(inputs.into_iter().collect())
    } else if !labelled && width + dialect.unread.len() == inputs.len() {
        Ok(inputs.into_iter().filter(|&column| !dialect.is_unread(column)).collect())
    } else {
        bail!("with no header to match by, expected the training data's {} columns, found {width}", all.len())
    }
}
