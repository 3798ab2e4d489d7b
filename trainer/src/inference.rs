//! Running a model forward over a data set.

use anyhow::{Result, ensure};
use oarlock_engine::{Feed, Runtime, Tensor};

use crate::cli::InferenceOptions;
use crate::data::Dataset;
use crate::metrics::{Scorer, Scores};
use crate::model::{FEATURES, LOGITS, Model};
use crate::{run_folder, weights};

const BATCH_ROWS: usize = 1024;

/// A finished run's model, and a runtime that holds its weights.
pub fn restore(options: &InferenceOptions) -> Result<(Model, Runtime)> {
    let (model, weights_file) = run_folder::open(&options.run)?;
    // Nothing is random here, so any seed will do.
    let mut runtime = options.places.runtime(0)?;
    weights::load(&weights_file, &model, &mut runtime)?;
    Ok((model, runtime))
}

/// Calls `visit` with each row's logits, in order. The runtime must hold the model's parameters.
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
    for start in (0..rows).step_by(BATCH_ROWS) {
        let feed = Feed::new().with(FEATURES, &features).range(start..rows.min(start + BATCH_ROWS));
        let fetched = runtime.run(&forward, &feed, &[LOGITS])?;
        for (logits, row) in fetched.tensor(LOGITS)?.as_slice::<f32>()?.chunks_exact(outputs).zip(start + 1..)
        {
            ensure!(
                logits.iter().all(|logit| logit.is_finite()),
                "{source}: the model's output for row {row} is not finite: the row or the weights are too large"
            );
            visit(logits)?;
        }
    }
    Ok(())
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
