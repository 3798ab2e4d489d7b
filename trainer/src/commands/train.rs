//! `oarlock train`

use anyhow::Result;
use oarlock_engine::Runtime;

use crate::cli::TrainArguments;
use crate::console::{counted, listed, note};
use crate::data::Dataset;
use crate::fit::fit;
use crate::model::Model;
use crate::ranks::{Ranks, agreement};
use crate::run_folder::{self, RunWriter};
use crate::summary::Summary;
use crate::trainer::Trainer;
use crate::{inference, weights};

pub fn train(arguments: &TrainArguments) -> Result<()> {
    arguments.training.check()?;
    let ranks = Ranks::join(&arguments.ranks, &arguments.training.places)?;
    train_as_rank(arguments, &ranks).inspect_err(|error| ranks.give_up(error))
}

/// Rank 0 alone writes and prints.
fn train_as_rank(arguments: &TrainArguments, ranks: &Ranks) -> Result<()> {
    let TrainArguments { out, overwrite, json, training: options, .. } = arguments;
    let out = out.as_ref().filter(|_| ranks.is_first());
    if let Some(folder) = out {
        run_folder::check_writable(folder, *overwrite)?;
    }
    let (mut trainer, train, eval) = Trainer::prepare(options, ranks)?;
    ranks.agree(|| agreement::before_training(options, &trainer, &train, eval.as_ref()))?;
    let mut run = out.map(|folder| RunWriter::create(folder, *overwrite)).transpose()?;
    if ranks.is_first() {
        announce(&trainer.model, &train, &trainer.runtime);
    }

    let totals = fit(&mut trainer, train, options, run.as_mut())?;
    ranks.agree(|| agreement::after_training(&trainer))?;
    let Trainer { model, runtime, .. } = &mut trainer;
    let eval = eval.map(|data| inference::score(model, runtime, data)).transpose()?;
    let summary = Summary { training: Some(totals), eval };
    if let Some(run) = run {
        run.finish(model, &weights::serialize(model, runtime)?, &summary)?;
    }
    if ranks.is_first() { summary.print(*json) } else { Ok(()) }
}

/// Says how the data was understood, so that a wrong guess is seen.
fn announce(model: &Model, data: &Dataset, runtime: &Runtime) {
    let (rows, features) = (counted(data.rows, "row"), counted(model.schema.width(), "feature"));
    let label = model.schema.label_name().map(|name| format!(", label column {}", listed([name])));
    note(format_args!("Read {}: {rows}, {features}{}", data.source, label.unwrap_or_default()));
    let classes = model.schema.class_names();
    if !classes.is_empty() {
        note(format_args!("Classes: {}", listed(classes)));
    }
    let ranks = Some(runtime.world().size()).filter(|&size| size > 1);
    note(format_args!(
        "Training {} ({}) on {}{}",
        String::from(model.layers.clone()),
        counted(model.parameter_count(), "parameter"),
        counted(runtime.places(), "place"),
        ranks.map(|size| format!(" in each of {size} ranks")).unwrap_or_default()
    ));
}
