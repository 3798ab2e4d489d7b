//! The result of training or of an evaluation. Runs store it, and `--json` prints it.

use serde::{Deserialize, Serialize};

use crate::metrics::Scores;

/// What came of a run, or of an evaluation.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// How much was trained. An evaluation has none.
    #[serde(flatten)]
    pub training: Option<Totals>,
    /// The final model's scores, if there was evaluation data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eval: Option<Scores>,
    /// Its scores on the rows that were held out of the training data. In the tabular model's own folds, each
    /// row is scored by the one network that did not train on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation: Option<Scores>,
    /// A click model's table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<TableSummary>,
    /// How much each column that the model reads matters to it, in the training data's order. Only a run with a
    /// folder has them, and only if it has evaluation data or holds rows out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub importances: Vec<Importance>,
}

/// A column's permutation importance.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Importance {
    /// The column's name in the training data.
    pub column: String,
    /// How much the loss rises when each row gets that column's value from another row. By chance, it can be
    /// below 0 for a column that does not matter.
    pub value: f64,
}

/// How much has been trained since the run's start, over all the processes that have resumed it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// The updates, skipped ones included.
    pub steps: usize,
    /// The rows of the updates that were applied.
    pub rows: usize,
    /// Those rows over the seconds.
    pub samples_per_second: f64,
    /// The time that the updates took.
    pub seconds: f64,
    /// The updates that were skipped for a gradient that was not finite.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped_non_finite: usize,
    /// The updates that were skipped because every row had the weight 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped_weightless: usize,
    /// Which weights are the best so far, if rows are held out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<Kept>,
}

impl Totals {
    /// Whether the weights to keep are not the last ones.
    pub(crate) fn has_earlier_best(&self) -> bool {
        self.kept.is_some_and(|kept| kept.step != self.steps)
    }
}

/// The weights that had the lowest loss on the held-out rows. With its own folds, the tabular model keeps the last
/// that came close to it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Kept {
    /// The number of updates that made them.
    pub step: usize,
    /// The epoch of the last of those, from 1. It is 0 for the starting weights.
    pub epoch: usize,
    /// The lowest loss.
    pub loss: f64,
    /// The evaluations since that loss, which found none better.
    pub evaluations_since: usize,
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The size of a click model's table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TableSummary {
    /// The keys that it holds.
    pub keys: u64,
}
