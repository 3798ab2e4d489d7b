//! What the model said of each row, and how that compares with a constant guess.

use oarlock_data::{Loss, Spread};

use crate::metrics::{Classification, amount_units, row_loss};
use crate::model::Model;

/// With fewer rows, a standard error is itself too unsure to go by.
const FEWEST_ROWS_TO_JUDGE: usize = 20;

#[derive(Clone, Copy)]
pub enum Task {
    Classes(usize),
    Amount(Spread),
    /// A model with its own loss, whose outputs can at most put rows in an order.
    Own,
}

#[derive(Clone, Copy)]
pub struct Outcome {
    /// A class, or an amount as the model has it.
    pub actual: f32,
    pub predicted: f32,
    /// What the rows are sorted by. For two classes it is the log-odds of the second, for more the probability of
    /// the likeliest, and for an amount the actual less the predicted, in the label's own units.
    pub key: f64,
    loss: f32,
    weight: f32,
}

impl Outcome {
    pub fn weight(&self) -> f64 {
        self.weight.into()
    }
}

pub struct Outcomes {
    pub task: Task,
    /// Those with a weight above 0.
    pub rows: Vec<Outcome>,
    loss: Loss,
}

/// The best that can be done for these rows without looking at them one by one.
pub struct Guess {
    /// The commonest class, or the mean amount.
    pub value: f64,
    pub loss: f64,
    pub accuracy: Option<f64>,
    pub mae: Option<f64>,
    pub verdict: Verdict,
}

/// How the model's loss compares with a [`Guess`]'s.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    /// It is lower by more than two standard errors.
    Better,
    Unclear,
    Worse,
    TooFewRows,
    /// The rows all have one label.
    NothingToPredict,
}

impl Outcomes {
    pub fn new(model: &Model) -> Self {
        let task = match model.loss {
            Loss::Own => Task::Own,
            Loss::Mse => Task::Amount(amount_units(model)),
            _ => Task::Classes(model.schema.class_names().len()),
        };
        Self { task, rows: Vec::new(), loss: model.loss }
    }

    pub fn add(&mut self, logits: &[f32], actual: f32, weight: f32) {
        let (predicted, key) = match self.task {
            Task::Classes(classes) => {
                let verdict = Classification::new(logits);
                let likeliest = || verdict.log_probability(verdict.class).exp();
                (verdict.class as f32, if classes == 2 { verdict.log_odds() } else { likeliest() })
            }
            Task::Amount(spread) => {
                (logits[0], spread.deviation * (f64::from(actual) - f64::from(logits[0])))
            }
            Task::Own => (logits[0], logits[0].into()),
        };
        let loss =
            if matches!(self.task, Task::Classes(_)) { row_loss(self.loss, logits, actual) } else { 0.0 };
        if weight > 0.0 {
            self.rows.push(Outcome { actual, predicted, key, loss: loss as f32, weight });
        }
    }

    /// The curves take the rows in this order.
    pub fn sort(&mut self) {
        self.rows.sort_by(|a, b| a.key.total_cmp(&b.key));
    }

    pub fn weight(&self) -> f64 {
        self.rows.iter().map(Outcome::weight).sum()
    }

    fn mean(&self, of: impl Fn(&Outcome) -> f64) -> f64 {
        self.rows.iter().map(|row| row.weight() * of(row)).sum::<f64>() / self.weight()
    }

    /// The weight of each of the classes.
    pub fn class_weights(&self, classes: usize) -> Vec<f64> {
        let mut weights = vec![0.0; classes];
        self.rows.iter().for_each(|row| weights[row.actual as usize] += row.weight());
        weights
    }

    /// There is none without rows, or for a loss that only the model knows.
    pub fn guess(&self) -> Option<Guess> {
        let first = f64::from(self.rows.first()?.actual);
        match self.task {
            Task::Classes(classes) => {
                let (weights, all) = (self.class_weights(classes), self.weight());
                let commonest = (0..classes).rev().max_by(|&a, &b| weights[a].total_cmp(&weights[b]))?;
                let loss = |row: &Outcome| (all / weights[row.actual as usize]).ln();
                Some(Guess {
                    value: commonest as f64,
                    loss: self.mean(loss),
                    accuracy: Some(weights[commonest] / all),
                    mae: None,
                    verdict: self.verdict(|row| loss(row) - f64::from(row.loss)),
                })
            }
            Task::Amount(spread) => {
                let mean = first + self.mean(|row| f64::from(row.actual) - first);
                let error = |row: &Outcome| spread.deviation * (mean - f64::from(row.actual));
                Some(Guess {
                    value: spread.mean + spread.deviation * mean,
                    loss: self.mean(|row| error(row).powi(2)),
                    accuracy: None,
                    mae: Some(self.mean(|row| error(row).abs())),
                    verdict: self.verdict(|row| error(row).powi(2) - row.key.powi(2)),
                })
            }
            Task::Own => None,
        }
    }

    /// `gain` is the guess's loss on a row less the model's.
    fn verdict(&self, gain: impl Fn(&Outcome) -> f64) -> Verdict {
        let mean = self.mean(&gain);
        let error = (self.mean(|row| row.weight() * (gain(row) - mean).powi(2)) / self.weight()).sqrt();
        match &self.rows {
            rows if rows.len() < FEWEST_ROWS_TO_JUDGE => Verdict::TooFewRows,
            rows if rows.iter().all(|row| row.actual == rows[0].actual) => Verdict::NothingToPredict,
            _ if mean > 2.0 * error => Verdict::Better,
            _ if mean < -2.0 * error => Verdict::Worse,
            _ => Verdict::Unclear,
        }
    }
}
