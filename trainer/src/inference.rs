//! Running a model forward over a data set.

use anyhow::{Result, ensure};
use oarlock_engine::handles::GatherOpHandle;
use oarlock_engine::{Executable, Feed, Graph, Place, Runtime, SelectedRows, Tensor};

use crate::cli::InferenceOptions;
use crate::data::Dataset;
use crate::metrics::{Scorer, Scores};
use crate::model::{FEATURES, LOGITS, Model};
use crate::ranks::own_share;
use crate::{run_folder, weights};

const BATCH_ROWS: usize = 1024;
const SHARE: &str = "logits@SHARE";
const JOINED: &str = "logits@JOINED";

/// A finished run's model, and a runtime that holds its weights.
pub fn restore(options: &InferenceOptions) -> Result<(Model, Runtime)> {
    let (model, weights_file) = run_folder::open(&options.run)?;
    // Nothing is random here, so any seed will do.
    let mut runtime = options.places.runtime(0)?;
    weights::load(&weights_file, &model, &mut runtime)?;
    Ok((model, runtime))
}

/// Calls `visit` with each row's logits, in order. The runtime must hold the model's parameters.
/// Ranks compute a share of the rows each, and all see every row.
pub fn for_each_row(
    model: &Model,
    runtime: &mut Runtime,
    features: Vec<f32>,
    source: &str,
    mut visit: impl FnMut(&[f32]) -> Result<()>,
) -> Result<()> {
    let mut program = runtime.program();
    model.add_logits(&mut program)?;
    let forward = runtime.compile(&program)?;
    let rows = features.len() / model.schema.width();
    let features = Tensor::new([rows, model.schema.width()], features)?;
    let outputs = model.outputs();
    let world = runtime.world();
    let join = (world.size() > 1).then(|| load_join(runtime)).transpose()?;
    let batch = BATCH_ROWS * world.size();
    for start in (0..rows).step_by(batch) {
        let feed =
            Feed::new().with(FEATURES, &features).range(own_share(start..rows.min(start + batch), world));
        let mut logits = runtime.run(&forward, &feed, &[LOGITS])?.tensor(LOGITS)?.clone();
        if let Some(join) = &join {
            logits = join_over_ranks(runtime, join, logits)?;
        }
        for (logits, row) in logits.as_slice::<f32>()?.chunks_exact(outputs).zip(start + 1..) {
            ensure!(
                logits.iter().all(|logit| logit.is_finite()),
                "{source}: the model's output for row {row} is not finite: the row or the weights are too large"
            );
            visit(logits)?;
        }
    }
    Ok(())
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

pub fn score(model: &Model, runtime: &mut Runtime, mut data: Dataset) -> Result<Scores> {
    let features = std::mem::take(&mut data.features);
    let mut scorer = Scorer::new(model, &data);
    for_each_row(model, runtime, features, &data.source, |logits| {
        scorer.add(logits);
        Ok(())
    })?;
    Ok(scorer.finish())
}
