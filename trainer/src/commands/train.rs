//! `oarlock train`

use anyhow::Result;

use crate::cli::TrainArguments;
use crate::console::{counted, listed, note};
use crate::data::Dataset;
use crate::fit::fit;
use crate::model::Model;
use crate::run_folder::{self, RunWriter};
use crate::summary::Summary;
use crate::trainer::Trainer;
use crate::{inference, weights};

pub fn train(arguments: &TrainArguments) -> Result<()> {
    let TrainArguments { out, overwrite, json, training: options } = arguments;
    options.check()?;
    if let Some(folder) = out {
        run_folder::check_writable(folder, *overwrite)?;
    }
    let (mut trainer, train, eval) = Trainer::prepare(options)?;
    let mut run = out.as_ref().map(|folder| RunWriter::create(folder, *overwrite)).transpose()?;
    announce(&trainer.model, &train, options.places.count());

    let totals = fit(&mut trainer, train, options, run.as_mut())?;
    let Trainer { model, runtime, .. } = &mut trainer;
    let eval = eval.map(|data| inference::score(model, runtime, data)).transpose()?;
    let summary = Summary { training: Some(totals), eval };
    if let Some(run) = run {
        run.finish(model, &weights::serialize(model, runtime)?, &summary)?;
    }
    summary.print(*json)
}

/// Says how the data was understood, so that a wrong guess is seen.
fn announce(model: &Model, data: &Dataset, places: usize) {
    let (rows, features) = (counted(data.rows, "row"), counted(model.schema.width(), "feature"));
    let label = model.schema.label_name().map(|name| format!(", label column {}", listed([name])));
    note(format_args!("Read {}: {rows}, {features}{}", data.source, label.unwrap_or_default()));
    let classes = model.schema.class_names();
    if !classes.is_empty() {
        note(format_args!("Classes: {}", listed(classes)));
    }
    note(format_args!(
        "Training {} ({}) on {}",
        String::from(model.layers.clone()),
        counted(model.parameter_count(), "parameter"),
        counted(places, "place")
    ));
}
