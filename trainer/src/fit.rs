//! The training loop.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use oarlock_engine::{Feed, Tensor, Update};
use serde::Serialize;

use crate::cli::TrainingOptions;
use crate::console::{counted, note};
use crate::data::Dataset;
use crate::model::{FEATURES, LABEL, Loss, Model, ROW_WEIGHT};
use crate::progress::Progress;
use crate::ranks::own_share;
use crate::run_folder::RunWriter;
use crate::shuffle::Shuffler;
use crate::trainer::Trainer;

const DEFAULT_EPOCHS: usize = 20;

#[derive(Default, Serialize)]
pub struct Totals {
    /// Updates, skipped ones included.
    pub steps: usize,
    /// Rows of the updates that were applied.
    pub rows: usize,
    pub samples_per_second: f64,
    #[serde(skip_serializing_if = "is_default")]
    skipped_non_finite: usize,
    #[serde(skip_serializing_if = "is_default")]
    skipped_weightless: usize,
}

/// A line of `metrics.jsonl`.
#[derive(Serialize)]
struct StepLine {
    step: usize,
    loss: Option<f64>,
    rows: usize,
    #[serde(skip_serializing_if = "is_default")]
    skipped: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn fit(
    trainer: &mut Trainer,
    data: Dataset,
    options: &TrainingOptions,
    mut run: Option<&mut RunWriter>,
) -> Result<Totals> {
    let Trainer { model, runtime, step } = trainer;
    let (rows, world) = (data.rows, runtime.world());
    let rows_per_update = options.batch.saturating_mul(options.merge_steps as usize);
    let total_steps = total_steps(options, rows.div_ceil(rows_per_update));
    let class_of = |&target: &f32| if model.loss == Loss::Mse { 0 } else { target.round() as usize };
    let shuffler =
        (!options.no_shuffle).then(|| Shuffler::new(options.seed, data.targets.iter().map(class_of)));
    let inputs = input_tensors(model, data)?;
    let mut progress = Progress::new(total_steps, world.rank() > 0)?;
    let mut totals = Totals::default();

    // A batch's outcome comes when the next is submitted, so that a GPU need not wait for this loop.
    let mut count = |outcome: Result<Option<Update>>, (epoch, rows): (usize, usize)| {
        let outcome = outcome.with_context(|| format!("training stopped at step {}", totals.steps + 1))?;
        let Some(update) = outcome else { return Ok(()) };
        totals.steps += 1;
        match (update.applied, update.non_finite) {
            (true, _) => totals.rows += rows,
            (false, true) => totals.skipped_non_finite += 1,
            (false, false) => totals.skipped_weightless += 1,
        }
        let loss = update.applied.then_some(update.loss);
        let reported = progress.advance(totals.steps, epoch, loss);
        let Some(run) = &mut run else { return Ok(()) };
        run.log(&StepLine { step: totals.steps, loss, rows, skipped: !update.applied })?;
        if reported { run.flush() } else { Ok(()) }
    };

    let started = Instant::now();
    let (mut epoch, mut submitted_updates) = (0, 0);
    // The epoch of the last batch submitted, and the rows of its update.
    let mut latest = (0, 0);
    while submitted_updates < total_steps {
        epoch += 1;
        let order = shuffler.as_ref().map(|shuffler| shuffler.order(epoch));
        for start in (0..rows).step_by(options.batch) {
            let end = rows.min(start.saturating_add(options.batch));
            let feed = inputs.iter().fold(Feed::new(), |feed, (name, tensor)| feed.with(name, tensor));
            let own = own_share(start..end, world);
            let feed = match &order {
                Some(order) => feed.select(&order[own]),
                None => feed.range(own),
            };
            count(step.submit(runtime, &feed, end == rows), latest)?;
            latest = (epoch, start % rows_per_update + (end - start));
            submitted_updates += usize::from(end == rows || end.is_multiple_of(rows_per_update));
            if submitted_updates == total_steps {
                break;
            }
        }
    }
    count(step.finish(runtime), latest)?;
    totals.samples_per_second = totals.rows as f64 / started.elapsed().as_secs_f64().max(f64::MIN_POSITIVE);
    drop(progress);
    if world.rank() == 0 {
        report_skipped(&totals);
    }
    ensure!(totals.rows > 0 || totals.steps == 0, "every update was skipped, so nothing was learnt");
    Ok(totals)
}

fn total_steps(options: &TrainingOptions, steps_per_epoch: usize) -> usize {
    match (options.epochs, options.steps) {
        (None, Some(steps)) => steps,
        (epochs, steps) => {
            steps_per_epoch.saturating_mul(epochs.unwrap_or(DEFAULT_EPOCHS)).min(steps.unwrap_or(usize::MAX))
        }
    }
}

fn input_tensors(model: &Model, data: Dataset) -> Result<Vec<(&'static str, Tensor)>> {
    let labels = match model.loss {
        Loss::CrossEntropy => {
            Tensor::new([data.rows], data.targets.iter().map(|&class| class as i64).collect::<Vec<_>>())
        }
        Loss::Bce | Loss::Mse => Tensor::new([data.rows], data.targets),
    };
    let features = Tensor::new([data.rows, model.schema.width()], data.features);
    let mut inputs = vec![(FEATURES, features?), (LABEL, labels?)];
    if let Some(weights) = data.weights {
        inputs.push((ROW_WEIGHT, Tensor::new([data.rows], weights)?));
    }
    Ok(inputs)
}

fn report_skipped(totals: &Totals) {
    let causes = [
        (totals.skipped_non_finite, "with a gradient that was not finite"),
        (totals.skipped_weightless, "in which every row had weight 0"),
    ];
    for (count, cause) in causes.into_iter().filter(|&(count, _)| count > 0) {
        note(format_args!("warning: skipped {} {cause}", counted(count, "update")));
    }
}
