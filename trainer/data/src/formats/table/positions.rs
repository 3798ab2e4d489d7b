//! Where one file keeps the model's columns.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, bail};
use oarlock_messages::{listed, quoted};

use super::criteo;
use super::dialect::Dialect;
use super::layout::Layout;
use crate::cell::keys::column_seed;
use crate::cell::spelling::plain_name;
use crate::columns::header::Header;
use crate::columns::inputs::NamedInput;
use crate::columns::roles::Columns;

pub struct Positions {
    pub features: Vec<usize>,
    pub sparse: Vec<Slot>,
    /// The columns that inputs take as they stand.
    pub unscaled: Vec<(usize, NamedInput)>,
    pub label: Option<usize>,
    pub weight: Option<usize>,
    pub group: Option<usize>,
    /// By column, the unit that the training data wrote its amounts with.
    pub units: HashMap<usize, String>,
}

pub struct Slot {
    pub column: usize,
    /// Of the column's name in the training data.
    pub seed: u64,
    pub is_hex: bool,
    /// The length to which zeros pad its ids.
    pub digits: usize,
}

impl Positions {
    /// Finds the columns by name, or by position if either side has no header.
    pub fn find(columns: &Columns, dialect: &Dialect, layout: &Layout, labelled: bool) -> Result<Self> {
        let header = Header::of_table(&layout.names);
        let by_name = columns.has_header && layout.has_header && columns.names != layout.names;
        // Criteo's names are ours, not the file's.
        let by_name =
            by_name && (!layout.is_criteo || columns.names.iter().any(|name| plain_name(name) == "C26"));
        let present =
            if by_name { Vec::new() } else { in_file_order(columns, layout.names.len(), labelled)? };
        let find = |column: usize| match by_name {
            true => header.find(&columns.names[column]),
            false => Ok(present.binary_search(&column).ok()),
        };
        let require = |&column: &usize| {
            let name = quoted(&columns.names[column]);
            find(column)?
                .with_context(|| format!("expected a column {name}, found {}", listed(&layout.names)))
        };
        let slot = |(stored, key_name): (&usize, String)| {
            let (column, seed) = (require(stored)?, column_seed(&key_name));
            Ok(Slot {
                column,
                seed,
                is_hex: criteo::holds_ids(layout, column),
                digits: dialect.key_digits(*stored),
            })
        };
        let units = dialect.units.iter().filter(|(stored, _)| *stored < columns.names.len());
        let units = units.filter_map(|(stored, unit)| Some((find(*stored).ok()??, unit.clone()))).collect();
        let unscaled = columns.unscaled().map(|(stored, input)| Ok((require(&stored)?, input.clone())));
        Ok(Self {
            units,
            unscaled: unscaled.collect::<Result<_>>()?,
            features: columns.features.iter().map(require).collect::<Result<_>>()?,
            sparse: columns.sparse.iter().zip(columns.key_names()).map(slot).collect::<Result<_>>()?,
            label: columns.label.as_ref().filter(|_| labelled).map(require).transpose()?,
            group: columns.group.as_ref().map(require).transpose()?,
            weight: columns.weight.filter(|_| labelled).map(find).transpose()?.flatten(),
        })
    }
}

/// The training columns that a file of `width` columns holds.
fn in_file_order(columns: &Columns, width: usize, labelled: bool) -> Result<Vec<usize>> {
    let all = 0..columns.names.len();
    let mut inputs = BTreeSet::from_iter(columns.unscaled().map(|(column, _)| column));
    inputs.extend(columns.features.iter().chain(&columns.sparse));
    if width == all.len() {
        Ok(all.collect())
    } else if !labelled && columns.label.is_some() && width + 1 == all.len() {
        Ok(all.filter(|&column| Some(column) != columns.label).collect())
    } else if !labelled && width == inputs.len() {
        Ok(inputs.into_iter().collect())
    } else {
        bail!("with no header to match by, expected the training data's {} columns, found {width}", all.len())
    }
}
