//! `oarlock train`

use anyhow::Result;

use crate::cli::{TrainArguments, TrainingOptions};
use crate::console::{Interrupted, counted, listed, note};
use crate::data::Source;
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

/// Says how the data was understood, so that a wrong guess is seen.
fn announce(Trainer { model, runtime, course, .. }: &Trainer, data: &Source, options: &TrainingOptions) {
    let (rows, features) = (counted(data.rows(), "row"), counted(model.schema.width(), "feature"));
    let tensors = model.schema.tensor_names();
    let features = if tensors.is_empty() { features } else { format!("inputs {}", listed(tensors)) };
    let label = model.schema.label_name().map(|name| format!(", label column {}", listed([name])));
    note(format_args!("Read {}: {rows}, {features}{}", data.name(), label.unwrap_or_default()));
    for (title, names) in
        [("Sparse slots", model.schema.slot_names()), ("Classes", model.schema.class_names())]
    {
        if !names.is_empty() {
            note(format_args!("{title}: {}", listed(names)));
        }
    }
    if !options.no_shuffle && course.window_rows < course.rows {
        note(format_args!(
            "Shuffling within runs of {} (--shuffle-rows)",
            counted(course.window_rows, "row")
        ));
    }
    if options.schedule.follows_epochs() && options.epochs.is_none() && options.steps.is_some() {
        note(format_args!(
            "The cosine ends after step {}, with the default --epochs, whatever --steps is; --decay-steps moves it",
            course.planned_steps
        ));
    }
    if model.ctr().is_some_and(|ctr| ctr.cvm) {
        note(match course.total_steps > course.steps_per_epoch() {
            true => {
                "warning: from the second epoch on, --cvm leaks each row's own label to the model: use one epoch"
            }
            false => {
                "warning: --cvm leaks the label of any row that is trained on twice, in this run or a later one"
            }
        });
    }
    let ranks = Some(runtime.world().size()).filter(|&size| size > 1);
    note(format_args!(
        "Training {} ({}) on {}{}",
        model.architecture,
        counted(model.parameter_count(), if model.ctr().is_some() { "dense parameter" } else { "parameter" }),
        counted(runtime.places(), "place"),
        ranks.map(|size| format!(" in each of {size} ranks")).unwrap_or_default()
    ));
    if let servers @ 1.. = options.servers.addresses().len() {
        note(format_args!(
            "Using {} in {} mode",
            counted(servers, "parameter server"),
            options.servers.mode()
        ));
    }
}
