//! From logits to predictions, and from predictions to scores.

use std::fmt::{self, Display};

use oarlock_data::{Loss, Spread};
use oarlock_messages::counted;
use serde::Serialize;

use crate::model::Model;
use crate::unknown_keys::UnknownKeys;

/// How well a model does on labelled rows. Each score is a mean over the rows, by weight.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Scores {
    /// The number of rows.
    pub rows: usize,
    /// The model's loss, in the label's own units.
    pub loss: f64,
    /// The share of rows whose most likely class is the right one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// The area under the ROC curve, if there are two classes and both occur.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auc: Option<f64>,
    /// With `--group`: the mean AUC of the groups that have both classes, each weighted by its rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gauc: Option<f64>,
    /// With `--group`: the mean NDCG at 10 of the groups that have a label above 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ndcg: Option<f64>,
    /// The predicted rate of positives over the actual one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calibration: Option<f64>,
    /// For an amount: the root of the mean squared error, in the label's own units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rmse: Option<f64>,
    /// For an amount: the mean absolute error, in the label's own units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mae: Option<f64>,
    /// For an amount that is not the same in all the rows: 1 less the squared error over that of the rows' mean.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r2: Option<f64>,
    /// The rows' keys that a click model has never seen.
    #[serde(skip_serializing_if = "UnknownKeys::has_no_columns")]
    pub unknown_keys: UnknownKeys,
}

impl Scores {
    /// The scores of a model that has its own loss, and so no labels that the trainer knows.
    pub(crate) fn of_loss(rows: usize, loss: f64, unknown_keys: UnknownKeys) -> Self {
        Self {
            rows,
            loss,
            unknown_keys,
            accuracy: None,
            auc: None,
            gauc: None,
            ndcg: None,
            calibration: None,
            rmse: None,
            mae: None,
            r2: None,
        }
    }
}

impl Display for Scores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(accuracy) = self.accuracy {
            write!(f, "accuracy {:.2}%, ", 100.0 * accuracy)?;
        }
        if let Some(auc) = self.auc {
            write!(f, "AUC {auc:.4}, ")?;
        }
        if let Some(gauc) = self.gauc {
            write!(f, "GAUC {gauc:.4}, ")?;
        }
        if let Some(ndcg) = self.ndcg {
            write!(f, "NDCG@10 {ndcg:.4}, ")?;
        }
        if let Some(calibration) = self.calibration {
            write!(f, "calibration {calibration:.3}, ")?;
        }
        if let Some((rmse, mae)) = self.rmse.zip(self.mae) {
            write!(f, "RMSE {}, MAE {}, ", oarlock_messages::loss(rmse), oarlock_messages::loss(mae))?;
        }
        if let Some(r2) = self.r2 {
            write!(f, "R² {}, ", oarlock_messages::loss(r2))?;
        }
        write!(f, "loss {} on {}", oarlock_messages::loss(self.loss), counted(self.rows, "row"))
    }
}

/// A classifier's verdict on one row.
pub struct Classification<'a> {
    logits: &'a [f32],
    log_total: f64,
    /// The most likely class; the first of them on a tie.
    pub class: usize,
}

impl<'a> Classification<'a> {
    /// A lone logit is that of class 1 against class 0.
    pub fn new(logits: &'a [f32]) -> Self {
        let mut this = Self { logits, log_total: 0.0, class: 0 };
        let classes = 0..logits.len().max(2);
        this.class = classes
            .clone()
            .fold(0, |best, class| if this.logit(class) > this.logit(best) { class } else { best });
        this.log_total = classes.map(|class| this.below_best(class).exp()).sum::<f64>().ln();
        this
    }

    pub fn log_probability(&self, class: usize) -> f64 {
        self.below_best(class) - self.log_total
    }

    /// Of class 1 against class 0.
    pub fn log_odds(&self) -> f64 {
        self.logit(1) - self.logit(0)
    }

    fn below_best(&self, class: usize) -> f64 {
        self.logit(class) - self.logit(self.class)
    }

    fn logit(&self, class: usize) -> f64 {
        match (self.logits, class) {
            ([_], 0) => 0.0,
            ([logit], _) => f64::from(*logit),
            (logits, _) => f64::from(logits[class]),
        }
    }
}

/// What turns a model's outputs and targets into amounts in the label's own units.
pub fn amount_units(model: &Model) -> Spread {
    model.schema.amount_spread().unwrap_or(Spread { mean: 0.0, deviation: 1.0 })
}

/// One row's loss, for a model that has none of its own. That of an amount is in the model's units.
pub fn row_loss(loss: Loss, logits: &[f32], target: f32) -> f64 {
    match loss {
        Loss::Mse => (f64::from(logits[0]) - f64::from(target)).powi(2),
        _ => -Classification::new(logits).log_probability(target as usize),
    }
}

/// Gathers scores row by row.
pub struct Scorer {
    /// A classifier has none.
    amounts: Option<Amounts>,
    loss_factor: f64,
    /// Kept for two classes only.
    ranked: Option<Vec<Ranked>>,
    rows: usize,
    weight: f64,
    loss: f64,
    correct: f64,
    /// The weight of the positive rows.
    positives: f64,
    /// The weight that the model expects the positive rows to have.
    expected_positives: f64,
}

/// Sums by weight, in the model's units.
struct Amounts {
    spread: Spread,
    absolute_errors: f64,
    /// The mean of the targets so far, and their squared distances from it. A sum of the squares themselves would
    /// lose a small variance beside a large mean.
    mean: f64,
    squares: f64,
}

impl Amounts {
    /// `all` is the weight of the rows so far, this one included.
    fn add(&mut self, predicted: f64, target: f64, weight: f64, all: f64) {
        let distance = target - self.mean;
        self.absolute_errors += weight * (predicted - target).abs();
        self.mean += distance * (weight / all);
        self.squares += weight * distance * (target - self.mean);
    }

    /// Labels that differ only by rounding, such as 0.3 and 0.1 + 0.2, leave nothing to explain.
    fn vary(&self, weight: f64) -> bool {
        let Spread { mean, deviation } = self.spread;
        deviation * (self.squares / weight).sqrt() > 4.0 * f64::EPSILON * (mean + deviation * self.mean).abs()
    }
}

pub struct Ranked {
    /// Log-odds, since probabilities round to 0 or 1 and would tie.
    pub score: f64,
    pub positive: bool,
    pub weight: f64,
}

impl Scorer {
    pub fn new(model: &Model) -> Self {
        let amounts = Amounts { spread: amount_units(model), absolute_errors: 0.0, mean: 0.0, squares: 0.0 };
        Self {
            positives: 0.0,
            expected_positives: 0.0,
            amounts: (model.loss == Loss::Mse).then_some(amounts),
            loss_factor: model.schema.loss_factor(),
            ranked: (model.schema.class_names().len() == 2).then(Vec::new),
            rows: 0,
            weight: 0.0,
            loss: 0.0,
            correct: 0.0,
        }
    }

    pub fn add(&mut self, logits: &[f32], target: f32, weight: f32) {
        let weight = f64::from(weight);
        self.rows += 1;
        self.weight += weight;
        if let Some(amounts) = &mut self.amounts {
            if weight > 0.0 {
                self.loss += weight * row_loss(Loss::Mse, logits, target);
                amounts.add(logits[0].into(), target.into(), weight, self.weight);
            }
            return;
        }
        let (verdict, class) = (Classification::new(logits), target as usize);
        self.loss -= weight * verdict.log_probability(class);
        if verdict.class == class {
            self.correct += weight;
        }
        if let Some(ranked) = &mut self.ranked {
            self.positives += weight * f64::from(target);
            self.expected_positives += weight * verdict.log_probability(1).exp();
            ranked.push(Ranked { score: verdict.log_odds(), positive: class == 1, weight });
        }
    }

    pub fn finish(self, unknown_keys: UnknownKeys) -> Scores {
        let (amounts, loss) = (self.amounts.as_ref(), self.loss / self.weight);
        Scores {
            unknown_keys,
            rows: self.rows,
            loss: self.loss_factor * self.loss / self.weight,
            rmse: amounts.map(|it| it.spread.deviation * loss.sqrt()),
            mae: amounts.map(|it| it.spread.deviation * (it.absolute_errors / self.weight)),
            r2: amounts.filter(|it| it.vary(self.weight)).map(|it| 1.0 - self.loss / it.squares),
            accuracy: amounts.is_none().then(|| self.correct / self.weight),
            calibration: (self.positives > 0.0).then(|| self.expected_positives / self.positives),
            auc: self.ranked.and_then(area_under_curve),
            gauc: None,
            ndcg: None,
        }
    }
}

/// The share of (positive, negative) pairs in the right order, a tie counting half. None without such a pair.
pub fn area_under_curve(mut rows: Vec<Ranked>) -> Option<f64> {
    rows.sort_by(|a, b| a.score.total_cmp(&b.score));
    let (mut positives, mut negatives, mut ordered_pairs) = (0.0, 0.0, 0.0);
    for tied in rows.chunk_by(|a, b| a.score == b.score) {
        let weight =
            |positive| tied.iter().filter(|row| row.positive == positive).map(|row| row.weight).sum::<f64>();
        ordered_pairs += weight(true) * (negatives + weight(false) / 2.0);
        positives += weight(true);
        negatives += weight(false);
    }
    (positives > 0.0 && negatives > 0.0).then(|| ordered_pairs / (positives * negatives))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn auc(rows: &[(f64, bool, f64)]) -> Option<f64> {
        area_under_curve(
            rows.iter().map(|&(score, positive, weight)| Ranked { score, positive, weight }).collect(),
        )
    }

    #[test]
    fn auc_counts_weights_and_halves_ties() {
        let rows = [(0.5, true, 2.0), (0.1, false, 1.0), (0.9, true, 1.0), (0.5, false, 3.0)];
        assert_eq!(auc(&rows), Some((2.0 * 1.0 + 2.0 * 3.0 / 2.0 + 1.0 * 4.0) / (3.0 * 4.0)));
        assert_eq!(auc(&[(0.1, true, 1.0), (0.2, true, 1.0)]), None);
    }

    #[test]
    fn large_logits_keep_their_precision() {
        let verdict = Classification::new(&[1000.0, -1000.0]);
        assert_eq!(
            (verdict.class, verdict.log_probability(0), verdict.log_probability(1)),
            (0, 0.0, -2000.0)
        );
        assert_eq!(Classification::new(&[0.0]).log_probability(1), -std::f64::consts::LN_2);
    }
}
