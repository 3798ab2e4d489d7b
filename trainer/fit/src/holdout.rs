//! The rows that are held out of training, and their scores.

use anyhow::Result;
use oarlock_data::{Draw, Source};
use oarlock_engine::Runtime;
use oarlock_messages::ensure_usage;

use crate::batches::BySize;
use crate::config::Config;
use crate::inference::Predictor;
use crate::metrics::{Scorer, Scores};
use crate::model::Model;
use crate::model::tabular::size::{FEWEST_ROWS_TO_HOLD_OUT, MOST_HELD_OUT};
use crate::sparse::Store;
use crate::unknown_keys::UnknownKeys;

/// Rows, and a model that has not trained on them.
pub struct Part {
    pub model: Model,
    pub rows: Source,
    /// The rows are scored many times, and the program is compiled once.
    forward: BySize,
}

/// The share of `--validation`, or a fold for each member of the tabular model. There is at least one part.
pub struct Holdout {
    pub parts: Vec<Part>,
}

impl Holdout {
    /// The rows to train on, and any that are held out.
    pub fn take(config: &Config, model: &Model, data: Source) -> Result<(Source, Option<Self>)> {
        let draw = Draw { seed: config.seed, by_class: !model.schema.class_names().is_empty() };
        let part =
            |member, rows| Part { model: model.for_held_out(member), rows, forward: BySize::default() };
        match (config.validation, model.tabular()) {
            (Some(share), _) if share > 0.0 => {
                let (train, held) = data.split(share, draw)?;
                Ok((train, Some(Self { parts: vec![part(None, held)] })))
            }
            (None, Some(_)) if data.rows() < FEWEST_ROWS_TO_HOLD_OUT => Ok((data, None)),
            (None, Some((tabular, _))) => {
                let (train, folds) = data.in_folds(tabular.members, MOST_HELD_OUT, draw)?;
                let parts = folds
                    .into_iter()
                    .enumerate()
                    .filter_map(|(member, rows)| Some(part(Some(member), rows?)));
                Ok((train, Some(Self { parts: parts.collect() })))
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

    /// The scores of all the parts' rows together.
    pub fn score(&mut self, runtime: &mut Runtime, store: Option<&Store>, batch: usize) -> Result<Scores> {
        if let [Part { model, rows, .. }] = &self.parts[..]
            && model.tabular().is_none()
        {
            return Predictor::new(model, runtime, store, batch)?.score(rows);
        }
        let mut scorer = Scorer::new(&self.parts[0].model);
        for Part { model, rows, forward } in &mut self.parts {
            let mut predictor = Predictor::new(model, runtime, store, batch)?;
            std::mem::swap(&mut predictor.forward, forward);
            predictor.for_each_row(rows, |logits, window, row| {
                scorer.add(logits, window.targets[row], window.weights.as_ref().map_or(1.0, |it| it[row]));
                Ok(())
            })?;
            *forward = predictor.forward;
        }
        Ok(scorer.finish(UnknownKeys::default()))
    }
}
