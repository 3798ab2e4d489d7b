//! The rule that turns labels into classes or numbers.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use oarlock_messages::{ensure_usage, listed, note, quoted};
use serde::{Deserialize, Serialize};

use super::classes::{self, FEW_CLASSES};
use super::order::{Evidence, Verdict};
use crate::limits;
use crate::options::{DataOptions, Loss};
use crate::rows::labels::{Label, LabelCensus, Labels, NOT_CLASSES, canonical, folded, stem};
use crate::rows::moments::{Spread, Sums};
use crate::rows::raw::RawRows;

const NEAR_LABELS_SHOWN: usize = 4;
/// Fewer different numbers than this are classes, even if hardly any comes twice.
const FEWEST_AMOUNTS: usize = 8;
/// Up to this many whole numbers, such as hours or letters, are classes whatever the features show.
const FEWEST_COUNTS: usize = 26;
/// Nobody numbers more classes than this by family.
const MOST_IN_FAMILIES: usize = 1000;

/// What the model predicts.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    /// One of these classes; the position is the class's number.
    Classes(Vec<String>),
    /// Class 1 for these labels, in any case, and class 0 for all others.
    PositiveInAnyCase(Vec<String>),
    /// The same for these spellings only, as runs of format 1 have it.
    Positive(Vec<String>),
    /// The label as it is given.
    Number,
    /// The label less this mean, over this deviation. A fresh network's outputs are of that size.
    Amount(Spread),
}

/// Shows its argument all the training rows again, as they were parsed.
type Revisit<'a> = &'a dyn Fn(&mut dyn FnMut(&RawRows)) -> Result<()>;

impl Target {
    /// The target of a model that brings its own weights, whose outputs have their meaning already:
    /// whole numbers are the classes' positions, and an amount stays as it is.
    pub fn fit(labels: &LabelCensus, loss: Loss, positive: &[String]) -> Result<Self> {
        match loss {
            Loss::Mse | Loss::Own => Ok(Target::Number),
            _ if !positive.is_empty() => Self::fit_positive(labels, positive),
            _ => classes::as_numbered(labels, loss).map(Target::Classes),
        }
    }

    /// The target of a model that is made for the data. Without a `loss`, the labels show which it is.
    /// `sums` are of the labels that are numbers.
    pub(crate) fn choose(
        census: &LabelCensus,
        sums: &Sums,
        revisit: Revisit,
        loss: Option<Loss>,
        positive: &[String],
    ) -> Result<Self> {
        if !positive.is_empty() {
            return Self::fit_positive(census, positive);
        }
        if loss.is_none() && are_amounts(census, revisit)? {
            note(
                "The labels are amounts, so the loss is mse; --loss cross-entropy would make classes of them",
            );
        } else if loss != Some(Loss::Mse) {
            return classes::as_they_occur(census, loss).map(Target::Classes);
        }
        // Any scale serves for a constant, if the network's first errors are small beside it.
        let mean = sums.mean();
        let constant = Spread { mean, deviation: if mean == 0.0 { 1.0 } else { mean.abs().min(1.0) } };
        Ok(Target::Amount(sums.spread().unwrap_or(constant)))
    }

    /// The classes of `--classes`, if that is given.
    pub(crate) fn given(options: &DataOptions, loss: Option<Loss>) -> Result<Option<Self>> {
        let classes = &options.classes;
        if classes.is_empty() {
            return Ok(None);
        }
        ensure_usage!(options.positive.is_empty(), "--classes cannot be used with --positive");
        let most = match loss {
            Some(Loss::Mse | Loss::Own) => 0,
            Some(Loss::Bce) => 2,
            _ => limits::CLASSES,
        };
        ensure_usage!(most > 0, "--classes cannot be used with a loss that takes the label as a number");
        let count = classes.len();
        ensure_usage!(
            (2..=most).contains(&count),
            "--classes takes 2 to {most} classes for this loss, not {count}"
        );
        let mut seen = HashSet::new();
        for class in classes {
            ensure_usage!(seen.insert(class), "--classes has {} twice", quoted(class));
        }
        Ok(Some(Target::Classes(classes.clone())))
    }

    /// Refuses a `--classes` that differs from the stored ones.
    pub fn check_classes(&self, classes: &[String]) -> Result<()> {
        ensure_usage!(
            classes.is_empty() || classes == self.class_names(),
            "--classes conflicts with the earlier run, which has [{}]",
            listed(self.class_names())
        );
        Ok(())
    }

    fn fit_positive(labels: &LabelCensus, positive: &[String]) -> Result<Self> {
        labels.refuse_stray_words()?;
        labels.refuse_overflow()?;
        let positive = Self::positive_labels(positive);
        let present: HashSet<_> = labels.texts().map(folded).collect();
        let absent: Vec<_> = positive.iter().filter(|value| !present.contains(&folded(value))).collect();
        if !absent.is_empty() {
            let (names, present) = (listed(&absent), listed(labels.texts()));
            let message =
                format!("--positive: no training row has the label {names}; the labels are {present}");
            // Some may be meant for the evaluation data, which can spell its labels differently.
            ensure!(absent.len() < positive.len(), message);
            note(format_args!("warning: {message}"));
        }
        Ok(Target::PositiveInAnyCase(positive))
    }

    /// The classes in order; none for a number.
    pub fn class_names(&self) -> Vec<&str> {
        match self {
            Target::Classes(names) => names.iter().map(String::as_str).collect(),
            Target::Positive(_) | Target::PositiveInAnyCase(_) => vec!["0", "1"],
            Target::Number | Target::Amount(_) => Vec::new(),
        }
    }

    fn is_binary(&self) -> bool {
        matches!(self, Target::Positive(_) | Target::PositiveInAnyCase(_))
    }

    /// How an amount is scaled, if it is.
    pub fn spread(&self) -> Option<Spread> {
        if let Target::Amount(spread) = self { Some(*spread) } else { None }
    }

    /// The values of `--positive`, as they are stored.
    fn positive_labels(values: &[String]) -> Vec<String> {
        values.iter().map(|value| canonical(value.trim())).collect()
    }

    /// Refuses a `--positive` that differs from the stored one.
    pub fn check_positive(&self, positive: &[String]) -> Result<()> {
        let stored = if self.is_binary() { self.named() } else { &[] };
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
        if matches!(self, Target::Number | Target::Amount(_)) { Labels::Numbers } else { Labels::Classes }
    }

    /// The labels that the target names.
    fn named(&self) -> &[String] {
        match self {
            Target::Classes(names) | Target::Positive(names) | Target::PositiveInAnyCase(names) => names,
            Target::Number | Target::Amount(_) => &[],
        }
    }

    pub fn encoder(&self) -> Encoder {
        let names = self.named();
        let stems = names.iter().map(|name| stem(name).to_owned()).zip(0usize..);
        // Only the classes of `--classes` can have another spelling than the one that labels are given.
        let respelled = names.iter().map(|name| canonical(name.trim())).zip(0usize..);
        let mut by_folded = HashMap::new();
        if !matches!(self, Target::Positive(_)) {
            for (name, class) in names.iter().zip(0..) {
                let shared = |earlier: &mut Option<usize>| *earlier = earlier.filter(|_| self.is_binary());
                by_folded.entry(folded(name)).and_modify(shared).or_insert(Some(class));
            }
        }
        Encoder {
            target: self.clone(),
            exact: respelled.chain(stems).chain(names.iter().cloned().zip(0..)).collect(),
            by_folded,
        }
    }

    /// Refuses labels that have no class, and points out those that are nearly one of the named.
    pub fn check(&self, labels: &LabelCensus) -> Result<()> {
        let encoder = self.encoder();
        labels.distinct.iter().try_for_each(|label| encoder.label(label).map(drop))?;
        let named: HashSet<_> = self.named().iter().collect();
        let by_folded: HashMap<_, _> = self.named().iter().map(|name| (folded(name), name)).collect();
        let unnamed = labels.distinct.iter().filter(|label| !named.contains(&label.text));
        let near = unnamed.filter_map(|label| Some((label, by_folded.get(&folded(&label.text))?)));
        for (label, name) in near.take(NEAR_LABELS_SHOWN) {
            let (place, text, shown) = (&label.first_seen, quoted(&label.text), quoted(name));
            note(match encoder.class(label) {
                Some(_) => format!("{place}: {text} counts as {shown}"),
                None => {
                    format!("warning: {place}: {text} counts as 0, as this run's --positive is just {shown}")
                }
            });
        }
        Ok(())
    }
}

/// Whether the labels are numbers to be fitted. It is an error if they could as well be many classes.
fn are_amounts(census: &LabelCensus, revisit: Revisit) -> Result<bool> {
    census.refuse_stray_words()?;
    let Some(numbers) = census.distinct.iter().map(Label::number).collect::<Option<Vec<_>>>() else {
        return Ok(false);
    };
    let (distinct, rows) = (numbers.len(), census.rows);
    let has_fractions = distinct > 2 && numbers.iter().any(|number| number.fract() != 0.0);
    let rarely_repeat = distinct * 2 > rows;
    let are_few = distinct <= FEW_CLASSES;
    let have_gaps = numbers.iter().any(|number| number.abs() > 2.0 * distinct as f64);
    if are_few && (has_fractions || (distinct >= FEWEST_AMOUNTS && rarely_repeat && have_gaps)) {
        return Ok(true);
    }
    if distinct <= FEWEST_COUNTS {
        return Ok(false);
    }
    let are_numbered = numbers.iter().all(|number| (0.0..=distinct as f64).contains(number));
    let can_be_classes = !rarely_repeat && census.overflow.is_none();
    if has_fractions && !can_be_classes {
        return Ok(true);
    }
    let mut evidence = Evidence::new(numbers);
    revisit(&mut |rows| evidence.add(rows))?;
    let place = &census.distinct[0].first_seen;
    match evidence.verdict() {
        Verdict::Amounts => Ok(true),
        _ if are_few => Ok(false),
        Verdict::Unclear | Verdict::Families if has_fractions => Ok(true),
        Verdict::Families if are_numbered && can_be_classes => Ok(false),
        Verdict::Families if distinct > MOST_IN_FAMILIES || !can_be_classes => Ok(true),
        Verdict::Classes if can_be_classes => Ok(false),
        _ if can_be_classes => bail!(
            "{place}: the {distinct} different labels may be amounts or class numbers: \
             pass --loss mse to fit a number, or --loss cross-entropy for classes"
        ),
        _ => {
            census.refuse_overflow()?;
            bail!("{place}: {distinct} different labels in {rows} rows {NOT_CLASSES}")
        }
    }
}

/// A target, with the tables that find a label's class.
pub struct Encoder {
    target: Target,
    exact: HashMap<String, usize>,
    /// `None` where two classes differ only in case.
    by_folded: HashMap<String, Option<usize>>,
}

impl Encoder {
    fn class(&self, label: &Label) -> Option<usize> {
        let exact = self.exact.get(&label.text).or_else(|| self.exact.get(stem(&label.text)));
        exact.copied().or_else(|| *self.by_folded.get(&folded(&label.text))?)
    }

    pub fn label(&self, label: &Label) -> Result<f32> {
        if self.target.labels() == Labels::Numbers {
            return label.amount().map(|amount| self.number(amount));
        }
        match self.class(label) {
            class if self.target.is_binary() => Ok(f32::from(class.is_some())),
            Some(class) => Ok(class as f32),
            None => bail!(
                "{}: the label {} is out of range: expected one of the model's classes, {}",
                label.first_seen,
                quoted(&label.text),
                listed(self.target.named())
            ),
        }
    }

    pub fn number(&self, number: f64) -> f32 {
        self.target.spread().map_or(number, |spread| (number - spread.mean) / spread.deviation) as f32
    }
}
