//! Running a model forward over a data set.

use anyhow::{Result, ensure};
use oarlock_data::{Dataset, Loss, Source};
use oarlock_engine::handles::GatherOpHandle;
use oarlock_engine::{Executable, Feed, Graph, PassKeys, Place, Program, Runtime, SelectedRows, Tensor};

use crate::batches::{BySize, for_each_batch};
use crate::groups::GroupScorer;
use crate::metrics::{Ranked, Scorer, Scores, area_under_curve, row_loss};
use crate::model::{Inputs, LOGITS, Model, ROW_WEIGHT, TABLE};
use crate::own_scores::{OwnScorer, WholeLoss};
use crate::ranks::own_share;
use crate::sparse::Store;
use crate::unknown_keys::UnknownKeys;

const BATCH_ROWS: usize = 1024;
const SHARE: &str = "logits@SHARE";
const JOINED: &str = "logits@JOINED";

/// Is shown the logits, the target and the weight of each row that is scored.
pub type Watch<'a> = &'a mut dyn FnMut(&[f32], f32, f32);

/// What a [`Predictor`] has compiled. The next one for the same model and rows can take it over.
#[derive(Default)]
pub struct Programs {
    logits: BySize,
    own_loss: WholeLoss,
}

/// The forward pass. Ranks compute a share of the rows each, and all see every row.
pub struct Predictor<'a> {
    pub model: &'a Model,
    runtime: &'a mut Runtime,
    store: Option<&'a Store>,
    /// The rows that are run at once, on all ranks together.
    pub batch: usize,
    join: Option<Executable>,
    pub programs: Programs,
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
        Ok(Self { model, runtime, store, batch, join, programs: Programs::default() })
    }

    /// Calls `visit` for each row in order, with its logits, its window and its position there.
    pub fn for_each_row(
        &mut self,
        data: &Source,
        mut visit: impl FnMut(&[f32], &Dataset, usize) -> Result<()>,
    ) -> Result<UnknownKeys> {
        let (model, join, forward) = (self.model, self.join.as_ref(), &mut self.programs.logits);
        // An output that is taken as it stands may mask scores with minus infinity.
        let is_valid = |logit: &f32| logit.is_finite() || (model.loss == Loss::Own && *logit < 0.0);
        forward.get(model, self.runtime, self.batch.min(data.rows()), add_logits)?;
        for_each_batch(model, self.runtime, self.store, data, self.batch, |runtime, batch| {
            let forward = forward.get(model, runtime, batch.rows.len(), add_logits)?;
            let logits = run_forward(runtime, forward, join, &batch.feed)?;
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

    /// The loss of each of up to a [`batch`](Self::batch) of rows, for a model that has none of its own.
    pub fn row_losses(&mut self, mut rows: Dataset) -> Result<Vec<f64>> {
        let forward = self.programs.logits.get(self.model, self.runtime, rows.rows, add_logits)?;
        let inputs = load_batch(self.model, self.runtime, self.store, &mut rows)?;
        let feed = inputs.feed().range(own_share(0..rows.rows, self.runtime.world()));
        let logits = run_forward(self.runtime, forward, self.join.as_ref(), &feed)?;
        let logits = logits.as_slice::<f32>()?.chunks_exact(self.model.outputs());
        Ok(logits
            .zip(rows.targets)
            .map(|(logits, target)| row_loss(self.model.loss, logits, target))
            .collect())
    }

    /// The model's own loss on the rows of all these batches together. Its rows must not meet.
    pub fn own_loss(
        &mut self,
        batches: impl Iterator<Item = Dataset> + Clone,
        has_weights: bool,
    ) -> Result<f64> {
        let (model, store) = (self.model, self.store);
        self.programs.own_loss.evaluate(model, has_weights, self.runtime, |runtime, add| {
            batches.clone().try_for_each(|mut rows| {
                let inputs = load_batch(model, runtime, store, &mut rows)?;
                let weights = rows.weights.map(Tensor::vector);
                let feed = weights.iter().fold(inputs.feed(), |feed, weights| feed.with(ROW_WEIGHT, weights));
                add(runtime, &feed.range(own_share(0..rows.rows, runtime.world())))
            })
        })
    }

    pub fn score(&mut self, data: &Source) -> Result<Scores> {
        self.score_watched(data, &mut |_, _, _| ())
    }

    /// Of a model with its own loss, `watch` sees the predictions only if the rows are clicks or not.
    pub fn score_watched(&mut self, data: &Source, watch: Watch<'_>) -> Result<Scores> {
        if self.model.loss == Loss::Own {
            let scorer = OwnScorer { model: self.model, store: self.store, data, batch: self.batch };
            let scores = scorer.score(self.runtime, &mut self.programs.own_loss)?;
            let Some(ranker) = self.model.ranker() else { return Ok(scores) };
            return Predictor::new(&ranker, self.runtime, self.store, self.batch)?
                .score_order(data, scores, watch);
        }
        let (mut scorer, mut groups) = (Scorer::new(self.model), GroupScorer::new(self.model));
        let unknown_keys = self.for_each_row(data, |logits, window, row| {
            let (target, weight) = (window.targets[row], window.weights.as_ref().map_or(1.0, |it| it[row]));
            scorer.add(logits, target, weight);
            watch(logits, target, weight);
            if let Some(&Some(group)) = window.groups.get(row) {
                groups.add(group, logits, target, weight);
            }
            Ok(())
        })?;
        Ok(Scores { gauc: groups.auc(), ndcg: groups.ndcg(), ..scorer.finish(unknown_keys) })
    }

    /// Adds the scores that need only the order of the predictions, and not what they mean.
    fn score_order(&mut self, data: &Source, scores: Scores, watch: Watch<'_>) -> Result<Scores> {
        let (mut ranked, mut groups) = (Vec::new(), GroupScorer::new(self.model));
        let has_clicks = self.model.schema.has_clicks();
        self.for_each_row(data, |values, window, row| {
            let (target, weight) = (window.targets[row], window.weights.as_ref().map_or(1.0, |it| it[row]));
            if has_clicks {
                watch(values, f32::from(target > 0.0), weight);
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

fn add_logits(model: &Model, program: &mut Program) -> Result<()> {
    model.add_logits(program, false).map(drop)
}

/// Puts the table's rows for these rows' keys into the runtime, and gives what the program is to be fed.
fn load_batch(
    model: &Model,
    runtime: &mut Runtime,
    store: Option<&Store>,
    rows: &mut Dataset,
) -> Result<Inputs> {
    let mut keys = PassKeys::new();
    let inputs = Inputs::for_logits(model, rows, &mut keys)?;
    store.iter().try_for_each(|store| runtime.read_pass(TABLE, store.table(), &keys))?;
    Ok(inputs)
}

/// The logits of all ranks' rows. `feed` has this rank's.
fn run_forward(
    runtime: &mut Runtime,
    forward: &Executable,
    join: Option<&Executable>,
    feed: &Feed<'_>,
) -> Result<Tensor> {
    let own = runtime.run(forward, feed, &[LOGITS])?.tensor(LOGITS)?.clone();
    match join {
        Some(join) => join_over_ranks(runtime, join, own),
        None => Ok(own),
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
