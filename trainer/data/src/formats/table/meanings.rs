//! Finds the columns whose cells are dates, times, or yes and no, which are not to be taken for categories.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use oarlock_messages::quoted;
use rustc_hash::{FxHashMap, FxHashSet};

use super::file::{Table, search_column};
use crate::cell::dates::{DateOrder, DateSpelling, Day, OrderEvidence, Temporal, Written};
use crate::cell::flags::Flags;
use crate::cell::number::is_gap;
use crate::columns::header::Header;
use crate::columns::names::{Meaning, meaning, names_dates};
use crate::columns::roles::is_more_than_stray;
use crate::frames::column::Type;

/// So many cells, from all over the sample, show whether the others are worth reading as dates.
const PROBES: usize = 40;
/// If this many different numbers can all be read as dates, that is no accident.
const PLAIN_DATES: usize = 8;

/// One column of the training data.
pub struct Subject<'a> {
    pub tables: &'a [Arc<Table>],
    /// The one of them that `column` is a position in.
    pub first: &'a Table,
    pub column: usize,
    pub declared: Type,
    /// A sample of its cells.
    pub cells: &'a [&'a str],
}

/// How a column says yes and no.
pub enum Truth {
    Typed,
    /// Ones and zeros, beside which other numbers may yet come.
    Numbers,
    /// So far as the sample shows.
    Words(Flags),
}

/// Where `table` has the columns of `first`.
fn finder<'a>(first: &'a Table, table: &'a Table) -> impl Fn(usize) -> Option<usize> + 'a {
    let (first, own) = (&first.layout, &table.layout);
    let by_name = own.has_header && first.has_header && own.names != first.names;
    let header = by_name.then(|| Header::of_table(&own.names));
    move |column| header.as_ref().map_or(Some(column), |header| header.find(&first.names[column]).ok()?)
}

/// Of the columns of `first` whose sample has only words for yes and no, those that are categories after all. A
/// third answer anywhere in `tables` shows that.
pub fn refute_flags(
    first: &Table,
    tables: &[Arc<Table>],
    mut open: Vec<(usize, Flags)>,
) -> Result<Vec<usize>> {
    let mut refuted = Vec::new();
    for table in tables {
        if open.is_empty() {
            break;
        }
        let find = finder(first, table);
        let positions: FxHashMap<_, _> = open.iter().filter_map(|it| Some((it.0, find(it.0)?))).collect();
        let searched = table.search(&Vec::from_iter(positions.values().copied()), |row| {
            let is_other = |(column, flags): &mut (usize, Flags)| {
                let cell = positions.get(column).map(|&position| row.text(position)).unwrap_or_default();
                !flags.add(&cell) && !is_gap(&cell)
            };
            refuted.extend(open.extract_if(.., is_other).map(|entry| entry.0));
            if open.is_empty() { Break(()) } else { Continue(()) }
        });
        searched.with_context(|| table.name())?;
    }
    refuted.extend(open.iter().filter(|entry| !entry.1.are_convincing()).map(|entry| entry.0));
    Ok(refuted)
}

/// What a column's cells tell of the order of day and month. Each table comes with its position of the column.
pub fn find_order<'a>(tables: impl Iterator<Item = (&'a Table, usize)>) -> Result<OrderEvidence> {
    let mut evidence = OrderEvidence::default();
    let texts =
        tables.filter(|(table, column)| matches!(table.column_type(*column), Type::Unknown | Type::Text));
    search_column(texts, |cell| {
        evidence.add(cell);
        if evidence.is_enough() { Break(()) } else { Continue(()) }
    })?;
    Ok(evidence)
}

impl Subject<'_> {
    fn name(&self) -> &str {
        &self.first.layout.names[self.column]
    }

    fn values(&self) -> Vec<&str> {
        self.cells.iter().copied().filter(|cell| !is_gap(cell) && !cell.starts_with("0000-00-00")).collect()
    }

    /// The tables that have the column, each with its position of it.
    fn everywhere(&self) -> impl Iterator<Item = (&Table, usize)> {
        self.tables.iter().filter_map(|table| Some((&**table, finder(self.first, table)(self.column)?)))
    }

    /// What the column holds and how it is spelled, if that is dates or times. As amounts, they may have no words
    /// among them. As keys, they may.
    pub fn dates(
        &self,
        as_amounts: bool,
        order: Option<DateOrder>,
    ) -> Result<Option<(Temporal, DateSpelling)>> {
        let values = self.values();
        let read = |cell: &str| {
            let written = Written::read(cell)?;
            (!matches!(DateSpelling::ANY.nanoseconds(&written), Ok(None))).then_some(written)
        };
        let probes = || values.iter().step_by(values.len().div_ceil(PROBES).max(1));
        if 2 * probes().filter(|cell| read(cell).is_some()).count() <= probes().count()
            || matches!(self.declared, Type::Fraction) && !names_dates(self.name())
        {
            return Ok(None);
        }
        let mut written: Vec<_> = values.iter().filter_map(|cell| read(cell)).collect();
        let has_days = 2 * written.iter().filter(|it| it.day.is_some()).count() >= written.len();
        written.retain(|it| it.day.is_some() == has_days);
        let others = values.len() - written.len();
        let distinct = values.iter().collect::<FxHashSet<_>>().len();
        if written.iter().all(|it| it.is_bare) {
            let is_day = |it: &Written| matches!(it.day, Some(Day::Plain { day: Some(_), .. }));
            let is_plain = distinct >= PLAIN_DATES
                && written.iter().all(is_day)
                && meaning(self.name()) != Meaning::Id
                && self.declared != Type::Text;
            if others > 0 || !(is_plain || names_dates(self.name())) {
                return Ok(None);
            }
        } else if as_amounts && is_more_than_stray(others, values.len()) {
            let is_other = |cell: &&&str| read(cell).is_none_or(|it| it.day.is_some() != has_days);
            let words: FxHashSet<_> = values.iter().filter(is_other).collect();
            // Codes of which some look like dates, such as the seasons 2010-11 to 2012-13, stay categories.
            match values.iter().find(is_other).filter(|_| distinct > 20 + 2 * words.len()) {
                Some(word) => bail!(
                    "column {} holds both dates and words such as {}: make those dates or empty cells, or name \
                     the column in --sparse (as categories) or --ignore",
                    quoted(self.name()),
                    quoted(word)
                ),
                None => return Ok(None),
            }
        }
        let spelling = DateSpelling::learn(&written, &find_order(self.everywhere())?, order);
        Ok(Some((if has_days { Temporal::Date } else { Temporal::Time }, spelling)))
    }

    /// None unless the cells are flags.
    pub fn truth(&self) -> Option<Truth> {
        let mut flags = Flags::default();
        match self.declared {
            Type::Flag => Some(Truth::Typed),
            _ if !self.cells.iter().all(|cell| flags.add(cell) || is_gap(cell)) => None,
            _ if !flags.are_numbers() => Some(Truth::Words(flags)),
            Type::Text | Type::Codes => None,
            _ => self.cells.iter().any(|cell| !is_gap(cell)).then_some(Truth::Numbers),
        }
    }
}
