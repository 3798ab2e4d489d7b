//! A column whose values stand for things, and the values that came often enough to be learnt.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::cell::keys::{KeyRule, NO_KEY};

/// A census with more values than this forgets the rarest.
const MOST_COUNTED: usize = 1 << 21;
/// So many values that are not learnt are still remembered as seen.
const MOST_RARE_KEYS: usize = 10_000;

const MOST_FLAGGED_LEVELS: usize = 48;

/// A column, by its position among those of its kind.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// A column of numbers. As a category, its keys are the bits of each `f32`.
    Dense(usize),
    /// A column of text or ids.
    Sparse(usize),
}

impl Origin {
    /// The column's key in a row, or none if its value is missing.
    pub(super) fn key(self, numbers: &[f64], cells: &[&[u64]]) -> Option<u64> {
        match self {
            Self::Dense(column) => number_key(numbers[column]),
            Self::Sparse(slot) => cells[slot].first().copied(),
        }
    }
}

/// As an `f32`, a number is the same whichever program has parsed it.
pub(super) fn number_key(value: f64) -> Option<u64> {
    (!value.is_nan()).then(|| (value as f32 + 0.0).to_bits().into())
}

/// A column's levels. A value's code is its level's number from 1, or 0 if it has no level.
#[derive(Clone, Serialize, Deserialize)]
pub struct Category {
    /// The column.
    pub origin: Origin,
    /// The commonest first, and then those that later runs have added.
    pub levels: Vec<Level>,
    /// Whether its first training data had too many levels for each to be an input of its own.
    pub is_embedded: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) rare_keys: Vec<u64>,
}

/// A value that the model learns something about.
#[derive(Clone, Serialize, Deserialize)]
pub struct Level {
    /// None stands for a missing value.
    pub key: Option<u64>,
    /// As the training data first spelled it. A number has none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// The share of the first run's training rows that have it.
    pub share: f32,
}

impl Level {
    /// The usual ways to write it, for a program that looks text up as it stands. The likeliest come first.
    pub fn spellings(&self) -> Vec<String> {
        let Ok(Some(plain)) = KeyRule::Value.spelling(&self.text, 0) else {
            return NO_KEY.map(String::from).into();
        };
        let others = match (&*plain, plain.parse::<i64>()) {
            ("true", _) => vec!["True".into(), "TRUE".into()],
            ("false", _) => vec!["False".into(), "FALSE".into()],
            (_, Ok(number)) => vec![format!("{number}"), format!("{number}.0")],
            _ => vec![plain.nfkc().collect(), plain.nfd().collect()],
        };
        [self.text.clone(), plain.into()].into_iter().chain(others).collect()
    }
}

impl Category {
    pub(super) fn codes(&self) -> FxHashMap<Option<u64>, usize> {
        self.levels.iter().map(|level| level.key).zip(1..).collect()
    }
}

/// How often each value of a column occurs.
#[derive(Default)]
pub(super) struct Census {
    counts: FxHashMap<Option<u64>, (usize, String)>,
    rows: usize,
    pub has_lists: bool,
}

impl Census {
    /// Counts one row.
    pub fn add(&mut self, keys: &[u64], text_of: impl Fn(u64) -> String) {
        self.rows += 1;
        self.has_lists |= keys.len() > 1;
        for key in keys.iter().copied().map(Some).chain(keys.is_empty().then_some(None)) {
            self.counts.entry(key).or_insert_with(|| (0, key.map(&text_of).unwrap_or_default())).0 += 1;
        }
        if self.counts.len() > MOST_COUNTED {
            let mut counts: Vec<_> = self.counts.values().map(|entry| entry.0).collect();
            let median = *counts.select_nth_unstable(MOST_COUNTED / 2).1;
            self.counts.retain(|_, entry| entry.0 > median);
        }
    }

    /// The category of these [`levels`](Self::levels). None if they tell no rows apart.
    pub fn finish(self, origin: Origin, fewest: usize, most: usize) -> Option<Category> {
        let (levels, rare_keys) = self.levels(origin, fewest, most);
        let (varies, is_embedded) =
            (levels.iter().any(|level| level.share < 1.0), levels.len() > MOST_FLAGGED_LEVELS);
        varies.then_some(Category { origin, levels, is_embedded, rare_keys })
    }

    /// Up to `most` of the values that occur `fewest` times or more, and some keys of the others.
    pub fn levels(self, origin: Origin, fewest: usize, most: usize) -> (Vec<Level>, Vec<u64>) {
        let (rows, has_lists) = (self.rows, self.has_lists);
        let is_sparse = matches!(origin, Origin::Sparse(_));
        let mut values = Vec::from_iter(self.counts);
        // A list's flags, and a number's own, already show that it is missing.
        values.retain(|(key, _)| key.is_some() || is_sparse && !has_lists);
        values.sort_unstable_by_key(|(key, (count, _))| (std::cmp::Reverse(*count), *key));
        let learnt = values.partition_point(|(_, (count, _))| *count >= fewest).min(most);
        let rare = values.split_off(learnt).into_iter().filter_map(|(key, _)| key).filter(|_| is_sparse);
        let level = |(key, (count, text))| Level { key, text, share: (count as f32 / rows as f32).min(1.0) };
        (values.into_iter().map(level).collect(), rare.take(MOST_RARE_KEYS).collect())
    }
}
