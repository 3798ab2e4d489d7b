//! Rows as a parser gives them, and the count of what it left out or found missing.

use std::collections::BTreeSet;

use encoding_rs::Encoding;
use oarlock_messages::{counted, listed, note};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::labels::{LabelColumn, Labels};

/// Consecutive rows. A schema then scales the features and turns the labels into targets, in place.
#[derive(Default)]
pub struct RawRows {
    pub rows: usize,
    /// The dense values of text, row after row, until they are scaled; NaN marks a missing one. They are
    /// wide because an `f32` cannot tell apart values with a large common part, such as timestamps.
    pub numbers: Vec<f64>,
    /// The dense values as the model reads them.
    pub features: Vec<f32>,
    pub labels: LabelColumn,
    /// Empty if rows have no weight.
    pub weights: Vec<f32>,
    pub keys: Vec<u64>,
    /// The number of keys in each slot of each row.
    pub counts: Vec<u16>,
    /// The values of the columns that inputs take as they stand, row after row, as bits.
    pub unscaled: Vec<u64>,
    /// A hash of each row's group, if it has one. Empty without `--group`.
    pub groups: Vec<Option<u64>>,
    /// The cell that first gave each key, if the reader was asked for that.
    pub texts: FxHashMap<u64, String>,
    pub tally: Tally,
}

/// All the rows of a format that is read into memory whole.
pub struct Held {
    /// Where they come from, for messages.
    pub name: String,
    pub rows: RawRows,
}

impl RawRows {
    pub fn new(labels: Labels) -> Self {
        Self { labels: LabelColumn::new(labels), ..Self::default() }
    }

    pub fn reserve(&mut self, rows: usize, width: usize, slots: usize) {
        self.numbers.reserve_exact(rows * width);
        self.keys.reserve_exact(rows * slots);
        self.counts.reserve_exact(rows * slots);
    }

    /// The rows that are marked. They must have been encoded.
    pub fn chosen(&self, marks: &[bool]) -> Self {
        fn pick<T: Copy>(values: &[T], marks: &[bool]) -> Vec<T> {
            let rows = values.chunks_exact((values.len() / marks.len().max(1)).max(1)).zip(marks);
            let mut picked: Vec<_> =
                rows.filter(|(_, mark)| **mark).flat_map(|(row, _)| row).copied().collect();
            picked.shrink_to_fit();
            picked
        }
        let slots = (self.counts.len() / self.rows.max(1)).max(1);
        let key_marks = self.counts.chunks_exact(slots).zip(marks).flat_map(|(counts, &mark)| {
            std::iter::repeat_n(mark, counts.iter().map(|&count| usize::from(count)).sum())
        });
        Self {
            rows: marks.iter().filter(|&&mark| mark).count(),
            features: pick(&self.features, marks),
            labels: LabelColumn::of_targets(pick(self.labels.targets(), marks)),
            weights: pick(&self.weights, marks),
            keys: pick(&self.keys, &key_marks.collect::<Vec<_>>()),
            counts: pick(&self.counts, marks),
            unscaled: pick(&self.unscaled, marks),
            groups: pick(&self.groups, marks),
            ..Self::default()
        }
    }

    pub fn bytes(&self) -> usize {
        4 * (self.features.capacity() + self.weights.capacity() + self.rows)
            + 8 * (self.numbers.capacity() + self.keys.capacity() + self.unscaled.capacity())
            + 16 * self.groups.capacity()
            + 2 * self.counts.capacity()
            + 64 * self.texts.len()
            + self.labels.overhead_bytes()
    }
}

/// What was left out or read in a special way, which the user is told.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub unlabelled_rows: usize,
    pub empty_rows: usize,
    pub remarks: usize,
    pub legacy_lines: usize,
    pub padding_ids: usize,
    /// Values in slots that the model does not know, and the first few of their names in sorted order.
    pub foreign_values: usize,
    pub foreign_slots: BTreeSet<String>,
}

impl Tally {
    const FOREIGN_SLOTS_SHOWN: usize = 8;

    pub fn add(&mut self, other: &Self) {
        self.unlabelled_rows += other.unlabelled_rows;
        self.empty_rows += other.empty_rows;
        self.remarks += other.remarks;
        self.legacy_lines += other.legacy_lines;
        self.padding_ids += other.padding_ids;
        self.foreign_values += other.foreign_values;
        other.foreign_slots.iter().for_each(|name| self.name_foreign_slot(name));
    }

    pub fn name_foreign_slot(&mut self, name: &str) {
        if !self.foreign_slots.contains(name) {
            self.foreign_slots.insert(name.to_owned());
        }
        if self.foreign_slots.len() > Self::FOREIGN_SLOTS_SHOWN {
            self.foreign_slots.pop_last();
        }
    }

    /// `encoding` is that of the legacy lines.
    pub fn report(&self, source: &str, encoding: Option<&'static Encoding>) {
        let legacy = format!("as {}, not being UTF-8", encoding.map_or("", Encoding::name));
        let foreign = format!("in slots that the model lacks, such as {}", listed(&self.foreign_slots));
        let counts = [
            ("skipped", self.unlabelled_rows, "row", "with a missing label"),
            ("skipped", self.empty_rows, "row", "with only empty cells"),
            ("skipped", self.remarks, "line", "with a comment or a repeated header"),
            ("read", self.legacy_lines, "line", &legacy),
            ("dropped", self.padding_ids, "value", "equal to --padding-id"),
            ("skipped", self.foreign_values, "value", &foreign),
        ];
        for (verb, count, noun, reason) in counts.into_iter().filter(|entry| entry.1 > 0) {
            note(format_args!("{source}: {verb} {} {reason}", counted(count, noun)));
        }
    }
}
