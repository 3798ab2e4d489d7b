//! Learning a table's features in one pass over the training rows.

use anyhow::{Result, ensure};
use oarlock_messages::{listed, note};
use rustc_hash::FxHashSet;

use super::category::{Census, Level, Origin, number_key};
use super::number::{DatePart, Extent, Number};
use super::{Features, for_each_row};
use crate::cell::dates::Temporal;
use crate::options::Scale;
use crate::rows::lots::Lots;
use crate::rows::raw::RawRows;

/// The most rows, and the most values, that quantiles are taken from.
const SAMPLE_ROWS: usize = 1 << 16;
const SAMPLE_VALUES: usize = 1 << 23;
/// The pieces between a number's knots, and those of all numbers together. In a wide table each gets fewer.
const PIECES: usize = 8;
const ALL_PIECES: usize = 512;
/// The levels of all categories together.
const ALL_LEVELS: usize = 1 << 19;
const LIST_LEVELS: usize = 256;
/// From this many rows on, a number's commonest values are levels too, if the sample has them this often.
const ROWS_FOR_REPEATS: usize = 10_000;
const FEWEST_REPEATS: usize = 10;
const REPEATED_LEVELS: usize = 128;

/// What is known of the training table.
pub struct Table<'a> {
    pub rows: usize,
    /// Each dense column's name, and whether it holds dates or times.
    pub dense: Vec<(&'a str, Option<Temporal>)>,
    pub sparse: Vec<&'a str>,
    /// The seed of each sparse column's keys.
    pub seeds: Vec<u64>,
    pub scale: Option<Scale>,
    pub predicts_amount: bool,
}

type Revisit<'a> = &'a dyn Fn(&mut dyn FnMut(&RawRows)) -> Result<()>;

/// `revisit` shows all the training rows, as they were parsed.
pub fn fit(table: &Table<'_>, revisit: Revisit<'_>) -> Result<Features> {
    let features = learn(table, revisit)?;
    report_unread(table, &features).map(|()| features)
}

/// Adds the columns that taught earlier runs nothing, if they vary in these rows.
pub fn adopt(features: &mut Features, table: &Table<'_>, revisit: Revisit<'_>) -> Result<()> {
    let (read, mut found): (FxHashSet<_>, _) = (features.origins().collect(), learn(table, revisit)?);
    found.numbers.retain(|number| !read.contains(&Origin::Dense(number.column)));
    found.categories.retain(|it| matches!(it.origin, Origin::Sparse(_)) && !read.contains(&it.origin));
    // The embedding's place among the first layer's inputs is settled, so each level gets an input.
    for category in &mut found.categories {
        category.is_embedded = false;
        category.levels.truncate(LIST_LEVELS);
    }
    features.added += found.numbers.len() + found.categories.len();
    features.numbers.append(&mut found.numbers);
    features.categories.append(&mut found.categories);
    Ok(())
}

fn learn(table: &Table<'_>, revisit: Revisit<'_>) -> Result<Features> {
    let width = table.dense.len();
    let mut extents = Vec::new();
    for (column, &(_, temporal)) in table.dense.iter().enumerate() {
        let scale = table.scale.filter(|_| temporal.is_none());
        let parts = DatePart::ALL.map(Some).into_iter().filter(|_| temporal == Some(Temporal::Date));
        extents.extend([None].into_iter().chain(parts).map(|part| Extent::new(column, part, scale)));
    }
    let mut censuses = Vec::from_iter(table.seeds.iter().map(|&seed| Census::of_text(seed)));
    let share = SAMPLE_ROWS.min(SAMPLE_VALUES / width.max(1)) as f64 / table.rows as f64;
    let (mut lots, mut sample, mut amounts) = (Lots::new(0), vec![Vec::new(); width], Vec::new());
    revisit(&mut |rows| {
        let labels = if table.predicts_amount { rows.labels.numbers() } else { Vec::new() };
        let mut labels = labels.iter();
        let text_of = |key| rows.texts.get(&key).cloned().unwrap_or_default();
        for_each_row(rows, |numbers, cells| {
            extents.iter_mut().for_each(|extent| extent.add(numbers));
            censuses.iter_mut().zip(cells).for_each(|(census, keys)| census.add(keys, text_of));
            let label = labels.next();
            if lots.draw(0) < share {
                amounts.extend(label);
                sample.iter_mut().zip(numbers).for_each(|(values, &value)| values.push(value));
            }
        });
    })?;

    let spans: Vec<_> =
        extents.iter().filter(|it| it.part.is_none()).map(|it| it.greatest - it.least).collect();
    extents.retain(|extent| extent.part.is_none_or(|part| part.recurs_within(spans[extent.column])));
    let pieces = PIECES.min(ALL_PIECES / extents.len().max(1));
    let mut features = Features { numbers: Vec::new(), lists: Vec::new(), categories: Vec::new(), added: 0 };
    for extent in extents {
        let values = &sample[extent.column];
        let mut sorted: Vec<_> = values.iter().map(|&it| extent.take(it)).filter(|it| !it.is_nan()).collect();
        sorted.sort_unstable_by(f64::total_cmp);
        // Each month and each hour may differ from its neighbours.
        let is_amount = table.dense[extent.column].1.is_none();
        let pieces = if is_amount { pieces } else { 3 * pieces };
        let Some(mut number) = Number::fit(extent, &sorted, table.rows, pieces) else { continue };
        if table.predicts_amount {
            number.follow_tails(values, &amounts);
        }
        // An amount such as a fee may say by its exact value what kind of row this is.
        let has_other_values = sorted.chunk_by(|a, b| a == b).count() > number.knots.len();
        if table.rows >= ROWS_FOR_REPEATS && is_amount && !number.knots.is_empty() && has_other_values {
            let mut census = Census::default();
            values.iter().for_each(|&value| census.add(number_key(value).as_slice(), |_| String::new()));
            features.categories.extend(census.finish(
                Origin::Dense(extent.column),
                FEWEST_REPEATS,
                REPEATED_LEVELS,
            ));
        }
        features.numbers.push(number);
    }
    let most_levels = most_levels(censuses.len());
    for (slot, census) in censuses.into_iter().enumerate() {
        // In a handful of rows, a value that comes once is all that there is to learn from.
        let fewest = if table.rows < 20 { 1 } else { 2 };
        match census.has_lists {
            true => features.lists.extend(census.finish(Origin::Sparse(slot), fewest, LIST_LEVELS)),
            false => features.categories.extend(census.finish(Origin::Sparse(slot), fewest, most_levels)),
        }
    }
    Ok(features)
}

fn most_levels(slots: usize) -> usize {
    (ALL_LEVELS / slots.max(1)).max(LIST_LEVELS)
}

/// Makes room for what further training rows hold: new levels of categories, and numbers out of bounds. The rows
/// that the features came from change nothing, so a run resumes as it was.
pub fn extend(features: &mut Features, slots: usize, revisit: Revisit<'_>) -> Result<()> {
    let mut censuses = Vec::from_iter(features.categories.iter().map(|_| Census::default()));
    revisit(&mut |rows| {
        let text_of = |key| rows.texts.get(&key).cloned().unwrap_or_default();
        for_each_row(rows, |numbers, cells| {
            features.numbers.iter_mut().for_each(|number| number.admit(numbers[number.column]));
            for (census, category) in censuses.iter_mut().zip(&features.categories) {
                if let Origin::Sparse(slot) = category.origin {
                    census.add(&cells[slot][..cells[slot].len().min(1)], text_of);
                }
            }
        });
    })?;
    for (census, category) in censuses.into_iter().zip(&mut features.categories) {
        let (known, most) =
            (category.codes(), if category.is_embedded { most_levels(slots) } else { LIST_LEVELS });
        let found = census.levels(category.origin, 2, most).0;
        let new = found.into_iter().filter(|level| !known.contains_key(&level.key));
        let room = most.saturating_sub(category.levels.len());
        category.levels.extend(new.take(room).map(|level| Level { share: 0.0, ..level }));
    }
    Ok(())
}

fn report_unread(table: &Table<'_>, features: &Features) -> Result<()> {
    let (mut dense, mut sparse) = (vec![false; table.dense.len()], vec![false; table.sparse.len()]);
    features.origins().for_each(|origin| match origin {
        Origin::Dense(column) => dense[column] = true,
        Origin::Sparse(slot) => sparse[slot] = true,
    });
    let names = table.dense.iter().map(|column| &column.0).chain(&table.sparse);
    let unread: Vec<_> =
        names.zip(dense.into_iter().chain(sparse)).filter(|it| !it.1).map(|it| it.0).collect();
    let why = "have one value in all rows, or another in every row";
    ensure!(features.width() > 0, "there is nothing to learn from: the columns {} {why}", listed(&unread));
    if !unread.is_empty() {
        note(format_args!("Left out, as they {why}: {}", listed(&unread)));
    }
    Ok(())
}
