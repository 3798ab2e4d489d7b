//! Running a model forward over a data set.

use anyhow::{Result, ensure};
use oarlock_data::{Dataset, Loss, Source};
use oarlock_engine::handles::GatherOpHandle;
use oarlock_engine::{Executable, Feed, Graph, Place, Program, Runtime, SelectedRows, Tensor};

use crate::batches::{BySize, for_each_batch};
use crate::groups::GroupScorer;
use crate::metrics::{Ranked, Scorer, Scores, area_under_curve};
use crate::model::{LOGITS, Model};
use crate::own_scores::OwnScorer;
use crate::sparse::Store;
use crate::unknown_keys::UnknownKeys;

const BATCH_ROWS: usize = 1024;
const SHARE: &str = "logits@SHARE";
const JOINED: &str = "logits@JOINED";

/// The forward pass. Ranks compute a share of the rows each, and all see every row.
pub struct Predictor<'a> {
    model: &'a Model,
    runtime: &'a mut Runtime,
    store: Option<&'a Store>,
    /// The rows that are run at once, on all ranks together.
    batch: usize,
    join: Option<Executable>,
    pub forward: BySize,
}

impl<'a> Predictor<'a> {
    /// The runtime must hold the model's parameters. If its rows meet, they do so in batches of `trained_batch`.
    pub fn new(
        model: &'a Model,
        runtime: &'a mut Runtime,
        store: Option<&'a Store>,
        trained_batch: usize,
    ) -> Result<Self> {
        let ranks = runtime.world().size();
        let batch = if model.rows_meet() { trained_batch } else { BATCH_ROWS * ranks };
        let join = (ranks > 1).then(|| load_join(runtime)).transpose()?;
        Ok(Self { model, runtime, store, batch, join, forward: BySize::default() })
    }

    /// Calls `visit` for each row in order, with its logits, its window and its position there.
    pub fn for_each_row(
        &mut self,
        data: &Source,
        mut visit: impl FnMut(&[f32], &Dataset, usize) -> Result<()>,
    ) -> Result<UnknownKeys> {
        let (model, join, forward) = (self.model, &self.join, &mut self.forward);
        // An output that is taken as it stands may mask scores with minus infinity.
        let is_valid = |logit: &f32| logit.is_finite() || (model.loss == Loss::Own && *logit < 0.0);
        let add = |model: &Model, program: &mut Program| model.add_logits(program, false).map(drop);
        forward.get(model, self.runtime, self.batch.min(data.rows()), add)?;
        for_each_batch(model, self.runtime, self.store, data, self.batch, |runtime, batch| {
            let forward = forward.get(model, runtime, batch.rows.len(), add)?;
            let mut logits = runtime.run(forward, &batch.feed, &[LOGITS])?.tensor(LOGITS)?.clone();
            if let Some(join) = join {
                logits = join_over_ranks(runtime, join, logits)?;
            }
            for (logits, row) in logits.as_slice::<f32>()?.chunks_exact(model.outputs()).zip(batch.rows) {
                ensure!(
                    logits.iter().all(is_valid),
                    "{}: the model's output for row {} is not finite: the row or the weights are too large",
                    data.name(),
                    batch.first + row
                );
                visit(logits, batch.window, row)?;
            }
            Ok(())
        })
    }

    pub fn score(&mut self, data: &Source) -> Result<Scores> {
        if self.model.loss == Loss::Own {
            let scorer = OwnScorer { model: self.model, store: self.store, data, batch: self.batch };
            let scores = scorer.score(self.runtime)?;
            let Some(ranker) = self.model.ranker() else { return Ok(scores) };
            return Predictor::new(&ranker, self.runtime, self.store, self.batch)?.score_order(data, scores);
        }
        let (mut scorer, mut groups) = (Scorer::new(self.model), GroupScorer::new(self.model));
        let unknown_keys = self.for_each_row(data, |logits, window, row| {
            let (target, weight) = (window.targets[row], window.weights.as_ref().map_or(1.0, |it| it[row]));
            scorer.add(logits, target, weight);
            if let Some(&Some(group)) = window.groups.get(row) {
                groups.add(group, logits, target, weight);
            }
            Ok(())
        })?;
        Ok(Scores { gauc: groups.auc(), ndcg: groups.ndcg(), ..scorer.finish(unknown_keys) })
    }

    /// Adds the scores that need only the order of the predictions, and not what they mean.
    fn score_order(&mut self, data: &Source, scores: Scores) -> Result<Scores> {
        let (mut ranked, mut groups) = (Vec::new(), GroupScorer::new(self.model));
        let has_clicks = self.model.schema.has_clicks();
        self.for_each_row(data, |values, window, row| {
            let (target, weight) = (window.targets[row], window.weights.as_ref().map_or(1.0, |it| it[row]));
            if has_clicks {
                ranked.push(Ranked {
                    score: values[0].into(),
                    positive: target > 0.0,
                    weight: weight.into(),
                });
            }
            if let Some(&Some(group)) = window.groups.get(row) {
                groups.add(group, values, target, weight);
            }
            Ok(())
        })?;
        Ok(Scores { auc: area_under_curve(ranked), gauc: groups.auc(), ndcg: groups.ndcg(), ..scores })
    }
}

fn load_join(runtime: &Runtime) -> Result<Executable> {
    let mut graph = Graph::new(runtime.places());
    let shares: Vec<_> = Place::all(runtime.places()).map(|place| graph.latest(SHARE, place)).collect();
    let joined = graph.next_version(JOINED, Place(0));
    graph.add_op(GatherOpHandle::new(), &shares, &[joined])?;
    runtime.load(graph)
}

/// Every rank's rows, in rank order. They travel as selected rows, whose number may differ.
fn join_over_ranks(runtime: &mut Runtime, join: &Executable, mut own: Tensor) -> Result<Tensor> {
    let none = Tensor::zeros(own.dtype(), [0, own.shape()[1]])?;
    for place in Place::all(runtime.places()) {
        let rows = std::mem::replace(&mut own, none.clone());
        runtime.local_scope(place)?.set(SHARE, SelectedRows::new(1, vec![0; rows.shape()[0]], rows)?)?;
    }
    runtime.run(join, &Feed::new(), &[])?;
    Ok(runtime.local_scope(Place(0))?.get(JOINED)?.selected_rows()?.values().clone())
}
