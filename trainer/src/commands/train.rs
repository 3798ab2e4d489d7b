//! `oarlock train`

use anyhow::Result;

use super::announce::announce;
use crate::cli::TrainArguments;
use crate::console::{Interrupted, note};
use crate::fit::fit;
use crate::inference::Predictor;
use crate::ranks::Ranks;
use crate::run_folder::{self, Description, RunWriter};
use crate::summary::{Summary, TableSummary};
use crate::trainer::Trainer;
use crate::{settings, weights};

pub fn train(arguments: &TrainArguments) -> Result<()> {
    arguments.training.check()?;
    arguments.trace.check(arguments)?;
    let ranks = Ranks::join(&arguments.ranks, &arguments.training)?;
    train_as_rank(arguments, &ranks).inspect_err(|error| {
        if !error.is::<Interrupted>() {
            ranks.give_up(error);
        }
    })
}

/// Rank 0 alone writes and prints.
fn train_as_rank(arguments: &TrainArguments, ranks: &Ranks) -> Result<()> {
    let TrainArguments { run: saving, json, training: options, .. } = arguments;
    let out = saving.out.as_ref().filter(|_| ranks.is_first());
    out.iter().try_for_each(|folder| run_folder::check_writable(folder, saving))?;
    let checkpoint = run_folder::resume_point(saving)?;
    let (mut trainer, train, eval) = Trainer::prepare(options, ranks, checkpoint.as_ref())?;
    ranks.agree(|| settings::before_training(arguments, &trainer, &train, eval.as_ref()))?;
    let started_from =
        out.map(|_| run_folder::start_digest(&options.model, checkpoint.as_ref())).transpose()?.flatten();
    let describe = || {
        let Trainer { model, recipe, course, .. } = &trainer;
        let settings = settings::of(options, model, recipe, course, &train);
        Description { settings, started_from, recipe: recipe.clone(), model: model.clone() }
    };
    let mut run =
        out.map(|folder| RunWriter::create(folder, saving, describe(), checkpoint.as_ref())).transpose()?;
    if ranks.is_first() {
        announce(&trainer, &train, options);
        match &checkpoint {
            Some(checkpoint) if checkpoint.totals.steps > trainer.course.total_steps => note(format_args!(
                "warning: the run is already at step {}, past the {} asked for, and stays there",
                checkpoint.totals.steps, trainer.course.total_steps
            )),
            Some(checkpoint) => note(format_args!("Resuming after step {}", checkpoint.totals.steps)),
            None if saving.resume => note("The run has no checkpoint yet, so it starts afresh"),
            None => {}
        }
    }

    arguments.trace.start(&mut trainer.runtime);
    let fitted = fit(&mut trainer, (train, eval.as_ref()), arguments, ranks, run.as_mut());
    // A trace that cannot be written fails the command, but only once the run is saved.
    let traced = arguments.trace.finish(&mut trainer.runtime);
    let (totals, scores) = fitted?;
    ranks.agree(|| settings::after_training(&trainer))?;
    let Trainer { model, runtime, store, .. } = &mut trainer;
    store.iter().try_for_each(|store| store.finish(&options.table, ranks.is_first()))?;
    let shrunk = store.as_ref().filter(|_| options.table.shrink);
    let eval = match scores.filter(|_| shrunk.is_none()) {
        None => eval.map(|data| Predictor::new(model, runtime, store.as_ref())?.score(&data)).transpose()?,
        scores => scores,
    };
    let summary = Summary { training: Some(totals), eval, table: TableSummary::of(store.as_ref())? };
    if let Some(run) = run {
        run.finish(&weights::files(model, runtime, model.ctr().is_none())?, shrunk, &summary)?;
    }
    if ranks.is_first() { summary.print(*json).and(traced) } else { traced }
}
