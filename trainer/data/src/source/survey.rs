//! The one pass over newly opened data that counts, measures and checks it.

use std::sync::Arc;

use anyhow::{Result, ensure};
use encoding_rs::Encoding;
use oarlock_messages::{Cancel, counted, listed, note};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::digests::Digests;
use super::windows::{BUDGET_BYTES, Files, SHUFFLE_BYTES_PER_ROW, Share, Source, Store};
use crate::peers::{Peers, gather};
use crate::rows::labels::LabelCensus;
use crate::rows::moments::{Moments, Sums};
use crate::rows::raw::{Held, RawRows, Tally};
use crate::rows::reader::{Reader, Stamp};
use crate::schema::read::ReadColumn;
use crate::schema::{Hashing, Schema};
use crate::settings;
use crate::tabular::Origin;

/// More different keys than this are ids, however many rows there are.
const FEW_KEYS: usize = 4096;
/// Keys with this many rows each, on average, cannot stand for single rows.
const ROWS_PER_CATEGORY: usize = 5;
/// After this much text, its share of the files shows whether the rows will fit.
const TEXT_BYTES_TO_FORECAST: usize = 8 << 20;
/// Rows in the caller's memory are quick to read again, so only this much of them is held a second time.
const KEPT_BYTES_OF_MEMORY: usize = 32 << 20;

/// What the rows so far hold. Sums are taken row after row, so that they do not depend on where blocks end.
#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    pub name: String,
    /// The encoding of the lines that are not UTF-8.
    pub encoding: Option<&'static Encoding>,
    pub rows: usize,
    keys: usize,
    unscaled: usize,
    /// Empty once there are more than [`FEW_KEYS`].
    distinct_keys: FxHashSet<u64>,
    has_many_keys: bool,
    pub labels: LabelCensus,
    /// Of the labels that are numbers, by weight.
    pub amounts: Sums,
    /// Whether any of them is neither 0 nor 1.
    pub has_other_amounts: bool,
    pub moments: Moments,
    /// For each slot, the rows in which it has no key.
    empty_slots: Vec<usize>,
    has_weights: bool,
    has_positive_weight: bool,
    pub rows_in_groups: usize,
    tally: Tally,
    digests: Digests,
    is_held_whole: bool,
    #[serde(skip)]
    rest: Rest,
}

/// Where the rows are, which other ranks need not hear.
#[derive(Default)]
struct Rest {
    kept: Vec<RawRows>,
    /// If the rows are not kept. Files of which this rank has seen only a share have no stamps.
    files: Option<(Reader, Option<Vec<Stamp>>)>,
    /// That share, with the number of rows before it.
    share: Option<(Box<Survey>, usize, Arc<dyn Peers>)>,
    cancel: Cancel,
}

impl Rest {
    /// Makes the rows ready for the model.
    fn into_store(mut self, schema: &Schema) -> Result<Store> {
        if let Some((reader, stamps)) = self.files {
            let (reader, stamps, schema) = (reader.into(), stamps.map(Into::into), schema.clone().into());
            return Ok(Store::Files(Files { reader, stamps, schema, dealing: None }));
        }
        let encode = schema.encoder();
        for rows in &mut self.kept {
            self.cancel.check()?;
            encode(rows)?;
        }
        Ok(Store::Kept(self.kept))
    }
}

impl Survey {
    pub fn of_held(Held { name, rows }: Held, cancel: &Cancel) -> Result<Self> {
        // Images have no numbers to scale, and so no moments.
        let moments = Moments::new(rows.numbers.len() / rows.rows.max(1));
        let has_weights = !rows.weights.is_empty();
        let rest = Rest { cancel: cancel.clone(), ..Rest::default() };
        let mut survey = Self { name, moments, has_weights, is_held_whole: true, rest, ..Self::default() };
        survey.add(&rows)?;
        survey.rest.kept.push(rows);
        survey.checked()
    }

    pub fn of_files(reader: Reader, hashing: Hashing, cancel: &Cancel) -> Result<Self> {
        Self::read(reader, hashing, cancel)?.checked()
    }

    /// Each rank surveys its share, and all join their findings. `None` if each rank is to read alone.
    pub fn of_shares(
        reader: &Reader,
        parsing: &str,
        peers: &Arc<dyn Peers>,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let Some(share) = reader.own_share(parsing, &**peers)? else { return Ok(None) };
        // A share that ends inside a quoted cell fails as an open quote does, so no rank starts in one unnoticed.
        let own = Self::read(share, Hashing::ByRow, cancel);
        let Some((own, shares)) = gather(&**peers, own)? else { return Ok(None) };
        let mut all = Self::of_no_rows(reader, Hashing::ByRow, cancel);
        shares.iter().try_for_each(|share| all.join(share))?;
        let rows_before = shares[..peers.rank()].iter().map(|share| share.rows).sum();
        all.rest.share = Some((Box::new(own), rows_before, peers.clone()));
        all.rest.files = Some((reader.clone(), None));
        if peers.rank() == 0 {
            note(format_args!("{}: each of the {} ranks reads its share", all.name, peers.size()));
        }
        all.checked().map(Some)
    }

    fn of_no_rows(reader: &Reader, hashing: Hashing, cancel: &Cancel) -> Self {
        Self {
            name: reader.name.clone(),
            moments: Moments::new(reader.width),
            empty_slots: vec![0; reader.slots],
            has_weights: reader.has_weights,
            digests: Digests::new(hashing),
            rest: Rest { cancel: cancel.clone(), ..Rest::default() },
            ..Self::default()
        }
    }

    fn read(reader: Reader, hashing: Hashing, cancel: &Cancel) -> Result<Self> {
        let mut survey = Self::of_no_rows(&reader, hashing, cancel);
        let usual = match reader.portions {
            // A share's windows may have to be in memory beside it.
            Some(_) => BUDGET_BYTES / 2,
            None if reader.is_in_memory() => KEPT_BYTES_OF_MEMORY,
            None => BUDGET_BYTES,
        };
        let (limit, stored_bytes) =
            (settings::get(settings::KEPT_BYTES)?.unwrap_or(usual) as f64, reader.stored_bytes());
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
            if fits { survey.rest.kept.push(rows) } else { survey.rest.kept.clear() }
        }
        survey.encoding = reader.files().find_map(|file| file.charset.known());
        survey.rest.files = (!fits).then_some((reader, Some(stamps)));
        Ok(survey)
    }

    fn checked(self) -> Result<Self> {
        self.tally.report(&self.name, self.encoding);
        ensure!(self.rows > 0, "{}: found no rows of data", self.name);
        ensure!(self.has_positive_weight || !self.has_weights, "{}: every row's weight is 0", self.name);
        Ok(self)
    }

    fn add(&mut self, rows: &RawRows) -> Result<()> {
        self.rows += rows.rows;
        self.keys += rows.keys.len();
        self.unscaled += rows.unscaled.len();
        self.count_keys(&rows.keys, false);
        self.labels.add(&rows.labels)?;
        let amounts = rows.labels.numbers();
        self.has_other_amounts |= amounts.iter().any(|&amount| amount != 0.0 && amount != 1.0);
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
        self.rows_in_groups += rows.groups.iter().flatten().count();
        self.tally.add(&rows.tally);
        self.digests.add(rows, &amounts);
        Ok(())
    }

    /// Adds what was found in the rows that follow these.
    fn join(&mut self, later: &Self) -> Result<()> {
        self.encoding = self.encoding.or(later.encoding);
        self.rows += later.rows;
        self.keys += later.keys;
        self.unscaled += later.unscaled;
        self.count_keys(&later.distinct_keys, later.has_many_keys);
        self.labels.join(&later.labels)?;
        self.amounts.join(&later.amounts);
        self.has_other_amounts |= later.has_other_amounts;
        self.moments.join(&later.moments);
        self.empty_slots.iter_mut().zip(&later.empty_slots).for_each(|(empty, more)| *empty += more);
        self.has_positive_weight |= later.has_positive_weight;
        self.rows_in_groups += later.rows_in_groups;
        self.tally.add(&later.tally);
        self.digests.join(&later.digests);
        Ok(())
    }

    fn count_keys<'a>(&mut self, keys: impl IntoIterator<Item = &'a u64>, are_many: bool) {
        if !self.has_many_keys {
            self.distinct_keys.extend(keys);
        }
        if are_many || self.distinct_keys.len() > FEW_KEYS {
            (self.distinct_keys, self.has_many_keys) = (FxHashSet::default(), true);
        }
    }

    /// Checks the labels against the schema, says what is missing, and makes the rows ready for the model.
    pub fn into_source(mut self, schema: &Schema) -> Result<Source> {
        schema.target.check(&self.labels)?;
        self.report_missing(schema)?;
        let digest = self.digests.finish(schema)?;
        let numbers = schema.width() + 1 + usize::from(self.has_weights);
        let keys = if schema.slots() > 0 { self.keys } else { 0 };
        let bytes_per_row = 4 * numbers + 8 * (schema.slots() + (keys + self.unscaled).div_ceil(self.rows));
        let has_only_categories =
            !self.has_many_keys && self.distinct_keys.len() <= self.rows / ROWS_PER_CATEGORY;
        let share = self.rest.share.take();
        let mut source = Source {
            name: self.name,
            rows: self.rows,
            has_weights: self.has_weights,
            digest,
            bytes_per_row,
            is_held_whole: self.is_held_whole,
            has_only_categories,
            key_counts: Vec::new(),
            cancel: self.rest.cancel.clone(),
            store: self.rest.into_store(schema)?,
            share: None,
        };
        if let Some((own, rows_before, peers)) = share {
            let rows = Box::new(source.part(own.rows, own.rest.into_store(schema)?));
            source.share = Some(Share { rows, rows_before, peers });
        }
        Ok(source)
    }

    /// The same for rows that a trained model is to read.
    pub fn into_new_source(self, schema: &Schema) -> Result<Source> {
        let mut key_counts = schema.empty_key_counts();
        self.warn_of_empty_columns(schema);
        if let Some(features) = schema.features().filter(|_| !key_counts.is_empty()) {
            let count = features.key_counter();
            self.revisit(&mut |rows| count(rows, &mut key_counts))?;
        }
        Ok(Source { key_counts, ..self.into_source(schema)? })
    }

    /// The tabular model is silent about missing values, but a whole column of them is more likely a slip.
    fn warn_of_empty_columns(&self, schema: &Schema) {
        let known: Vec<_> = self.moments.known().collect();
        let is_empty = |column: &&ReadColumn| match column.origin {
            Origin::Dense(at) => known.get(at) == Some(&0),
            Origin::Sparse(at) => self.empty_slots.get(at) == Some(&self.rows),
        };
        let read =
            if schema.features().is_some() && self.rows > 1 { schema.read_columns() } else { Vec::new() };
        let empty: Vec<_> = read.iter().filter(is_empty).map(|column| &column.name).collect();
        if !empty.is_empty() {
            note(format_args!("warning: {}: no row has a value in {}", self.name, listed(empty)));
        }
    }

    fn report_missing(&self, schema: &Schema) -> Result<()> {
        if schema.features().is_some() {
            // The tabular model learns what a missing value means.
            return Ok(());
        }
        let name = &self.name;
        let missing: Vec<_> = self.moments.known().map(|known| self.rows - known).collect();
        let slot_names = schema.slot_names();
        let holds_nothing = missing.iter().chain(&self.empty_slots).all(|&count| count == self.rows);
        ensure!(
            !holds_nothing || self.unscaled > 0 || self.tally.foreign_values == 0,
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

    /// Shows `visit` all the rows again, as they were parsed.
    pub fn revisit(&self, visit: &mut dyn FnMut(&RawRows)) -> Result<()> {
        self.rest.kept.iter().try_for_each(|rows| self.rest.cancel.check().map(|()| visit(rows)))?;
        let Some((reader, _)) = &self.rest.files else { return Ok(()) };
        reader.read(|_| Ok(()))?.try_for_each(|block| block.map(|(_, rows)| visit(&rows)))
    }
}

fn total_and_names(counts: &[usize], names: &[impl AsRef<str>], noun: &str) -> (String, String) {
    let affected = names.iter().zip(counts).filter(|(_, count)| **count > 0);
    (counted(counts.iter().sum(), noun), listed(affected.map(|(name, _)| name)))
}
