//! Fitting the tabular model's features to the training rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::cell::keys::column_seed;
use crate::cell::spelling::plain_name;
use crate::columns::roles::Columns;
use crate::formats::table::dialect::Dialect;
use crate::options::Scale;
use crate::rows::raw::RawRows;
use crate::schema::{Input, Schema};
use crate::source::survey::Survey;
use crate::tabular::{self, Category, Features, Number, Origin};

/// None unless the rows were read for the tabular model. It notes in `input` which columns are of no use.
pub fn fit(
    input: &mut Input,
    train: &Survey,
    scale: Option<Scale>,
    predicts_amount: bool,
) -> Result<Option<Features>> {
    let Input::Table { columns, dialect: dialect @ Dialect { gives_texts: true, .. }, .. } = input else {
        return Ok(None);
    };
    let table = table(columns, dialect, train, scale, predicts_amount);
    let mut features =
        tabular::fit(&table, &|visit| train.revisit(visit)).with_context(|| train.name.clone())?;
    sort(&mut features, columns);
    dialect.unread = unread(&features, columns);
    Ok(Some(features))
}

/// Makes room in a tabular model's features for what further training rows hold.
pub fn extend(schema: &mut Schema, train: &Survey, scale: Option<Scale>) -> Result<()> {
    let predicts_amount = schema.class_names().is_empty();
    let (Some(features), Input::Table { columns, dialect, .. }) = (&mut schema.features, &mut schema.input)
    else {
        return Ok(());
    };
    let (features, revisit) =
        (Arc::make_mut(features), &|visit: &mut dyn FnMut(&RawRows)| train.revisit(visit));
    tabular::extend(features, columns.sparse.len(), revisit)?;
    if !dialect.unread.is_empty() {
        tabular::adopt(features, &table(columns, dialect, train, scale, predicts_amount), revisit)?;
        dialect.unread = unread(features, columns);
    }
    Ok(())
}

fn table<'a>(
    columns: &'a Columns,
    dialect: &Dialect,
    train: &Survey,
    scale: Option<Scale>,
    predicts_amount: bool,
) -> tabular::Table<'a> {
    tabular::Table {
        rows: train.rows,
        dense: columns.features.iter().map(|&at| (&*columns.names[at], dialect.temporal(at))).collect(),
        sparse: columns.sparse.iter().map(|&at| &*columns.names[at]).collect(),
        seeds: columns.key_names().iter().map(|name| column_seed(name)).collect(),
        scale,
        predicts_amount,
    }
}

fn unread(features: &Features, columns: &Columns) -> Vec<usize> {
    let read: BTreeSet<_> = features.origins().map(|origin| position(columns, origin)).collect();
    let all: BTreeSet<_> = columns.features.iter().chain(&columns.sparse).copied().collect();
    all.difference(&read).copied().collect()
}

fn position(columns: &Columns, origin: Origin) -> usize {
    match origin {
        Origin::Dense(at) => columns.features[at],
        Origin::Sparse(at) => columns.sparse[at],
    }
}

/// A feature's place decides which random weights it starts with. So the places go by the values, and a table
/// gives the same model whatever the order of its columns. Names only break ties.
fn sort(features: &mut Features, columns: &Columns) {
    let name = |origin| plain_name(&columns.names[position(columns, origin)]);
    features.numbers.sort_by_cached_key(|Number { column, centre, spread, moments, .. }| {
        // The last digits depend on how the numbers were stored.
        let coarse = [*centre as f32, *spread as f32, moments[0]]
            .map(|value| (value + 0.0).to_bits().wrapping_add(1 << 7) >> 8);
        (coarse, name(Origin::Dense(*column)))
    });
    for categories in [&mut features.lists, &mut features.categories] {
        categories.sort_by_cached_key(|Category { origin, levels, .. }| {
            (Vec::from_iter(levels.iter().map(|level| level.share.to_bits())), name(*origin))
        });
    }
}
