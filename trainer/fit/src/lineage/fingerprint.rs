//! Knowing rows again, however their files are named, split, joined or spelt.
//!
//! Single rows prove nothing, since two visits may well be alike. So a fingerprint samples *passages*:
//! consecutive rows, over which the label changes too often for chance to repeat them. Data that is
//! short, or sorted by its label, has no such passages, so the whole of it is known as one too. Where rows
//! hardly ever repeat within the data, a sample of single rows also finds a part that was drawn at random,
//! unless some of them come with the other label: then the same inputs have been observed again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use oarlock_data::{Dataset, Source};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Where nothing but a fair coin's label tells rows apart, two passages agree once in 3^24 times.
const LABEL_CHANGES: usize = 24;
/// This many find a shared fiftieth of the rows 99 times in 100.
const SAMPLES: usize = 256;
/// Fewer rows than this may well come again by chance.
const FEWEST_ROWS: usize = 24;
/// Any odd number with well-mixed bits.
const BASE: u64 = 0x9e37_79b9_7f4a_7c15;
const WINDOW_BYTES: usize = 4 << 20;

/// Runs store these, so the hashes never change.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fingerprint {
    /// The sum of the rows' hashes, which no order changes.
    #[serde(serialize_with = "write_hash", deserialize_with = "read_hash")]
    sum: u64,
    whole: Whole,
    /// The lowest hashes of passages.
    #[serde(serialize_with = "write_hashes", deserialize_with = "read_hashes")]
    samples: Vec<u64>,
    /// The lowest hashes of single rows, and how many of those rows the data has more than once.
    #[serde(serialize_with = "write_hashes", deserialize_with = "read_hashes")]
    rows: Vec<u64>,
    repeated_rows: usize,
}

/// All the rows of some data, in order.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Whole {
    rows: usize,
    /// The first row's hash.
    #[serde(serialize_with = "write_hash", deserialize_with = "read_hash")]
    first: u64,
    /// The rows' hashes as the digits of a number, in [`BASE`].
    #[serde(serialize_with = "write_hash", deserialize_with = "read_hash")]
    hash: u64,
}

/// What one reading of some data has found.
pub struct Scan {
    pub fingerprint: Fingerprint,
    /// A row, counted from 1, that ends the second copy of a passage.
    pub repeated_row: Option<usize>,
    /// Those of the sought fingerprints' samples, and hashes of the whole, that occur in the data.
    found: FxHashSet<u64>,
    /// Those of their single rows whose inputs occur with the other one of two labels.
    relabelled: FxHashSet<u64>,
}

impl Scan {
    /// Reads all of `data`, and looks in it for the rows of the `sought` fingerprints. The `unread`
    /// features count as 0.
    pub fn of<'a>(
        data: &Source,
        unread: &[usize],
        sought: impl IntoIterator<Item = &'a Fingerprint>,
    ) -> Result<Self> {
        let (mut samples, mut wholes) = (FxHashSet::<u64>::default(), WholeFinder::default());
        for fingerprint in sought {
            samples.extend(fingerprint.samples.iter().chain(&fingerprint.rows));
            wholes.seek(fingerprint.whole);
        }
        let (mut passages, mut sampler) = (Passages::default(), Sampler::default());
        let (mut row_sampler, mut relabelled) = (Sampler::default(), FxHashSet::default());
        let (mut sum, mut found, mut rows) = (0u64, FxHashSet::default(), 0);
        for window in data.windows((WINDOW_BYTES / data.bytes_per_row()).max(1)) {
            let mut window = window?;
            let width = window.features.len() / window.rows;
            for &feature in unread.iter().filter(|&&feature| feature < width) {
                window.features.iter_mut().skip(feature).step_by(width).for_each(|value| *value = 0.0);
            }
            for (row, label) in window.targets.iter().enumerate() {
                let hash = row_hash(&window, row, *label);
                sum = sum.wrapping_add(hash);
                row_sampler.add(hash, rows + row);
                if !samples.is_empty() {
                    found.extend(samples.get(&hash));
                    relabelled.extend(samples.get(&row_hash(&window, row, 1.0 - label)));
                }
                wholes.add(hash, &mut found);
                if let Some(passage) = passages.add(hash, label.to_bits()) {
                    sampler.add(passage, rows + row);
                    found.extend(samples.get(&passage));
                }
            }
            rows += window.rows;
        }
        let fingerprint = Fingerprint {
            sum,
            whole: wholes.own,
            samples: sampler.lowest.keys().copied().collect(),
            rows: row_sampler.lowest.keys().copied().collect(),
            repeated_rows: row_sampler.lowest.values().flatten().count(),
        };
        let repeated_row = sampler.lowest.into_values().flatten().min();
        Ok(Self { fingerprint, repeated_row, found, relabelled })
    }

    /// Whether the data has exactly the rows of `other`, in any order.
    pub fn equals(&self, other: &Fingerprint) -> bool {
        self.fingerprint.sum == other.sum
    }

    /// Whether the data shares rows with `other`, which was sought.
    pub fn overlaps(&self, other: &Fingerprint) -> bool {
        self.equals(other)
            || other.samples.iter().chain([&other.whole.hash]).any(|it| self.found.contains(it))
            || (self.has_too_many_rows_of(other) && !self.observes_again(other))
    }

    /// Fresh data of the same size would hold about as many of the sampled rows as `other` repeats itself.
    fn has_too_many_rows_of(&self, other: &Fingerprint) -> bool {
        let by_chance = (other.repeated_rows + 2) as f64 * self.size_beside(other);
        let shared = other.rows.iter().filter(|row| self.found.contains(row)).count();
        10 * other.repeated_rows < other.rows.len() && shared as f64 >= 4.0 + 3.0 * by_chance
    }

    /// Whether the inputs of `other` come again with fresh labels, as those of a daily panel of users do. Most
    /// such rows are alike, but are no copies. Among copies, a row changes its label only if `other` has its
    /// inputs twice, which is no commoner than a row that `other` repeats.
    fn observes_again(&self, other: &Fingerprint) -> bool {
        let has_changed = |row: &&u64| self.relabelled.contains(row) && !self.found.contains(row);
        let by_chance = other.repeated_rows as f64 * self.size_beside(other);
        other.rows.iter().filter(has_changed).count() as f64 > 1.0 + 3.0 * by_chance
    }

    fn size_beside(&self, other: &Fingerprint) -> f64 {
        self.fingerprint.whole.rows as f64 / other.whole.rows as f64
    }
}

/// A row's weight is left out: weighted anew, it is still the same row.
fn row_hash(data: &Dataset, row: usize, label: f32) -> u64 {
    let (width, slots) =
        (data.features.len() / data.rows, data.key_offsets.len().saturating_sub(1) / data.rows);
    let features = bytemuck::cast_slice(&data.features[row * width..][..width]);
    let hash = xxh3_64_with_seed(features, label.to_bits().into());
    let hash = match data.unscaled_row(row) {
        [] => hash,
        unscaled => xxh3_64_with_seed(bytemuck::cast_slice(unscaled), hash),
    };
    if slots == 0 {
        return hash;
    }
    let keys = &data.keys[data.key_offsets[row * slots]..data.key_offsets[(row + 1) * slots]];
    xxh3_64_with_seed(bytemuck::cast_slice(keys), hash)
}

/// Hashes every passage. One starts at each change of the label, so they do not depend on where a file starts.
#[derive(Default)]
struct Passages {
    label: Option<u32>,
    /// The hash of the rows since the label last changed.
    stretch: u64,
    stretches: VecDeque<u64>,
}

impl Passages {
    /// Gives the hash of the passage that ended just before this row, if one did.
    fn add(&mut self, row_hash: u64, label: u32) -> Option<u64> {
        let has_changed = self.label.replace(label).is_some_and(|last| last != label);
        if has_changed {
            self.stretches.push_back(std::mem::take(&mut self.stretch));
        }
        self.stretch = xxh3_64_with_seed(&row_hash.to_le_bytes(), self.stretch);
        if self.stretches.len() < LABEL_CHANGES {
            return None;
        }
        let passage = xxh3_64(bytemuck::cast_slice(self.stretches.make_contiguous()));
        self.stretches.pop_front().map(|_| passage)
    }
}

/// Hashes all the rows in order, and finds where the whole of other data lies among them.
#[derive(Default)]
struct WholeFinder {
    own: Whole,
    /// By their first rows, each with [`BASE`] to the power of its length.
    sought: FxHashMap<u64, Vec<(Whole, u64)>>,
    /// For each that may have begun: where it would end, `own.hash` there, and its hash. The nearest is first.
    begun: BinaryHeap<Reverse<[u64; 3]>>,
}

impl WholeFinder {
    fn seek(&mut self, whole: Whole) {
        if whole.rows >= FEWEST_ROWS {
            let power = (0..usize::BITS).rev().fold(1u64, |power, bit| {
                power.wrapping_mul(power).wrapping_mul(if whole.rows >> bit & 1 == 1 { BASE } else { 1 })
            });
            self.sought.entry(whole.first).or_default().push((whole, power));
        }
    }

    fn add(&mut self, row_hash: u64, found: &mut FxHashSet<u64>) {
        let own = &mut self.own;
        for (whole, power) in self.sought.get(&row_hash).into_iter().flatten() {
            let expected = own.hash.wrapping_mul(*power).wrapping_add(whole.hash);
            self.begun.push(Reverse([own.rows.saturating_add(whole.rows) as u64, expected, whole.hash]));
        }
        let first = if own.rows == 0 { row_hash } else { own.first };
        *own = Whole { rows: own.rows + 1, first, hash: own.hash.wrapping_mul(BASE).wrapping_add(row_hash) };
        while let Some(&Reverse([end, expected, hash])) = self.begun.peek()
            && end == own.rows as u64
        {
            found.extend((expected == own.hash).then_some(hash));
            self.begun.pop();
        }
    }
}

#[derive(Default)]
struct Sampler {
    /// Each with the row at which it came a second time.
    lowest: BTreeMap<u64, Option<usize>>,
}

impl Sampler {
    fn add(&mut self, passage: u64, row: usize) {
        let is_full = self.lowest.len() == SAMPLES;
        if is_full && self.lowest.last_key_value().is_some_and(|(&highest, _)| passage > highest) {
            return;
        }
        self.lowest.entry(passage).and_modify(|again| *again = again.or(Some(row))).or_default();
        if self.lowest.len() > SAMPLES {
            self.lowest.pop_last();
        }
    }
}

// Hashes are stored as text, since many readers of JSON round large numbers.

fn write_hash<S: Serializer>(hash: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{hash:016x}"))
}

fn read_hash<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    u64::from_str_radix(&String::deserialize(deserializer)?, 16).map_err(serde::de::Error::custom)
}

fn write_hashes<S: Serializer>(hashes: &[u64], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytemuck::cast_slice(hashes)))
}

fn read_hashes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u64>, D::Error> {
    let bytes =
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
    Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
}
