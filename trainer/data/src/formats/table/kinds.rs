//! Decides which of a table's unlisted columns are amounts, which are ids or text, and which only number
//! the rows.

use std::sync::Arc;

use anyhow::{Result, bail};
use oarlock_messages::quoted;

use super::contents::{Contents, FEW_VALUES};
use super::dialect::Dialect;
use super::file::Table;
use super::judge::Judge;
use super::meanings::{Subject, Truth, refute_flags};
use super::sample::Sample;
use super::verdicts::{Kind, settle};
use crate::cell::dates::{DateOrder, Temporal};
use crate::columns::effect::PEERS;
use crate::columns::roles::{Role, Roles};
use crate::frames::column::Type;
use crate::options::Wanted;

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
    let types = declared_types(table, tables);
    let is_sampled = |&column: &usize| types[column].is_single() && roles.get(column) != Some(Role::Ignored);
    let sample =
        Sample::draw(table, tables, roles.label, &Vec::from_iter((0..names.len()).filter(is_sampled)))?;
    let judge = Judge::new(table, &sample, roles.label, wanted);
    let is_unlisted = |column| roles.get(column).is_none() && types[column].is_single();
    let is_unlisted: Vec<_> = (0..names.len()).map(is_unlisted).collect();
    let (mut kinds, mut answers, mut greatest) = (Vec::new(), Vec::new(), vec![0.0; names.len()]);
    for (column, (rare, cells)) in
        sample.rare_values(table, &is_unlisted)?.iter().zip(sample.columns()).enumerate()
    {
        let role = roles.get(column);
        if role == Some(Role::Ignored) {
            continue;
        }
        if !types[column].is_single() {
            if role.is_none() {
                kinds.push((column, nested_kind(&names[column], types[column])?));
            }
            dialect.lists.extend(matches!(role, None | Some(Role::Sparse)).then_some(column));
            continue;
        }
        let found = Contents::new(&cells, dialect.list_separator.as_deref());
        let rare: Vec<_> = rare.iter().map(String::as_str).collect();
        let late = Contents::new(&rare, dialect.list_separator.as_deref());
        let is_late = late.values > found.values;
        let found = if is_late { late } else { found };
        let (cells, declared) = (if is_late { &rare } else { &cells }, types[column]);
        let subject = Subject { tables, first: table, column, declared, cells };
        if wanted == Wanted::Tabular && matches!(role, None | Some(Role::Dense)) {
            if let Some((temporal, spelling)) = subject.dates(true, date_order)? {
                dialect.temporal.push((column, temporal));
                dialect.dates.push((column, spelling));
                kinds.extend(role.is_none().then_some((column, Kind::Dates)));
                continue;
            }
            if let Some(truth) = subject.truth() {
                dialect.flags.push((column, !matches!(truth, Truth::Numbers)));
                answers.extend(if let Truth::Words(flags) = truth { Some((column, flags)) } else { None });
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
        // Text spells a duration as a time, whatever the model.
        if declared == Type::Duration && matches!(role, None | Some(Role::Dense)) {
            dialect.temporal.push((column, Temporal::Time));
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
    let refuted = refute_flags(table, if sample.has_all { &[] } else { tables }, answers)?;
    dialect.flags.retain(|entry| !refuted.contains(&entry.0));
    kinds.iter_mut().filter(|entry| refuted.contains(&entry.0)).for_each(|entry| entry.1 = Kind::Text);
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
fn declared_types(first: &Table, tables: &[Arc<Table>]) -> Vec<Type> {
    let alike: Vec<_> = tables.iter().filter(|table| table.layout.names == first.layout.names).collect();
    let declared =
        |column| alike.iter().map(|table| table.column_type(column)).find(|&it| it != Type::Unknown);
    (0..first.layout.names.len()).map(|column| declared(column).unwrap_or(Type::Unknown)).collect()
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
