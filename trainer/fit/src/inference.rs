//! Running a model forward over a data set.

use anyhow::{Result, ensure};
use oarlock_data::{Dataset, Source};
use oarlock_engine::handles::GatherOpHandle;
use oarlock_engine::{Executable, Feed, Graph, PassKeys, Place, Runtime, SelectedRows, Tensor};

use crate::groups::GroupScorer;
use crate::metrics::{Scorer, Scores};
use crate::model::{Inputs, LOGITS, Model, TABLE, history_places};
use crate::ranks::own_share;
use crate::sparse::Store;
use crate::unknown_keys::UnknownKeys;

const BATCH_ROWS: usize = 1024;
/// About how much parsed data is in memory at once.
const WINDOW_BYTES: usize = 16 << 20;
const SHARE: &str = "logits@SHARE";
const JOINED: &str = "logits@JOINED";

/// The forward pass. Ranks compute a share of the rows each, and all see every row.
pub struct Predictor<'a> {
    model: &'a Model,
    runtime: &'a mut Runtime,
    store: Option<&'a Store>,
    forward: Executable,
    join: Option<Executable>,
}

impl<'a> Predictor<'a> {
    /// The runtime must hold the model's parameters.
    pub fn new(model: &'a Model, runtime: &'a mut Runtime, store: Option<&'a Store>) -> Result<Self> {
        let mut program = runtime.program();
        model.add_logits(&mut program, false)?;
        let forward = runtime.compile(&program)?;
        let join = (runtime.world().size() > 1).then(|| load_join(runtime)).transpose()?;
        Ok(Self { model, runtime, store, forward, join })
    }

    /// Calls `visit` for each row in order, with its logits, its window and its position there.
    pub fn for_each_row(
        &mut self,
        data: &Source,
        mut visit: impl FnMut(&[f32], &Dataset, usize) -> Result<()>,
    ) -> Result<UnknownKeys> {
        let mut unknown = UnknownKeys::new(&self.model.schema.slot_names());
        let (world, mut keys) = (self.runtime.world(), PassKeys::new());
        let batch = BATCH_ROWS * world.size();
        let row_bytes = data.bytes_per_row() + size_of::<usize>() * history_places(&self.model.schema);
        let window_rows = (WINDOW_BYTES / row_bytes).max(1).next_multiple_of(batch);
        for (first, window) in (1..).step_by(window_rows).zip(data.windows(window_rows)) {
            let mut window = window?;
            keys.clear();
            let inputs = Inputs::for_logits(self.model, &mut window, &mut keys)?;
            if let Some(store) = self.store {
                self.runtime.read_pass(TABLE, store.table(), &keys)?;
                inputs
                    .slots()
                    .into_iter()
                    .try_for_each(|slots| unknown.add(slots, &store.contains(&keys)?))?;
            }
            for start in (0..window.rows).step_by(batch) {
                let logits = self
                    .logits(&inputs.feed().range(own_share(start..window.rows.min(start + batch), world)))?;
                for (logits, row) in logits.as_slice::<f32>()?.chunks_exact(self.model.outputs()).zip(start..)
                {
                    ensure!(
                        logits.iter().all(|logit| logit.is_finite()),
                        "{}: the model's output for row {} is not finite: the row or the weights are too large",
                        data.name(),
                        first + row
                    );
                    visit(logits, &window, row)?;
                }
            }
        }
        Ok(unknown)
    }

    pub fn score(&mut self, data: &Source) -> Result<Scores> {
        let (mut scorer, mut groups) = (Scorer::new(self.model), GroupScorer::new(self.model));
        let unknown_keys = self.for_each_row(data, |logits, window, row| {
            let (target, weight) = (window.targets[row], window.weights.as_ref().map_or(1.0, |it| it[row]));
            scorer.add(logits, target, weight);
            if let Some(&Some(group)) = window.groups.get(row) {
                groups.add(group, logits, target, weight);
            }
            Ok(())
        })?;
        Ok(Scores { gauc: groups.auc(), ndcg: groups.ndcg()?, ..scorer.finish(unknown_keys) })
    }

    fn logits(&mut self, feed: &Feed<'_>) -> Result<Tensor> {
        let own = self.runtime.run(&self.forward, feed, &[LOGITS])?.tensor(LOGITS)?.clone();
        match &self.join {
            Some(join) => join_over_ranks(self.runtime, join, own),
            None => Ok(own),
        }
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
