//! Labels as they were written, and the rule that turns them into classes or numbers.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::console::{listed, note, quoted};
use crate::model::Loss;

const MOST_CLASSES: usize = 65_536;
/// Up to this many classes, one or two rows of each is a toy data set rather than a column of ids.
const FEW_CLASSES: usize = 50;

/// A column of labels. Each distinct text is held once.
#[derive(Default)]
pub struct LabelColumn {
    index_of: HashMap<String, usize>,
    distinct: Vec<Label>,
    rows: Vec<usize>,
}

struct Label {
    text: String,
    first_seen: String,
    rows: usize,
}

impl Label {
    fn number(&self) -> Option<f64> {
        number(&self.text)
    }

    fn class_index(&self) -> Option<usize> {
        self.number().filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as usize)
    }

    fn unexpected(&self, expected: &str) -> anyhow::Error {
        anyhow::anyhow!("{}: expected {expected}, found the label {}", self.first_seen, quoted(&self.text))
    }
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// One spelling for each number and accent, so that `1`, `1.0` and `+1` are the same label.
fn canonical(text: &str) -> String {
    number(text).map_or_else(|| text.nfc().collect(), |number| (number + 0.0).to_string())
}

/// What stays of a label when its case, the width of its letters and a closing full stop are ignored.
fn gist(text: &str) -> String {
    text.trim_end_matches('.').nfkc().collect::<String>().to_lowercase()
}

impl LabelColumn {
    /// Adds a row's label. `location` is called only for a label not seen before.
    pub fn push(&mut self, text: &str, location: impl FnOnce() -> String) {
        let index = self.index_of.get(text).copied().unwrap_or_else(|| {
            let canonical = canonical(text);
            let index = *self.index_of.entry(canonical.clone()).or_insert_with(|| {
                self.distinct.push(Label { text: canonical, first_seen: location(), rows: 0 });
                self.distinct.len() - 1
            });
            self.index_of.insert(text.to_owned(), index);
            index
        });
        self.distinct[index].rows += 1;
        self.rows.push(index);
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.distinct.iter().map(|label| label.text.as_str())
    }

    /// A rare word among numbers is a mistake, and would renumber every class if it became one.
    fn refuse_stray_words(&self) -> Result<()> {
        let words = || self.distinct.iter().filter(|label| label.number().is_none());
        let word_rows: usize = words().map(|label| label.rows).sum();
        let rare = word_rows * 100 <= self.rows.len() || (word_rows == 1 && self.rows.len() > 2);
        match words().find(|label| rare || label.text.parse::<f64>().is_ok()) {
            Some(word) if word_rows < self.rows.len() => {
                Err(word.unexpected("a number like the other labels"))
            }
            _ => Ok(()),
        }
    }

    /// `Yes` beside `yes` is more often a slip than a class, but `Aa` and `aa` are real genotypes.
    fn warn_of_look_alikes(&self) {
        let mut spellings = HashMap::new();
        let pair =
            self.distinct.iter().find_map(|label| Some((spellings.insert(gist(&label.text), label)?, label)));
        if let Some((earlier, label)) = pair {
            let pair = listed([&earlier.text, &label.text]);
            note(format_args!(
                "warning: {}: the labels {pair} look alike, but are two classes",
                label.first_seen
            ));
        }
    }
}

/// What the model predicts.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    /// One of these classes; the position is the class's number.
    Classes(Vec<String>),
    /// Class 1 for these labels, class 0 for all others.
    Positive(Vec<String>),
    Number,
}

impl Target {
    /// Chooses the target from the training labels.
    pub fn fit(labels: &LabelColumn, loss: Loss, positive: &[String]) -> Result<Self> {
        if loss == Loss::Mse {
            return Ok(Target::Number);
        }
        labels.refuse_stray_words()?;
        if !positive.is_empty() {
            return Self::fit_positive(labels, positive);
        }
        let (distinct, rows) = (labels.distinct.len(), labels.rows.len());
        ensure!(
            distinct <= FEW_CLASSES || (distinct <= MOST_CLASSES && distinct * 2 <= rows),
            "{}: {distinct} different labels in {rows} rows look like ids or measurements, not classes: \
             choose the label with --label, or fit a number with --loss mse",
            labels.distinct[0].first_seen
        );
        labels.warn_of_look_alikes();
        if distinct == 1 {
            note(format_args!("warning: every training row has the label {}", listed(labels.texts())));
        }
        let numbered = labels.distinct.iter().all(|label| label.class_index().is_some());
        let classes = if numbered { numbered_classes(labels, loss)? } else { sorted_classes(labels) };
        ensure!(classes.len() > 1, "{}: expected at least two classes", labels.distinct[0].first_seen);
        if loss == Loss::Bce && classes.len() > 2 {
            return Err(
                labels.distinct[2].unexpected("two classes for --loss bce (--positive can make them)")
            );
        }
        Ok(Target::Classes(classes))
    }

    fn fit_positive(labels: &LabelColumn, positive: &[String]) -> Result<Self> {
        let positive: Vec<_> = positive.iter().map(|value| canonical(value.trim())).collect();
        let absent: Vec<_> = positive.iter().filter(|value| !labels.index_of.contains_key(*value)).collect();
        if !absent.is_empty() {
            let (names, present) = (listed(&absent), listed(labels.texts()));
            let message =
                format!("--positive: no training row has the label {names}; the labels are {present}");
            // Some may be meant for the evaluation data, which can spell its labels differently.
            ensure!(absent.len() < positive.len(), message);
            note(format_args!("warning: {message}"));
        }
        Ok(Target::Positive(positive))
    }

    /// The classes in order; none for a number.
    pub fn class_names(&self) -> Vec<&str> {
        match self {
            Target::Classes(names) => names.iter().map(String::as_str).collect(),
            Target::Positive(_) => vec!["0", "1"],
            Target::Number => Vec::new(),
        }
    }

    /// Each row's class number, or its value.
    pub fn encode(&self, labels: &LabelColumn) -> Result<Vec<f32>> {
        let names = self.class_names();
        let classes: HashMap<_, _> = names.iter().copied().zip(0usize..).collect();
        let encode = |label: &Label| match self {
            Target::Classes(_) => match classes.get(label.text.as_str()) {
                Some(&class) => Ok(class as f32),
                None => bail!(
                    "{}: the label {} is out of range: expected one of the model's classes, {}",
                    label.first_seen,
                    quoted(&label.text),
                    listed(&names)
                ),
            },
            Target::Positive(values) if values.contains(&label.text) => Ok(1.0),
            Target::Positive(values) => {
                if let Some(value) = values.iter().find(|value| gist(value) == gist(&label.text)) {
                    let (place, text, value) = (&label.first_seen, quoted(&label.text), quoted(value));
                    note(format_args!("warning: {place}: {text} counts as 0, though --positive has {value}"));
                }
                Ok(0.0)
            }
            Target::Number => (label.number().map(|number| number as f32))
                .filter(|number| number.is_finite())
                .ok_or_else(|| label.unexpected("a finite number for --loss mse")),
        };
        let values = labels.distinct.iter().map(encode).collect::<Result<Vec<_>>>()?;
        Ok(labels.rows.iter().map(|&index| values[index]).collect())
    }
}

fn numbered_classes(labels: &LabelColumn, loss: Loss) -> Result<Vec<String>> {
    let (limit, expected) = match loss {
        Loss::Bce => (2, "0 or 1 for --loss bce (--positive can make them)".to_owned()),
        _ => (MOST_CLASSES, format!("a class below {MOST_CLASSES} (see --label and --loss mse)")),
    };
    if let Some(label) = labels.distinct.iter().find(|label| label.class_index() >= Some(limit)) {
        return Err(label.unexpected(&expected));
    }
    let count = labels.distinct.iter().filter_map(Label::class_index).fold(1, usize::max) + 1;
    if count > 2 * labels.distinct.len() {
        note(format_args!(
            "warning: the largest label makes {count} classes, but only {} of them have rows; \
             to fit a number, use --loss mse",
            labels.distinct.len()
        ));
    }
    Ok((0..count).map(|class| class.to_string()).collect())
}

fn sorted_classes(labels: &LabelColumn) -> Vec<String> {
    let mut classes: Vec<_> = labels.texts().map(str::to_owned).collect();
    match labels.distinct.iter().map(Label::number).collect::<Option<Vec<_>>>() {
        Some(mut numbers) => {
            if numbers.iter().any(|number| number.fract() != 0.0) {
                note("warning: fractional labels are taken as classes; to fit a number, use --loss mse");
            }
            numbers.sort_by(f64::total_cmp);
            classes = numbers.iter().map(f64::to_string).collect();
        }
        None => classes.sort(),
    }
    classes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(texts: &[&str]) -> (String, Vec<f32>) {
        let mut labels = LabelColumn::default();
        texts.iter().for_each(|text| labels.push(text, String::new));
        let target = Target::fit(&labels, Loss::CrossEntropy, &[]).unwrap();
        (target.class_names().join(" "), target.encode(&labels).unwrap())
    }

    #[test]
    fn whole_numbers_are_classes_as_they_are() {
        assert_eq!(fitted(&["3", "1.0", "1", "-0"]), ("0 1 2 3".into(), vec![3.0, 1.0, 1.0, 0.0]));
    }

    #[test]
    fn other_labels_are_sorted() {
        assert_eq!(fitted(&["10", "-1", "2"]), ("-1 2 10".into(), vec![2.0, 0.0, 1.0]));
        assert_eq!(fitted(&["dog", "cat", "dog"]), ("cat dog".into(), vec![1.0, 0.0, 1.0]));
    }
}
