//! Permutation importances: how much the loss rises when rows get one column's values from other rows.
//!
//! Every choice here follows from the seed, the data and the length of the run, and none from a clock or the
//! number of places, so that all ranks make the same calls.

use std::ops::Range;

use anyhow::Result;
use oarlock_data::Loss;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::Assessor;
use super::shuffling::{Column, Sample};
use crate::holdout::Part;
use crate::inference::Predictor;
use crate::summary::Importance;

/// The trials that a column gets at most, and at least.
const TRIALS: Range<usize> = 8..10_000;
/// A small sample is gone through up to this often, until there have been so many trials.
const MOST_ROUNDS: usize = 16;
const REPEATED_TRIALS: usize = 2_000;
const SAMPLE_BYTES: usize = 32 << 20;
/// A row that only goes forward costs about a third of one that trains, so this makes for less than a tenth.
const TRAINED_ROWS_PER_TRIAL: usize = 5;
/// However short the run, the trials may take this many multiplications, if they are no more than these rows.
const FREE_PRODUCTS: usize = 1 << 30;
const FREE_ROWS: usize = 1 << 16;
/// Where there are many columns, so many of them get a closer look.
const LEADING_COLUMNS: usize = 20;
/// With more columns than this, even the fewest trials are made only if the run can afford them.
const MOST_COLUMNS_AT_ANY_COST: usize = 2_048;

#[derive(Default)]
pub struct Importances {
    /// In the file's order.
    pub columns: Vec<Importance>,
    /// The fewest and the most rows that any column was shuffled among.
    pub rows: [usize; 2],
}

/// What a column's trials have shown so far.
#[derive(Clone, Copy, Default)]
struct Tally {
    rise: f64,
    weight: f64,
    rows: usize,
}

impl Tally {
    fn mean(&self) -> f64 {
        self.rise / self.weight
    }
}

struct Experiment<'a, 'b> {
    assessor: &'a mut Assessor<'b>,
    /// Each with its sample, and its share of all the rows.
    parts: Vec<(&'a mut Part, Sample, f64)>,
    columns: &'a [Column],
    tallies: Vec<Tally>,
}

pub fn measure(assessor: &mut Assessor<'_>, parts: &mut [Part]) -> Result<Importances> {
    let model = &parts[0].model;
    // Where rows meet, a row's loss is not its own.
    let columns = if model.rows_meet() { Vec::new() } else { Column::all(model) };
    let (budget, loss_factor) = (budget(assessor.trained_rows, &parts[0]), model.schema.loss_factor());
    // With many columns, half of the work finds those that matter, and the other half measures them.
    let rounds = if columns.len() > 2 * LEADING_COLUMNS { 2 } else { 1 };
    let affordable = |columns: usize| (budget / rounds / (columns + 1)).min(TRIALS.end);
    let first = affordable(columns.len());
    if columns.is_empty() || columns.len() > MOST_COLUMNS_AT_ANY_COST && first < TRIALS.start {
        return Ok(Importances::default());
    }

    let mut experiment = Experiment::new(assessor, parts, &columns)?;
    let (first, mut chosen) = (first.max(TRIALS.start), Vec::from_iter(0..columns.len()));
    experiment.run(&chosen, 0..first)?;
    if rounds == 2 {
        let size = |column: usize| experiment.tallies[column].mean().abs();
        chosen.retain(|&column| size(column).is_finite());
        chosen.sort_by(|&a, &b| size(b).total_cmp(&size(a)));
        chosen.truncate(LEADING_COLUMNS);
        experiment.run(&chosen, first..(first + affordable(LEADING_COLUMNS)).min(TRIALS.end))?;
    }

    let rows = || experiment.tallies.iter().map(|tally| tally.rows);
    let importance = |(column, tally): (&Column, &Tally)| {
        let value = loss_factor * tally.mean();
        value.is_finite().then(|| Importance { column: column.name.clone(), value })
    };
    Ok(Importances {
        columns: columns.iter().zip(&experiment.tallies).filter_map(importance).collect(),
        rows: [rows().min(), rows().max()].map(Option::unwrap_or_default),
    })
}

/// How many rows may be run through the part's model.
fn budget(trained_rows: usize, Part { model, .. }: &Part) -> usize {
    let mut rows = trained_rows / TRAINED_ROWS_PER_TRIAL;
    if let Some((tabular, _)) = model.tabular().filter(|(tabular, _)| tabular.only.is_some()) {
        // One member does its share of the work, and all that the members have in common.
        rows = rows.saturating_mul(tabular.members) / 2;
    }
    rows.max((FREE_PRODUCTS / model.parameter_count().max(1)).min(FREE_ROWS))
}

impl<'a, 'b> Experiment<'a, 'b> {
    fn new(assessor: &'a mut Assessor<'b>, parts: &'a mut [Part], columns: &'a [Column]) -> Result<Self> {
        let all: usize = parts.iter().map(|part| part.rows.rows()).sum();
        let mut random = ChaCha8Rng::seed_from_u64(assessor.seed);
        let sampled = |part: &'a mut Part| {
            let share = part.rows.rows() as f64 / all as f64;
            let most = (SAMPLE_BYTES / part.rows.bytes_per_row()).min(TRIALS.end);
            let sample = Sample::draw(&part.rows, part_of(most, share).max(2), &mut random)?;
            Ok((part, sample, share))
        };
        let parts = parts.iter_mut().map(sampled).collect::<Result<_>>()?;
        Ok(Self { assessor, parts, columns, tallies: vec![Tally::default(); columns.len()] })
    }

    /// Makes these trials for the `chosen` columns, as far as the samples have them. Each part takes its share.
    fn run(&mut self, chosen: &[usize], trials: Range<usize>) -> Result<()> {
        let (Assessor { runtime, store, course, .. }, none) = (&mut *self.assessor, Column::default());
        let columns = Vec::from_iter(chosen.iter().map(|&column| &self.columns[column]).chain([&none]));
        for (part, sample, share) in &mut self.parts {
            let rows = sample.rows();
            let rounds = part_of(REPEATED_TRIALS, *share).div_ceil(rows.max(1)).min(MOST_ROUNDS);
            let most = rows * rounds.min(rows.saturating_sub(1));
            let trials = part_of(trials.start, *share)..part_of(trials.end, *share).min(most);
            if trials.is_empty() {
                continue;
            }
            let weight = trials.clone().map(|trial| sample.weight(trial)).sum();
            let losses = part.predict(runtime, *store, course.batch, |predictor, _| {
                mean_losses(predictor, sample, &columns, trials.clone(), weight)
            })?;
            for (&column, loss) in chosen.iter().zip(&losses) {
                let tally = &mut self.tallies[column];
                tally.rise += weight * (loss - losses[chosen.len()]);
                tally.weight += weight;
                tally.rows += trials.end.min(rows) - trials.start.min(rows);
            }
        }
        Ok(())
    }
}

fn part_of(count: usize, share: f64) -> usize {
    (count as f64 * share).ceil() as usize
}

/// For each column, the loss in these trials, which have this `weight` together.
fn mean_losses(
    predictor: &mut Predictor<'_>,
    sample: &Sample,
    columns: &[&Column],
    trials: Range<usize>,
    weight: f64,
) -> Result<Vec<f64>> {
    let size = predictor.batch;
    let batches =
        move |all: Range<usize>| all.clone().step_by(size).map(move |at| at..all.end.min(at + size));
    if predictor.model.loss == Loss::Own {
        let of_column = |&column: &&Column| {
            let mixed = |batch: Range<usize>| sample.mixed(batch.map(|trial| (column, trial)));
            predictor.own_loss(batches(trials.clone()).map(mixed), sample.has_weights())
        };
        return columns.iter().map(of_column).collect();
    }
    // Columns share batches, as each may have only a few trials.
    let (mut means, count) = (vec![0.0; columns.len()], trials.len());
    for batch in batches(0..columns.len() * count) {
        let batch = batch.map(|at| (at / count, trials.start + at % count));
        let mixed = sample.mixed(batch.clone().map(|(column, trial)| (columns[column], trial)));
        for ((column, trial), loss) in batch.zip(predictor.row_losses(mixed)?) {
            means[column] += loss * sample.weight(trial) / weight;
        }
    }
    Ok(means)
}
