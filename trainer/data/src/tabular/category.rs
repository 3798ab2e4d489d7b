//! A column whose values stand for things, and the values that came often enough to be learnt.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::cell::keys::{KeyRule, NO_KEY, key};
use crate::rows::labels::{folded, stem};

/// A census with more values than this forgets the rarest.
const MOST_COUNTED: usize = 1 << 21;
/// So many values that are not learnt are still remembered as seen.
const MOST_RARE_KEYS: usize = 10_000;

const MOST_FLAGGED_LEVELS: usize = 48;

/// A column with more values than this may hold ids, in which a letter's case has a meaning.
const MOST_KEYWORDS: usize = 256;
/// A keyword's other spelling is a slip if the usual one is this many times as common.
const SLIP_RATIO: usize = 5;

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
    /// For a column of keywords: the seed of its keys, with which those of other spellings are made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    keyword_seed: Option<u64>,
    /// The spellings in training that were taken for slips.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    slips: Vec<Slip>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Slip {
    text: String,
    /// The key of the usual spelling.
    meant: u64,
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
            _ => vec![plain.nfkc().collect(), plain.nfd().collect(), plain.replace(' ', "\u{a0}")],
        };
        [self.text.clone(), plain.into()].into_iter().chain(others).collect()
    }
}

impl Category {
    pub(super) fn codes(&self) -> FxHashMap<Option<u64>, usize> {
        let aliases = self.aliases().into_iter().map(|(key, _, code)| (Some(key), code));
        self.levels.iter().map(|level| level.key).zip(1..).chain(aliases).collect()
    }

    /// The key, text and code of each spelling that is no level, but stands for one: a keyword in another case,
    /// or with a full stop. They are listed, and not folded, so that an exported model can look them up too.
    pub fn aliases(&self) -> Vec<(u64, String, usize)> {
        let Some(seed) = self.keyword_seed else { return Vec::new() };
        let (levels, mut aliases) = (self.levels.iter().zip(1..=MOST_KEYWORDS), Vec::new());
        let code_of = |key| self.levels.iter().position(|level| level.key == Some(key)).map(|at| at + 1);
        let slips = self.slips.iter().filter_map(|slip| Some((slip.text.clone(), code_of(slip.meant)?)));
        let usual =
            levels.flat_map(|(level, code)| recased(&level.text).into_iter().map(move |it| (it, code)));
        let mut taken: FxHashSet<_> = self.levels.iter().filter_map(|level| level.key).collect();
        for (text, code) in slips.chain(usual) {
            let key = KeyRule::Value.spelling(&text, 0).ok().flatten().map(|plain| key(seed, &plain));
            aliases.extend(key.filter(|&key| taken.insert(key)).map(|key| (key, text, code)));
        }
        aliases
    }
}

/// A word in the usual cases, with and without a full stop.
fn recased(text: &str) -> Vec<String> {
    let capital = |word: &str| {
        let mut letters = word.chars();
        letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect::<String>()
    };
    let (word, lower) = (stem(text), stem(text).to_lowercase());
    let title = lower.split_inclusive([' ', '-', '_']).map(capital).collect();
    let cases = [word.to_owned(), word.to_uppercase(), capital(&lower), title, lower];
    let spellings = cases.into_iter().flat_map(|word| [format!("{word}."), word]);
    spellings.filter(|other| has_letters(text) && folded(other) == folded(text)).collect()
}

fn has_letters(text: &str) -> bool {
    text.chars().any(char::is_alphabetic)
}

/// How often each value of a column occurs.
#[derive(Default)]
pub(super) struct Census {
    counts: FxHashMap<Option<u64>, (usize, String)>,
    rows: usize,
    pub has_lists: bool,
    seed: Option<u64>,
}

impl Census {
    /// For a column of text whose keys have this seed.
    pub fn of_text(seed: u64) -> Self {
        Self { seed: Some(seed), ..Self::default() }
    }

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
    pub fn finish(mut self, origin: Origin, fewest: usize, most: usize) -> Option<Category> {
        let keyword_seed = self.seed.filter(|_| self.counts.len() <= MOST_KEYWORDS);
        let slips = if keyword_seed.is_some() { self.take_slips() } else { Vec::new() };
        let (levels, rare_keys) = self.levels(origin, fewest, most);
        let (varies, is_embedded) =
            (levels.iter().any(|level| level.share < 1.0), levels.len() > MOST_FLAGGED_LEVELS);
        varies.then_some(Category { origin, levels, is_embedded, rare_keys, keyword_seed, slips })
    }

    /// Counts a word's rare spellings as its usual one. Two common ones, such as the grades `a` and `A`, stay apart.
    fn take_slips(&mut self) -> Vec<Slip> {
        let words = self.counts.iter().filter(|(_, (_, text))| has_letters(text));
        let mut words = Vec::from_iter(
            words.filter_map(|(&key, (count, text))| Some((folded(text), Reverse(*count), key?))),
        );
        words.sort_unstable();
        let mut slips = Vec::new();
        for spellings in words.chunk_by(|one, other| one.0 == other.0) {
            let (_, Reverse(usual), meant) = spellings[0];
            let is_slip = |it: &&(_, Reverse<usize>, _)| it.1.0 == 1 || it.1.0 * SLIP_RATIO <= usual;
            for &(_, _, key) in spellings[1..].iter().filter(is_slip) {
                let Some((count, text)) = self.counts.remove(&Some(key)) else { continue };
                self.counts.entry(Some(meant)).and_modify(|entry| entry.0 += count);
                slips.push(Slip { text, meant });
            }
        }
        slips
    }

    /// Up to `most` of the values that occur `fewest` times or more, and some keys of the others.
    pub fn levels(self, origin: Origin, fewest: usize, most: usize) -> (Vec<Level>, Vec<u64>) {
        let (rows, has_lists) = (self.rows, self.has_lists);
        let is_sparse = matches!(origin, Origin::Sparse(_));
        let mut values = Vec::from_iter(self.counts);
        // A list's flags, and a number's own, already show that it is missing.
        values.retain(|(key, _)| key.is_some() || is_sparse && !has_lists);
        values.sort_unstable_by_key(|(key, (count, _))| (Reverse(*count), *key));
        let learnt = values.partition_point(|(_, (count, _))| *count >= fewest).min(most);
        let rare = values.split_off(learnt).into_iter().filter_map(|(key, _)| key).filter(|_| is_sparse);
        let level = |(key, (count, text))| Level { key, text, share: (count as f32 / rows as f32).min(1.0) };
        (values.into_iter().map(level).collect(), rare.take(MOST_RARE_KEYS).collect())
    }
}
