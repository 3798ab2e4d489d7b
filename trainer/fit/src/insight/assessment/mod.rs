//! A close look at the finished model, on rows that it did not train on.

pub mod amounts;
pub mod classes;
mod importance;
pub mod outcomes;
mod shuffling;

use anyhow::Result;
use oarlock_engine::Runtime;
use oarlock_messages::note;

use crate::course::Course;
use crate::holdout::Holdout;
use crate::metrics::Scores;
use crate::sparse::Store;
pub use importance::Importances;
use outcomes::Outcomes;

/// Where the rows come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Basis {
    /// The evaluation data, which has this digest.
    Evaluation(u64),
    /// The training data, from which they were held out.
    Validation,
}

pub struct Assessment {
    pub basis: Basis,
    pub scores: Scores,
    pub has_weights: bool,
    pub outcomes: Outcomes,
    pub importances: Importances,
}

/// What it takes to assess the weights that are in the runtime.
pub struct Assessor<'a> {
    pub runtime: &'a mut Runtime,
    pub store: Option<&'a Store>,
    pub course: &'a Course,
    pub seed: u64,
    /// The rows that training ran through all of the model, which decide how much work is in proportion.
    pub trained_rows: usize,
}

impl Assessor<'_> {
    /// On the evaluation data if there is any, and else on the held-out rows. All ranks must make this call, and
    /// all get the same result.
    pub fn assess(
        self,
        evaluation: Option<&mut Holdout>,
        held_out: Option<&mut Holdout>,
    ) -> Result<Option<Assessment>> {
        // Held-out rows have the digest of all the training data, which is no test if it is given again.
        let digest = |rows: &Holdout| rows.parts[0].rows.digest();
        let evaluation =
            evaluation.filter(|rows| held_out.as_deref().is_none_or(|it| digest(it) != digest(rows)));
        let evaluation = evaluation.map(|rows| (Basis::Evaluation(digest(rows)), rows));
        let chosen = evaluation.or(held_out.map(|rows| (Basis::Validation, rows)));
        chosen.map(|(basis, rows)| self.assess_on(rows, basis)).transpose()
    }

    fn assess_on(mut self, rows: &mut Holdout, basis: Basis) -> Result<Assessment> {
        let mut outcomes = Outcomes::new(&rows.parts[0].model);
        let watch = &mut |logits: &[f32], target, weight| outcomes.add(logits, target, weight);
        let scores = rows.score_watched(self.runtime, self.store, self.course.batch, watch)?;
        outcomes.sort();
        let importances = match importance::measure(&mut self, &mut rows.parts) {
            // An imported model may fail on a mix of values that no real row has, and that must not cost the run.
            // One rank of several cannot go on by itself.
            Err(error) if self.runtime.world().size() == 1 => {
                note(format_args!("warning: the columns' importances cannot be measured: {error:#}"));
                Importances::default()
            }
            result => result?,
        };
        Ok(Assessment { basis, scores, has_weights: rows.parts[0].rows.has_weights(), outcomes, importances })
    }
}
