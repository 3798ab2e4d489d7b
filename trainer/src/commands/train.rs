//! `oarlock train`

mod repeats;

use std::path::Path;

use anyhow::Result;
use repeats::{Role, Verdict};

use super::announce::announce;
use crate::cli::TrainArguments;
use crate::console::{Interrupted, ensure_usage, note, print};
use crate::fit::fit;
use crate::inference::Predictor;
use crate::ranks::Ranks;
use crate::run_folder::origin::{self, Parent};
use crate::run_folder::{self, Description, RunOptions, RunWriter};
use crate::summary::{Summary, TableSummary};
use crate::trainer::{Found, Plan, Trainer};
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
    let is_in_place = is_same_folder(options.model.init_from.as_deref(), saving.out.as_deref());
    // In place, what `--resume` finds may be the earlier run, which the new one is to replace.
    let replacing = RunOptions { out: saving.out.clone(), overwrite: true, resume: false, ..*saving };
    let if_new = if is_in_place && saving.resume { &replacing } else { saving };
    out.iter().try_for_each(|folder| run_folder::check_writable(folder, if_new))?;
    let found = run_folder::resume_point(saving)?;
    let plan = Plan::new(options, ranks, Found { checkpoint: found.as_ref(), is_in_place })?;
    let checkpoint = plan.checkpoint;
    let saving = if checkpoint.is_some() { saving } else { if_new };
    let role = Role { speaks: ranks.is_first(), writes: out.is_some() };
    let lineage = match repeats::examine(&plan, options, role)? {
        Verdict::Train(lineage) => lineage.map(|lineage| *lineage),
        Verdict::AlreadyTrained(said) => {
            ensure_usage!(is_in_place, "{said}, and a day's rows count once: use that run as it is");
            return end_retry(&said, arguments, ranks);
        }
    };
    let (earlier_run, settings) =
        (plan.earlier_run.as_ref().map(|run| run.folder.clone()), plan.settings.clone());
    let (mut trainer, train, eval) = plan.compile(options, ranks)?;
    ranks.agree(|| settings::before_training(arguments, &trainer, &train, eval.as_ref()))?;
    let started_from = match checkpoint.filter(|_| is_in_place) {
        // The start may have been replaced by this very run.
        Some(checkpoint) => checkpoint.origin.description.started_from.clone(),
        None => out.map(|_| run_folder::start_digest(&options.model, checkpoint)).transpose()?.flatten(),
    };
    let parent = lineage.as_ref().and_then(|lineage| lineage.parent.clone());
    let (recipe, model) = (trainer.recipe.clone(), trainer.model.clone());
    let description = Description { settings, started_from, recipe, model, lineage };
    let mut run = out.map(|folder| RunWriter::create(folder, saving, description, checkpoint)).transpose()?;
    if let (Some(folder), Some(parent), Some(earlier_run)) = (out, &parent, earlier_run) {
        parent.write_keys(&earlier_run, folder)?;
    }
    if ranks.is_first() {
        announce(&trainer, &train, options);
        match checkpoint {
            Some(checkpoint) if checkpoint.totals.steps > trainer.course.total_steps => note(format_args!(
                "The run is already at step {}, past the {} asked for, so nothing is left to train",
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
    out.iter().for_each(|folder| Parent::remove_other_keys(folder, parent.as_ref()));
    if ranks.is_first() { summary.print(*json).and(traced) } else { traced }
}

fn is_same_folder(one: Option<&Path>, other: Option<&Path>) -> bool {
    let [one, other] = [one, other].map(|folder| folder?.canonicalize().ok());
    one.is_some() && one == other
}

/// `--out` already holds what was asked for, so the job's next command can go ahead.
fn end_retry(said: &str, arguments: &TrainArguments, ranks: &Ranks) -> Result<()> {
    ranks.agree(|| Ok(vec![("the day's data", "already trained".into())]))?;
    let Some(out) = arguments.run.out.as_ref().filter(|_| ranks.is_first()) else { return Ok(()) };
    note(format_args!("Nothing to do: {said}, so {} stays as it is", out.display()));
    if arguments.json { print(origin::stored_summary(out)?) } else { Ok(()) }
}
