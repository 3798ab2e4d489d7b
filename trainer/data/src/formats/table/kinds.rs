//! Decides which of a table's unlisted columns are amounts, which are ids or text, and which only number
//! the rows.

use std::sync::Arc;

use anyhow::{Result, bail};
use oarlock_messages::{listed, quoted};

use super::contents::{Contents, FEW_VALUES};
use super::dialect::Dialect;
use super::file::Table;
use super::meanings::Subject;
use super::sample::Sample;
use super::verdicts::{Kind, settle};
use crate::cell::dates::{DateOrder, Temporal};
use crate::columns::effect::{Outcomes, PEERS};
use crate::columns::names::{Meaning, may_be_measured, meaning};
use crate::columns::roles::{Role, Roles};
use crate::frames::column::Type;
use crate::options::Wanted;

/// Fewer values may all differ by chance.
const FEWEST_ROW_IDS: usize = 20;
/// The share of different values from which ids teach nothing about new rows.
const ROW_ID_NOVELTY: f64 = 0.95;
/// Where values seldom come again, a repeat more often marks related rows than one id.
const LIKELY_ID_NOVELTY: f64 = 0.25;
/// Rows of more columns than this are equal only if they are copies.
const NARROW_TABLE: usize = 6;
/// The tabular model can learn an effect for each of this many values of an amount, and it keeps their order.
const FEW_AMOUNTS: usize = 50;

struct Judge<'a> {
    table: &'a Table,
    sample: &'a Sample,
    outcomes: Outcomes,
    /// Copies of a row would make any of its values seem to have an effect of its own.
    counts_row: Vec<bool>,
    wanted: Wanted,
}

/// Gives the unlisted columns that are sparse, leaves out those that number the rows, and notes in
/// `dialect` how each column spells its values. `table` is the first of `tables` with rows.
pub fn choose(
    table: &Table,
    tables: &[Arc<Table>],
    roles: &mut Roles,
    dialect: &mut Dialect,
    date_order: Option<DateOrder>,
) -> Result<Vec<usize>> {
    let (names, wanted) = (&table.layout.names, roles.wanted);
    let types: Vec<_> = (0..names.len()).map(|column| declared_type(table, tables, column)).collect();
    let is_sampled = |&column: &usize| types[column].is_single() && roles.get(column) != Some(Role::Ignored);
    let sample =
        Sample::draw(table, tables, roles.label, &Vec::from_iter((0..names.len()).filter(is_sampled)))?;
    refuse_totals(&sample.columns().next().filter(|_| table.frame().is_none()).unwrap_or_default())?;
    // Without a label, no column is seen to have an effect.
    let labels = roles.label.and_then(|column| sample.columns().nth(column));
    let labels = labels.unwrap_or_else(|| sample.row_numbers().map(|_| "").collect());
    let counts_row = if names.len() > NARROW_TABLE { sample.originals() } else { vec![true; labels.len()] };
    let judge = Judge { table, sample: &sample, outcomes: Outcomes::new(&labels), counts_row, wanted };
    let is_unlisted = |column| roles.get(column).is_none() && types[column].is_single();
    let is_unlisted: Vec<_> = (0..names.len()).map(is_unlisted).collect();
    let (mut kinds, mut greatest) = (Vec::new(), vec![0.0; names.len()]);
    for (column, (rare, cells)) in
        sample.rare_values(table, &is_unlisted)?.iter().zip(sample.columns()).enumerate()
    {
        let role = roles.get(column);
        if role == Some(Role::Ignored) {
            continue;
        }
        if !types[column].is_single() {
            kinds.extend(
                role.is_none()
                    .then(|| nested_kind(&names[column], types[column]))
                    .transpose()?
                    .map(|it| (column, it)),
            );
            dialect.lists.extend(matches!(role, None | Some(Role::Sparse)).then_some(column));
            continue;
        }
        let found = Contents::new(&cells, dialect.list_separator.as_deref());
        let rare: Vec<_> = rare.iter().map(String::as_str).collect();
        let late = Contents::new(&rare, dialect.list_separator.as_deref());
        let is_late = late.values > found.values;
        let found = if is_late { late } else { found };
        let (cells, declared) = (if is_late { &rare } else { &cells }, types[column]);
        let subject = Subject { tables, first: table, column, declared, cells, has_all: sample.has_all };
        if wanted == Wanted::Tabular && matches!(role, None | Some(Role::Dense)) {
            if let Some((temporal, spelling)) = subject.dates(true, date_order)? {
                dialect.temporal.push((column, temporal));
                dialect.dates.push((column, spelling));
                kinds.extend(role.is_none().then_some((column, Kind::Dates)));
                continue;
            }
            if let Some(are_words) = subject.flags()? {
                dialect.flags.push((column, are_words));
                kinds.extend(role.is_none().then_some((column, Kind::Amounts)));
                greatest[column] = 1.0;
                continue;
            }
        }
        let kind = role.is_none().then(|| judge.kind(column, declared, &found, is_late)).transpose()?;
        let has_keys =
            role == Some(Role::Sparse) || kind.is_some_and(Kind::may_have_keys) && wanted != Wanted::Tabular;
        if has_keys
            && !wanted.is_dense()
            && !found.has_list
            && let Some((Temporal::Date, spelling)) = subject.dates(false, date_order)?
        {
            dialect.temporal.push((column, Temporal::Date));
            dialect.dates.push((column, spelling));
            kinds.extend(kind.map(|_| (column, Kind::Text)));
            continue;
        }
        let is_amount = match role {
            Some(Role::Label) => !found.is_text() && found.distinct_numbers() > FEW_VALUES,
            Some(role) => role != Role::Sparse,
            None => matches!(kind, Some(Kind::Amounts | Kind::GroupedAmounts)),
        };
        if let (true, Some(unit)) = (is_amount, found.units.first()) {
            dialect.units.push((column, unit.clone()));
        }
        if let (false, Some(length)) = (is_amount, found.padded_length()) {
            dialect.digits.push((column, length));
        }
        kinds.extend(kind.map(|kind| (column, kind)));
        greatest[column] = found.greatest();
    }
    let scales: Vec<_> =
        kinds.iter().filter(|entry| entry.1 == Kind::Amounts).map(|entry| greatest[entry.0]).collect();
    for (column, kind) in kinds.iter_mut().filter(|entry| entry.1 == Kind::LikelyIds) {
        if scales.iter().filter(|&&scale| scale == greatest[*column]).count() >= PEERS {
            *kind = Kind::Amounts;
        }
    }
    let has_other_keys = kinds.iter().any(|entry| entry.1 == Kind::Text)
        || (0..names.len()).any(|column| roles.get(column) == Some(Role::Sparse));
    let sparse = settle(&kinds, names, roles, wanted)?;
    dialect.has_only_guessed_ids = wanted == Wanted::ByData && !sparse.is_empty() && !has_other_keys;
    Ok(sparse)
}

/// A column that is all null in one file of a folder has its type from another.
fn declared_type(first: &Table, tables: &[Arc<Table>], column: usize) -> Type {
    let alike =
        tables.iter().filter(|table| table.frame().is_some() && table.layout.names == first.layout.names);
    let mut types = alike.filter(|table| table.has_rows()).map(|table| table.column_type(column));
    types.find(|&found| found != Type::Unknown).unwrap_or(Type::Unknown)
}

fn nested_kind(name: &str, declared: Type) -> Result<Kind> {
    let name = quoted(name);
    match declared {
        Type::Unreadable(what) => {
            bail!("column {name} holds {what}, which is not read: flatten it, or leave it out with --ignore")
        }
        Type::Numbers => bail!(
            "column {name} holds lists of fractions, which only an ONNX model's input of that name reads: \
             make a column of each, or leave it out with --ignore"
        ),
        _ => Ok(Kind::Text),
    }
}

/// A spreadsheet's row of sums would be trained on as one huge example.
fn refuse_totals(first_column: &[&str]) -> Result<()> {
    let is_total = |cell: &&str| {
        ["total", "totals", "grand total", "sum"]
            .contains(&cell.trim_end_matches(':').to_lowercase().as_str())
    };
    match first_column.split_last() {
        Some((last, above @ [_, _, ..])) if is_total(last) && !above.iter().any(is_total) => {
            bail!("the last row starts with {}, as a row of sums does: delete it", quoted(last))
        }
        _ => Ok(()),
    }
}

impl Judge<'_> {
    /// If `is_late`, the contents are not those of the sample's rows.
    fn kind(&self, column: usize, declared: Type, found: &Contents, is_late: bool) -> Result<Kind> {
        let layout = &self.table.layout;
        let (name, meaning) = (quoted(&layout.names[column]), meaning(&layout.names[column]));
        // What is not repeated in a part of the data may be in the rest.
        let least_novelty = if self.sample.has_all { ROW_ID_NOVELTY } else { 1.0 };
        let is_unique = found.values >= FEWEST_ROW_IDS && found.novelty() >= least_novelty;
        let is_named = meaning == Meaning::Id;
        let takes_numbers = matches!(self.wanted, Wanted::Dense | Wanted::AsWritten | Wanted::Mlp);
        let is_category = match declared {
            Type::Fraction | Type::Flag | Type::Duration => return Ok(self.measured(found, is_late)),
            // An amount with its unit has no other type to be stored in.
            Type::Text => found.values > 0 && found.units.is_empty(),
            Type::Codes => !takes_numbers,
            _ => false,
        };
        if is_category || found.is_text() || is_named && !found.words.is_empty() && found.fractions == 0 {
            if !is_category && found.is_spoilt() && !is_named && !are_codes(&found.words) {
                bail!(
                    "column {name} holds both amounts and words such as {}: make those numbers or empty \
                     cells, or name the column in --sparse (as categories) or --ignore",
                    quoted(found.words.first().unwrap_or(&""))
                );
            }
            let is_left_out = match self.wanted {
                Wanted::Tabular => is_unique && !found.has_list,
                Wanted::Mlp | Wanted::ByData => is_unique && is_named,
                _ => false,
            };
            return Ok(if is_left_out { Kind::RowIds } else { Kind::Text });
        }
        // Such as the seats `12G` to `12T`: no amount comes in that many units of one letter.
        if found.units.len() > 3 && found.units.iter().all(|unit| unit.len() == 1 && unit != "%") {
            return Ok(Kind::Text);
        }
        if found.units.len() > 1 && found.distinct_numbers() > FEW_VALUES {
            bail!(
                "column {name} holds amounts in several units ({}): convert them to one, or name the column \
                 in --sparse (as categories) or --ignore",
                listed(&found.units)
            );
        }
        // Such as `3g`, `4g` and `5g`, or `1 year` and `6 months`.
        let are_categories = found.distinct_numbers() <= FEW_VALUES
            && (found.units.len() > 1 || is_named || !found.words.is_empty());
        if !found.units.is_empty() && are_categories {
            return Ok(Kind::Text);
        }
        if matches!(self.wanted, Wanted::Dense | Wanted::AsWritten) {
            return Ok(Kind::Amounts);
        }
        let values = self.counted(found);
        let jumps = !is_late && self.outcomes.jump_with(&values);
        let follows = || !is_late && self.outcomes.follow(&values);
        let has_order = || found.distinct_numbers() <= FEW_AMOUNTS || follows();
        let behaves_as_ids =
            jumps && found.novelty() <= LIKELY_ID_NOVELTY && !(self.wanted == Wanted::Tabular && has_order());
        if !found.is_whole() || meaning == Meaning::Amount || !is_named && found.is_time() {
            // A name such as `area`, or values such as 2001, can mislead. The label does not.
            if found.is_whole() && behaves_as_ids {
                return Ok(Kind::LikelyIds);
            }
            let is_measured = found.fractions > 0 || meaning == Meaning::Amount;
            return Ok(if jumps && is_measured { Kind::GroupedAmounts } else { Kind::Amounts });
        }
        let is_spelled = found.is_too_long() || found.has_leading_zeros() && (jumps || !follows());
        let counts_rows = |first: f64| {
            found
                .numbers
                .iter()
                .zip(self.sample.row_numbers())
                .all(|(&value, row)| value == first + row as f64)
        };
        // Under a name, a counter that the label follows may be a step in time.
        let is_counter = || {
            column == 0
                && layout.names.len() > 2
                && (counts_rows(0.0) || counts_rows(1.0))
                && !(layout.has_header && follows())
        };
        let is_measured =
            || may_be_measured(&layout.names[column]) && !jumps && follows() && !counts_rows(1.0);
        Ok(match is_named || is_spelled {
            true if !is_spelled && found.novelty() > LIKELY_ID_NOVELTY && is_measured() => Kind::Amounts,
            // The ids of one day come again on the next, so a click model keeps them.
            true if is_unique && self.wanted != Wanted::Ctr => Kind::RowIds,
            true if jumps => Kind::CertainIds,
            true => Kind::Ids,
            false if is_unique && (meaning == Meaning::RowNumber || is_counter()) => Kind::RowIds,
            false if behaves_as_ids && !(found.is_mostly_zero() && follows()) => Kind::LikelyIds,
            false => Kind::Amounts,
        })
    }

    /// For a column whose type is one of amounts.
    fn measured(&self, found: &Contents, is_late: bool) -> Kind {
        let are_grouped = found.fractions > 0 && !is_late && self.outcomes.jump_with(&self.counted(found));
        if are_grouped { Kind::GroupedAmounts } else { Kind::Amounts }
    }

    /// Each row's number, or NaN for the copy of a row.
    fn counted(&self, found: &Contents) -> Vec<f64> {
        let counted = |(&value, &counts): (&f64, &bool)| if counts { value } else { f64::NAN };
        found.numbers.iter().zip(&self.counts_row).map(counted).collect()
    }
}

/// Whether most of the words mix letters and digits, as `V62.1` and `10A` do.
fn are_codes(words: &[&str]) -> bool {
    let is_code = |word: &&&str| {
        word.contains(|c: char| c.is_ascii_digit())
            && word.contains(char::is_uppercase)
            && word.chars().all(|c| c.is_alphanumeric() || c == '.')
    };
    2 * words.iter().filter(is_code).count() > words.len()
}
