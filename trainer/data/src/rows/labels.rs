//! Labels as they were written.

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail};
use oarlock_messages::quoted;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use xxhash_rust::xxh3::xxh3_64;

use crate::cell::number::{is_in_range, truth_value};
use crate::limits;
use crate::options::Loss;

pub const NOT_CLASSES: &str = "look like ids or measurements, not classes: \
     choose the label with --label, or fit a number with --loss mse";

const AN_AMOUNT: &str = "a finite number for --loss mse or a model's own loss";

/// What a parser does with labels.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Labels {
    #[default]
    Unread,
    Classes,
    Numbers,
}

impl Labels {
    /// How training labels are read for this loss. Without one, they may be classes.
    pub fn for_loss(loss: Option<Loss>) -> Self {
        if matches!(loss, Some(Loss::Mse | Loss::Own)) { Self::Numbers } else { Self::Classes }
    }
}

/// The labels of a run of rows. Each distinct class is held once.
#[derive(Default)]
pub struct LabelColumn {
    pub kind: Labels,
    census: LabelCensus,
    /// Each row's position in the census, until it is encoded.
    rows: Vec<u32>,
    /// Or each row's number, until it is encoded.
    numbers: Vec<f64>,
    targets: Vec<f32>,
}

/// The distinct labels, in order of appearance.
#[derive(Default, Serialize, Deserialize)]
pub struct LabelCensus {
    /// Another rank only joins the labels to its own, and needs no index of them.
    #[serde(skip)]
    index_of: HashMap<String, usize>,
    pub distinct: Vec<Label>,
    pub rows: usize,
    /// Where there came to be more labels than there can be classes. Further numbers are not listed.
    pub overflow: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Label {
    pub text: String,
    pub first_seen: String,
    pub rows: usize,
}

impl Label {
    pub fn number(&self) -> Option<f64> {
        number(&self.text)
    }

    /// The label as the amount to predict.
    pub fn amount(&self) -> Result<f64> {
        self.number().filter(|&number| is_in_range(number)).ok_or_else(|| self.unexpected(AN_AMOUNT))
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
fn gist(text: &str) -> String {
    stem(text).nfkc().collect::<String>().to_lowercase()
}

/// What all spellings of one label have in common.
pub fn folded(text: &str) -> String {
    if is_genotype(stem(text)) { stem(text).to_owned() } else { gist(text) }
}

/// Whether a label's case is its meaning, as in the genotypes `Aa` and `AAbb`: its letters come in pairs.
fn is_genotype(text: &str) -> bool {
    let (pairs, rest) = text.as_bytes().as_chunks::<2>();
    rest.is_empty() && pairs.iter().all(|[a, b]| a.is_ascii_alphabetic() && a.eq_ignore_ascii_case(b))
}

/// A label without its closing full stop, which never tells two classes apart.
pub fn stem(text: &str) -> &str {
    text.strip_suffix('.').filter(|stem| !stem.is_empty() && !stem.ends_with('.')).unwrap_or(text)
}

impl LabelColumn {
    /// Labels that have been encoded already.
    pub fn of_targets(targets: Vec<f32>) -> Self {
        Self { targets, ..Self::default() }
    }

    pub fn new(kind: Labels) -> Self {
        Self { kind, ..Self::default() }
    }

    /// Adds a row's label. `location` is called only for a class not seen before, or an error.
    pub fn push(&mut self, text: &str, location: impl FnOnce() -> String) -> Result<()> {
        match self.kind {
            Labels::Unread => {}
            Labels::Classes => self.rows.push(self.census.count(text, canonical, 1, location) as u32),
            Labels::Numbers => {
                let value = number(text).or_else(|| truth_value(text)).filter(|&number| is_in_range(number));
                self.numbers.push(value.ok_or_else(|| {
                    Label { text: text.to_owned(), first_seen: location(), rows: 1 }.unexpected(AN_AMOUNT)
                })?);
            }
        }
        Ok(())
    }

    /// Adds a row's class, which has no other spelling.
    pub fn push_literal(&mut self, class: &str, location: impl FnOnce() -> String) {
        self.rows.push(self.census.count(class, str::to_owned, 1, location) as u32);
    }

    /// Adds a row's amount, which is in range.
    pub fn push_number(&mut self, amount: f64) {
        self.numbers.push(amount);
    }

    /// Adds a row of data that has no labels, since the model's own loss needs none. Its target is 0.
    pub fn push_none(&mut self) {
        self.numbers.extend((self.kind == Labels::Numbers).then_some(0.0));
    }

    /// Makes the targets, in whichever way the labels were read.
    pub fn encode(
        &mut self,
        of_label: impl Fn(&Label) -> Result<f32>,
        of_number: impl Fn(f64) -> f32,
    ) -> Result<()> {
        let values = self.census.distinct.iter().map(of_label).collect::<Result<Vec<_>>>()?;
        self.targets.extend(std::mem::take(&mut self.rows).iter().map(|&index| values[index as usize]));
        self.targets.extend(std::mem::take(&mut self.numbers).iter().map(|&number| of_number(number)));
        self.census = LabelCensus::default();
        Ok(())
    }

    /// Each row's label as a number, or NaN if it is a word.
    pub fn numbers(&self) -> Vec<f64> {
        let values: Vec<_> = self.census.distinct.iter().map(|it| it.number().unwrap_or(f64::NAN)).collect();
        let numbers = self.numbers.iter().map(|number| number + 0.0);
        self.rows.iter().map(|&index| values[index as usize]).chain(numbers).collect()
    }

    pub fn targets(&self) -> &[f32] {
        &self.targets
    }

    /// A hash of each row's label.
    pub fn fingerprints(&self) -> Vec<u64> {
        let hashes: Vec<_> = self.census.texts().map(|text| xxh3_64(text.as_bytes())).collect();
        let classes = self.rows.iter().map(|&index| hashes[index as usize]);
        classes.chain(self.numbers.iter().map(|&number| (number as f32).to_bits().into())).collect()
    }

    /// Roughly, the memory beyond a number per row.
    pub fn overhead_bytes(&self) -> usize {
        let of_label = |label: &Label| 192 + 3 * label.text.len() + label.first_seen.len();
        8 * self.numbers.capacity() + self.census.distinct.iter().map(of_label).sum::<usize>()
    }
}

impl LabelCensus {
    /// Counts `rows` more of a label under the name that `spell` gives it, and gives its position.
    fn count(
        &mut self,
        text: &str,
        spell: fn(&str) -> String,
        rows: usize,
        location: impl FnOnce() -> String,
    ) -> usize {
        // With two classes, comparing is quicker than hashing.
        let early = self.distinct.iter().take(2).position(|label| label.text == text);
        let index = early.or_else(|| self.index_of.get(text).copied()).unwrap_or_else(|| {
            let canonical = spell(text);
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
        self.join(&labels.census)
    }

    /// Adds the labels of later rows. Numbers may be amounts, of which there can be any count. Words may not.
    pub fn join(&mut self, later: &Self) -> Result<()> {
        self.rows += later.rows - later.distinct.iter().map(|label| label.rows).sum::<usize>();
        for label in &later.distinct {
            if self.overflow.is_some() && label.amount().is_ok() {
                self.rows += label.rows;
                continue;
            }
            self.count(&label.text, str::to_owned, label.rows, || label.first_seen.clone());
            if self.distinct.len() > limits::CLASSES {
                self.overflow.get_or_insert_with(|| label.first_seen.clone());
                if self.distinct.iter().any(|label| label.amount().is_err()) {
                    self.refuse_stray_words()?;
                    self.refuse_overflow()?;
                }
            }
        }
        Ok(())
    }

    pub fn refuse_overflow(&self) -> Result<()> {
        let Some(place) = &self.overflow else { return Ok(()) };
        bail!("{place}: more than {} different labels {NOT_CLASSES}", limits::CLASSES)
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
}
