//! What a run says before it starts.

use oarlock_data::Source;
use oarlock_messages::{counted, listed, note};

use super::trainer::Trainer;
use crate::config::Config;
use crate::summary::Totals;

/// Says how the data was understood, so that a wrong guess is seen.
pub fn announce(trainer: &Trainer, data: &Source, config: &Config, was_to_resume: bool) {
    let Trainer { model, runtime, course, resumed, .. } = trainer;
    let features = match model.tabular() {
        Some(_) => counted(model.schema.read_columns().len(), "column"),
        None => counted(model.schema.width(), "feature"),
    };
    let mut rows = counted(data.rows(), "row");
    if let Some(best) = trainer.best.as_ref().filter(|_| config.validation.is_some()) {
        rows += &format!(" and {} held out", best.holdout.parts[0].rows.rows());
    }
    let sparse = if model.tabular().is_some() { "Categories" } else { "Sparse slots" };
    let mut tensors = model.schema.tensor_names();
    tensors.extend(model.schema.filled_inputs().iter().map(|filled| filled.input.name.as_str()));
    let features = if tensors.is_empty() { features } else { format!("inputs {}", listed(tensors)) };
    let label = model.schema.label_name().map(|name| format!(", label column {}", listed([name])));
    note(format_args!("Read {}: {rows}, {features}{}", data.name(), label.unwrap_or_default()));
    for (title, names) in [(sparse, model.schema.slot_names()), ("Classes", model.schema.class_names())] {
        if !names.is_empty() {
            note(format_args!("{title}: {}", listed(names)));
        }
    }
    if !config.no_shuffle && course.window_rows < course.rows {
        let how = match course.mixes_windows {
            true => "Mixing the rows through a temporary file, and holding",
            false => "Shuffling, as this run began, only within runs of",
        };
        note(format_args!("{how} {} at a time (--shuffle-rows)", counted(course.window_rows, "row")));
    }
    if config.schedule.follows_epochs() && config.epochs.is_none() && config.steps.is_some() {
        note(format_args!(
            "The cosine ends after step {}, with the default --epochs, whatever --steps is; --decay-steps moves it",
            course.planned_steps
        ));
    }
    let ranks = Some(runtime.world().size()).filter(|&size| size > 1);
    note(format_args!(
        "Training {} ({}) on {}{}",
        model.architecture,
        counted(
            model.parameter_count(),
            if model.table().is_some() { "dense parameter" } else { "parameter" }
        ),
        counted(runtime.places(), "place"),
        ranks.map(|size| format!(" in each of {size} ranks")).unwrap_or_default()
    ));
    if let servers @ 1.. = config.servers.servers.len() {
        note(format_args!(
            "Using {} in {} mode",
            counted(servers, "parameter server"),
            config.servers.mode()
        ));
    }
    match resumed {
        Some(Totals { steps, .. }) if *steps > course.total_steps => note(format_args!(
            "The run is already at step {steps}, past the {} asked for, so nothing is left to train",
            course.total_steps
        )),
        Some(Totals { steps, .. }) => note(format_args!("Resuming after step {steps}")),
        None if was_to_resume => note("The run has no checkpoint yet, so it starts afresh"),
        None => {}
    }
}
