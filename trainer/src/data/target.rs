//! The rule that turns labels into classes or numbers.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::labels::{Label, LabelCensus, Labels, NOT_CLASSES, canonical, gist, stem};
use super::limits::CLASSES;
use crate::console::{ensure_usage, listed, note, quoted};
use crate::model::Loss;

/// Up to this many classes, one or two rows of each is a toy data set rather than a column of ids.
const FEW_CLASSES: usize = 50;
const NEAR_LABELS_SHOWN: usize = 4;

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
    pub fn fit(labels: &LabelCensus, loss: Loss, positive: &[String]) -> Result<Self> {
        if loss == Loss::Mse {
            return Ok(Target::Number);
        }
        labels.refuse_stray_words()?;
        if !positive.is_empty() {
            return Self::fit_positive(labels, positive);
        }
        let (distinct, rows) = (labels.distinct.len(), labels.rows);
        ensure!(
            distinct <= FEW_CLASSES || distinct * 2 <= rows,
            "{}: {distinct} different labels in {rows} rows {NOT_CLASSES}",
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

    fn fit_positive(labels: &LabelCensus, positive: &[String]) -> Result<Self> {
        let positive = Self::positive_labels(positive);
        let absent: Vec<_> =
            positive.iter().filter(|value| !labels.texts().any(|text| stem(text) == stem(value))).collect();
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

    /// The values of `--positive`, as they are stored.
    pub fn positive_labels(values: &[String]) -> Vec<String> {
        values.iter().map(|value| canonical(value.trim())).collect()
    }

    /// Refuses a `--positive` that differs from the stored one.
    pub fn check_positive(&self, positive: &[String]) -> Result<()> {
        let stored = if let Target::Positive(values) = self { values.as_slice() } else { &[] };
        let given = Target::positive_labels(positive);
        let is_equal = given.iter().all(|value| stored.contains(value))
            && stored.iter().all(|value| given.contains(value));
        let shown = if stored.is_empty() { "none".to_owned() } else { listed(stored) };
        ensure_usage!(
            given.is_empty() || is_equal,
            "--positive conflicts with the earlier run, which has {shown}"
        );
        Ok(())
    }

    /// How a parser reads labels for this target.
    pub fn labels(&self) -> Labels {
        if matches!(self, Target::Number) { Labels::Numbers } else { Labels::Classes }
    }

    /// The labels that the target names.
    fn named(&self) -> &[String] {
        match self {
            Target::Classes(names) | Target::Positive(names) => names,
            Target::Number => &[],
        }
    }

    /// Gives the class number of a label.
    pub fn encoder(&self) -> impl Fn(&Label) -> Result<f32> + Send + Sync + use<> {
        let (names, is_binary) = (self.named().to_vec(), matches!(self, Target::Positive(_)));
        let stems = names.iter().map(|name| stem(name).to_owned()).zip(0usize..);
        let classes: HashMap<_, _> = stems.chain(names.iter().cloned().zip(0..)).collect();
        move |label| match classes.get(&label.text).or_else(|| classes.get(stem(&label.text))) {
            class if is_binary => Ok(f32::from(class.is_some())),
            Some(&class) => Ok(class as f32),
            None => bail!(
                "{}: the label {} is out of range: expected one of the model's classes, {}",
                label.first_seen,
                quoted(&label.text),
                listed(&names)
            ),
        }
    }

    /// Refuses labels that have no class, and points out those that are nearly one of the named.
    pub fn check(&self, labels: &LabelCensus) -> Result<()> {
        let encode = self.encoder();
        labels.distinct.iter().try_for_each(|label| encode(label).map(drop))?;
        let named: HashSet<_> = self.named().iter().collect();
        let by_gist: HashMap<_, _> = self.named().iter().map(|name| (gist(name), name)).collect();
        let unnamed = labels.distinct.iter().filter(|label| !named.contains(&label.text));
        let near = unnamed.filter_map(|label| Some((label, by_gist.get(&gist(&label.text))?)));
        for (label, name) in near.take(NEAR_LABELS_SHOWN) {
            let (place, text, shown) = (&label.first_seen, quoted(&label.text), quoted(name));
            if matches!(self, Target::Positive(_)) && encode(label)? == 0.0 {
                note(format_args!("warning: {place}: {text} counts as 0, though --positive has {shown}"));
            } else {
                note(format_args!("{place}: {text} counts as {shown}: a closing full stop is ignored"));
            }
        }
        Ok(())
    }
}

fn numbered_classes(labels: &LabelCensus, loss: Loss) -> Result<Vec<String>> {
    let (limit, expected) = match loss {
        Loss::Bce => (2, "0 or 1 for --loss bce (--positive can make them)".to_owned()),
        _ => (CLASSES, format!("a class below {CLASSES} (see --label and --loss mse)")),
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

fn sorted_classes(labels: &LabelCensus) -> Vec<String> {
    let mut classes: Vec<_> = labels.classes().map(|label| label.text.clone()).collect();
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
    use crate::data::labels::LabelColumn;

    fn fitted(texts: &[&str]) -> (String, Vec<f32>) {
        let (mut labels, mut census) = (LabelColumn::new(Labels::Classes), LabelCensus::default());
        texts.iter().for_each(|text| labels.push(text, String::new).unwrap());
        census.add(&labels).unwrap();
        let target = Target::fit(&census, Loss::CrossEntropy, &[]).unwrap();
        labels.encode(target.encoder()).unwrap();
        (target.class_names().join(" "), labels.targets().to_vec())
    }

    #[test]
    fn whole_numbers_are_classes_as_they_are() {
        assert_eq!(fitted(&["3", "1.0", "1", "-0"]), ("0 1 2 3".into(), vec![3.0, 1.0, 1.0, 0.0]));
    }

    #[test]
    fn a_closing_full_stop_makes_no_class() {
        assert_eq!(fitted(&["yes.", "no.", "yes"]), ("no. yes".into(), vec![1.0, 0.0, 1.0]));
    }

    #[test]
    fn other_labels_are_sorted() {
        assert_eq!(fitted(&["10", "-1", "2"]), ("-1 2 10".into(), vec![2.0, 0.0, 1.0]));
        assert_eq!(fitted(&["dog", "cat", "dog"]), ("cat dog".into(), vec![1.0, 0.0, 1.0]));
    }
}
