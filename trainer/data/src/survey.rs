//! The one pass over newly opened data that counts, measures and checks it.

mod digests;

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;

use super::labels::LabelCensus;
use super::reader::{Reader, Stamp};
use super::rows::{RawRows, Tally};
use super::scaling::{Moments, Sums};
use super::schema::Schema;
use super::settings;
use super::source::{BUDGET_BYTES, SHUFFLE_BYTES_PER_ROW, Source, Store};
use super::target::Surveyed;
use digests::Digests;
use oarlock_messages::{counted, listed, note};

/// More different keys than this are ids, however many rows there are.
const FEW_KEYS: usize = 4096;
/// Keys with this many rows each, on average, cannot stand for single rows.
const ROWS_PER_CATEGORY: usize = 5;
/// After this much text, its share of the files shows whether the rows will fit.
const TEXT_BYTES_TO_FORECAST: usize = 8 << 20;

/// Sums are taken row after row, so that they do not depend on where blocks end.
pub struct Survey {
    pub name: String,
    rows: usize,
    keys: usize,
    /// Until there are more than [`FEW_KEYS`].
    distinct_keys: FxHashSet<u64>,
    pub labels: LabelCensus,
    /// Of the labels that are numbers, by weight.
    amounts: Sums,
    pub moments: Moments,
    /// For each slot, the rows in which it has no key.
    empty_slots: Vec<usize>,
    has_weights: bool,
    has_positive_weight: bool,
    tally: Tally,
    digests: Digests,
    kept: Vec<RawRows>,
    is_held_whole: bool,
    /// If the rows are not kept.
    files: Option<(Reader, Vec<Stamp>)>,
}

impl Survey {
    fn new(name: String, width: usize, slots: usize) -> Self {
        Self {
            name,
            rows: 0,
            keys: 0,
            distinct_keys: FxHashSet::default(),
            labels: LabelCensus::default(),
            amounts: Sums::default(),
            moments: Moments::new(width),
            empty_slots: vec![0; slots],
            has_weights: false,
            has_positive_weight: false,
            tally: Tally::default(),
            digests: Default::default(),
            kept: Vec::new(),
            is_held_whole: false,
            files: None,
        }
    }

    /// Of dense rows that are already in memory. Features that are never scaled need no `width`.
    pub fn of_rows(name: String, rows: RawRows, width: usize) -> Result<Self> {
        let mut survey = Self::new(name, width, 0);
        survey.has_weights = !rows.weights.is_empty();
        survey.add(&rows)?;
        survey.kept.push(rows);
        survey.is_held_whole = true;
        Ok(survey)
    }

    pub fn of_files(reader: Reader, width: usize, slots: usize) -> Result<Self> {
        let mut survey = Self::new(reader.name.clone(), width, slots);
        survey.has_weights = reader.has_weights;
        let limit = settings::get(settings::KEPT_BYTES)?.unwrap_or(BUDGET_BYTES) as f64;
        let stored_bytes: u64 = reader.files.iter().map(|(part, _)| part.file.bytes).sum();
        let (mut stamps, mut text_bytes, mut parsed_bytes, mut fits) = (Vec::new(), 0, 0, true);
        for block in reader.read(|_| Ok(()))? {
            let (stamp, rows) = block?;
            survey.add(&rows)?;
            stamps.push(stamp);
            text_bytes += stamp.bytes;
            parsed_bytes += rows.bytes() + rows.rows * SHUFFLE_BYTES_PER_ROW;
            let growth = if text_bytes < TEXT_BYTES_TO_FORECAST {
                1.0
            } else {
                stored_bytes as f64 / text_bytes as f64
            };
            fits &= parsed_bytes as f64 * growth.max(1.0) <= limit && survey.rows <= reader.kept_rows;
            if fits { survey.kept.push(rows) } else { survey.kept.clear() }
        }
        survey.tally.report(&survey.name);
        ensure!(survey.rows > 0, "{}: found no rows of data", survey.name);
        ensure!(
            survey.has_positive_weight || !survey.has_weights,
            "{}: every row's weight is 0",
            survey.name
        );
        survey.files = (!fits).then_some((reader, stamps));
        Ok(survey)
    }

    fn add(&mut self, rows: &RawRows) -> Result<()> {
        self.rows += rows.rows;
        self.keys += rows.keys.len();
        if self.distinct_keys.len() <= FEW_KEYS {
            self.distinct_keys.extend(&rows.keys);
        }
        self.labels.add(&rows.labels)?;
        let amounts = rows.labels.numbers();
        let weights = rows.weights.iter().map(|&weight| f64::from(weight)).chain(std::iter::repeat(1.0));
        for (&amount, weight) in amounts.iter().zip(weights).filter(|(_, weight)| *weight > 0.0) {
            self.amounts.add(amount, weight);
        }
        self.moments.add(&rows.numbers);
        for counts in rows.counts.chunks_exact(self.empty_slots.len().max(1)) {
            for (empty, &count) in self.empty_slots.iter_mut().zip(counts) {
                *empty += usize::from(count == 0);
            }
        }
        self.has_positive_weight |= rows.weights.iter().any(|&weight| weight > 0.0);
        self.tally.add(&rows.tally);
        self.digests.add(rows, &amounts);
        Ok(())
    }

    /// Checks the labels against the schema, says what is missing, and makes the rows ready for the model.
    pub fn into_source(mut self, schema: &Schema) -> Result<Source> {
        schema.target.check(&self.labels)?;
        self.report_missing(schema)?;
        let digest = self.digests.finish(schema)?;
        let numbers = schema.width() + 1 + usize::from(self.has_weights);
        let bytes_per_row = 4 * numbers + 8 * (schema.slots() + self.keys.div_ceil(self.rows));
        let has_only_categories = self.distinct_keys.len() <= FEW_KEYS.min(self.rows / ROWS_PER_CATEGORY);
        let store = match self.files {
            Some((reader, stamps)) => Store::Files { reader, stamps, schema: Box::new(schema.clone()) },
            None => {
                self.kept.iter_mut().try_for_each(schema.encoder())?;
                Store::Kept(self.kept)
            }
        };
        let (name, rows, has_weights) = (self.name, self.rows, self.has_weights);
        Ok(Source {
            name,
            rows,
            has_weights,
            digest,
            bytes_per_row,
            is_held_whole: self.is_held_whole,
            has_only_categories,
            store,
        })
    }

    fn report_missing(&self, schema: &Schema) -> Result<()> {
        let name = &self.name;
        let missing: Vec<_> = self.moments.known().map(|known| self.rows - known).collect();
        let slot_names = schema.slot_names();
        let holds_nothing = missing.iter().chain(&self.empty_slots).all(|&count| count == self.rows);
        ensure!(
            !holds_nothing || self.tally.foreign_values == 0,
            "{name}: none of the model's slots has a value (see --format); they are {}",
            listed(&slot_names)
        );
        if missing.iter().any(|&count| count > 0) {
            let (total, columns) = total_and_names(&missing, &schema.dense_names(), "missing value");
            note(format_args!("{name}: filled {total} with the column's training mean, in {columns}"));
        }
        if self.empty_slots.iter().any(|&count| count > 0) {
            let (total, slots) = total_and_names(&self.empty_slots, &slot_names, "empty slot");
            note(format_args!("{name}: found {total}, with no key, in {slots}"));
        }
        Ok(())
    }
}

impl Surveyed for Survey {
    fn census(&self) -> &LabelCensus {
        &self.labels
    }

    fn sums(&self) -> &Sums {
        &self.amounts
    }

    fn revisit(&self, visit: &mut dyn FnMut(&RawRows)) -> Result<()> {
        self.kept.iter().for_each(&mut *visit);
        let Some((reader, _)) = &self.files else { return Ok(()) };
        reader.read(|_| Ok(()))?.try_for_each(|block| block.map(|(_, rows)| visit(&rows)))
    }
}

fn total_and_names(counts: &[usize], names: &[impl AsRef<str>], noun: &str) -> (String, String) {
    let affected = names.iter().zip(counts).filter(|(_, count)| **count > 0);
    (counted(counts.iter().sum(), noun), listed(affected.map(|(name, _)| name)))
}
