//! Labels as they were written.

use std::collections::HashMap;

use anyhow::{Result, anyhow, ensure};
use unicode_normalization::UnicodeNormalization;
use xxhash_rust::xxh3::xxh3_64;

use super::limits;
use crate::console::{listed, note, quoted};

pub const NOT_CLASSES: &str = "look like ids or measurements, not classes: \
     choose the label with --label, or fit a number with --loss mse";

/// What a parser does with labels.
#[derive(Clone, Copy, PartialEq)]
pub enum Labels {
    Unread,
    Classes,
    Numbers,
}

/// The labels of a run of rows. Each distinct class is held once.
pub struct LabelColumn {
    kind: Labels,
    census: LabelCensus,
    /// Each row's position in the census, until it is encoded.
    rows: Vec<u32>,
    targets: Vec<f32>,
}

/// The distinct labels, in order of appearance.
#[derive(Default)]
pub struct LabelCensus {
    index_of: HashMap<String, usize>,
    pub distinct: Vec<Label>,
    pub rows: usize,
}

pub struct Label {
    pub text: String,
    pub first_seen: String,
    rows: usize,
}

impl Label {
    pub fn number(&self) -> Option<f64> {
        number(&self.text)
    }

    pub fn class_index(&self) -> Option<usize> {
        self.number().filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as usize)
    }

    pub fn unexpected(&self, expected: &str) -> anyhow::Error {
        anyhow!("{}: expected {expected}, found the label {}", self.first_seen, quoted(&self.text))
    }
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// One spelling for each number and accent, so that `1`, `1.0` and `+1` are the same label.
pub fn canonical(text: &str) -> String {
    number(text).map_or_else(|| text.nfc().collect(), |number| (number + 0.0).to_string())
}

/// What stays of a label when its case, the width of its letters and a closing full stop are ignored.
pub fn gist(text: &str) -> String {
    stem(text).nfkc().collect::<String>().to_lowercase()
}

/// A label without its closing full stop, which never tells two classes apart.
pub fn stem(text: &str) -> &str {
    text.strip_suffix('.').filter(|stem| !stem.is_empty() && !stem.ends_with('.')).unwrap_or(text)
}

impl LabelColumn {
    pub fn new(kind: Labels) -> Self {
        Self { kind, census: LabelCensus::default(), rows: Vec::new(), targets: Vec::new() }
    }

    /// Adds a row's label. `location` is called only for a class not seen before, or an error.
    pub fn push(&mut self, text: &str, location: impl FnOnce() -> String) -> Result<()> {
        match self.kind {
            Labels::Unread => {}
            Labels::Classes => self.rows.push(self.census.count(text, 1, location) as u32),
            Labels::Numbers => {
                let value = number(text).map(|number| number as f32).filter(|number| number.is_finite());
                self.targets.push(value.ok_or_else(|| {
                    let label = Label { text: text.to_owned(), first_seen: location(), rows: 1 };
                    label.unexpected("a finite number for --loss mse")
                })?);
            }
        }
        Ok(())
    }

    /// Makes the targets, given each class's.
    pub fn encode(&mut self, target_of: impl Fn(&Label) -> Result<f32>) -> Result<()> {
        let values = self.census.distinct.iter().map(target_of).collect::<Result<Vec<_>>>()?;
        self.targets.extend(std::mem::take(&mut self.rows).iter().map(|&index| values[index as usize]));
        self.census = LabelCensus::default();
        Ok(())
    }

    pub fn targets(&self) -> &[f32] {
        &self.targets
    }

    /// A hash of each row's label.
    pub fn fingerprints(&self) -> Vec<u64> {
        let hashes: Vec<_> = self.census.texts().map(|text| xxh3_64(text.as_bytes())).collect();
        let classes = self.rows.iter().map(|&index| hashes[index as usize]);
        classes.chain(self.targets.iter().map(|target| target.to_bits().into())).collect()
    }

    /// Roughly, the memory beyond a number per row.
    pub fn overhead_bytes(&self) -> usize {
        self.census.distinct.iter().map(|label| 128 + 2 * label.text.len() + label.first_seen.len()).sum()
    }
}

impl LabelCensus {
    /// Counts `rows` more of a label, and gives its position.
    fn count(&mut self, text: &str, rows: usize, location: impl FnOnce() -> String) -> usize {
        // With two classes, comparing is quicker than hashing.
        let early = self.distinct.iter().take(2).position(|label| label.text == text);
        let index = early.or_else(|| self.index_of.get(text).copied()).unwrap_or_else(|| {
            let canonical = canonical(text);
            let index = *self.index_of.entry(canonical.clone()).or_insert_with(|| {
                self.distinct.push(Label { text: canonical, first_seen: location(), rows: 0 });
                self.distinct.len() - 1
            });
            self.index_of.insert(text.to_owned(), index);
            index
        });
        self.distinct[index].rows += rows;
        self.rows += rows;
        index
    }

    pub fn add(&mut self, labels: &LabelColumn) -> Result<()> {
        for label in &labels.census.distinct {
            self.count(&label.text, label.rows, || label.first_seen.clone());
            ensure!(
                self.distinct.len() <= limits::CLASSES,
                "{}: more than {} different labels {NOT_CLASSES}",
                label.first_seen,
                limits::CLASSES
            );
        }
        Ok(())
    }

    pub fn has(&self, text: &str) -> bool {
        self.index_of.contains_key(text)
    }

    /// The labels, but for those that only add a full stop to another.
    pub fn classes(&self) -> impl Iterator<Item = &Label> {
        self.distinct.iter().filter(|label| stem(&label.text) == label.text || !self.has(stem(&label.text)))
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.distinct.iter().map(|label| label.text.as_str())
    }

    /// A rare word among numbers is a mistake, and would renumber every class if it became one.
    pub fn refuse_stray_words(&self) -> Result<()> {
        let words = || self.distinct.iter().filter(|label| label.number().is_none());
        let word_rows: usize = words().map(|label| label.rows).sum();
        let rare = word_rows * 100 <= self.rows || (word_rows == 1 && self.rows > 2);
        match words().find(|label| rare || label.text.parse::<f64>().is_ok()) {
            Some(word) if word_rows < self.rows => Err(word.unexpected("a number like the other labels")),
            _ => Ok(()),
        }
    }

    /// `Yes` beside `yes` is more often a slip than a class, but `Aa` and `aa` are real genotypes.
    pub fn warn_of_look_alikes(&self) {
        let mut spellings = HashMap::new();
        let pair =
            self.classes().find_map(|label| Some((spellings.insert(gist(&label.text), label)?, label)));
        if let Some((earlier, label)) = pair {
            let pair = listed([&earlier.text, &label.text]);
            note(format_args!(
                "warning: {}: the labels {pair} look alike, but are two classes",
                label.first_seen
            ));
        }
    }
}
