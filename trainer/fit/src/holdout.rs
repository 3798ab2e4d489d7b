//! The rows that are held out of training, and their scores.

use anyhow::Result;
use oarlock_data::{Draw, Source};
use oarlock_engine::Runtime;
use oarlock_messages::ensure_usage;

use crate::config::Config;
use crate::inference::{Predictor, Programs, Watch};
use crate::metrics::{Scorer, Scores};
use crate::model::Model;
use crate::model::tabular::size::{FEWEST_ROWS_TO_HOLD_OUT, MOST_HELD_OUT, tolerance};
use crate::sparse::Store;
use crate::unknown_keys::UnknownKeys;

/// Rows, and a model that has not trained on them.
pub struct Part {
    pub model: Model,
    pub rows: Source,
    /// The rows are scored many times, and the program is compiled once.
    programs: Programs,
}

impl Part {
    fn new(model: Model, rows: Source) -> Self {
        Self { model, rows, programs: Programs::default() }
    }

    /// Lends `work` a predictor for the model, and the rows.
    pub fn predict<T>(
        &mut self,
        runtime: &mut Runtime,
        store: Option<&Store>,
        batch: usize,
        work: impl FnOnce(&mut Predictor<'_>, &Source) -> Result<T>,
    ) -> Result<T> {
        let mut predictor = Predictor::new(&self.model, runtime, store, batch)?;
        predictor.programs = std::mem::take(&mut self.programs);
        let result = work(&mut predictor, &self.rows);
        self.programs = predictor.programs;
        result
    }
}

/// The share of `--validation`, a fold for each member of the tabular model, or the evaluation data. There is at
/// least one part.
pub struct Holdout {
    pub parts: Vec<Part>,
    /// Later weights replace the best ones if their loss is higher by less than this share.
    pub tolerance: f64,
}

impl Holdout {
    /// Rows that were never among the training data.
    pub fn of_other_data(model: &Model, rows: Source) -> Self {
        Self { parts: vec![Part::new(model.clone(), rows)], tolerance: 0.0 }
    }

    /// The rows to train on, and any that are held out.
    pub fn take(config: &Config, model: &Model, data: Source) -> Result<(Source, Option<Self>)> {
        let draw = Draw { seed: config.seed, by_class: !model.schema.class_names().is_empty() };
        let part = |member, rows| Part::new(model.for_held_out(member), rows);
        match (config.validation, model.tabular()) {
            (Some(share), _) if share > 0.0 => {
                let (train, held) = data.split(share, draw)?;
                Ok((train, Some(Self { parts: vec![part(None, held)], tolerance: 0.0 })))
            }
            (None, Some(_)) if data.rows() < FEWEST_ROWS_TO_HOLD_OUT => Ok((data, None)),
            (None, Some((tabular, _))) => {
                // Whatever the seed, a run that continues on the same rows keeps each member from its own fold.
                let (train, folds) =
                    data.in_folds(tabular.members, MOST_HELD_OUT, Draw { seed: 0, ..draw })?;
                let tolerance = tolerance(folds.iter().flatten().map(Source::rows).sum());
                let parts = folds
                    .into_iter()
                    .enumerate()
                    .filter_map(|(member, rows)| Some(part(Some(member), rows?)));
                Ok((train, Some(Self { parts: parts.collect(), tolerance })))
            }
            _ => {
                ensure_usage!(
                    config.patience.is_none(),
                    "--patience needs rows to judge by: add --validation 0.1"
                );
                Ok((data, None))
            }
        }
    }

    /// Readies the rows to be scored on another runtime.
    pub fn forget_programs(&mut self) {
        self.parts.iter_mut().for_each(|part| part.programs = Programs::default());
    }

    /// The scores of all the parts' rows together.
    pub fn score(&mut self, runtime: &mut Runtime, store: Option<&Store>, batch: usize) -> Result<Scores> {
        self.score_watched(runtime, store, batch, &mut |_, _, _| ())
    }

    pub fn score_watched(
        &mut self,
        runtime: &mut Runtime,
        store: Option<&Store>,
        batch: usize,
        watch: Watch<'_>,
    ) -> Result<Scores> {
        if let [only] = &mut self.parts[..] {
            return only
                .predict(runtime, store, batch, |predictor, rows| predictor.score_watched(rows, watch));
        }
        let mut scorer = Scorer::new(&self.parts[0].model);
        for part in &mut self.parts {
            part.predict(runtime, store, batch, |predictor, rows| {
                predictor.for_each_row(rows, |logits, window, row| {
                    let (target, weight) =
                        (window.targets[row], window.weights.as_ref().map_or(1.0, |it| it[row]));
                    scorer.add(logits, target, weight);
                    watch(logits, target, weight);
                    Ok(())
                })
            })?;
        }
        Ok(scorer.finish(UnknownKeys::default()))
    }
}
