//! What decides a run's result. Ranks must agree on it, and so must a resumed run with its start: a
//! different seed, rate or data file would train a wrong model without a word.

use std::collections::BTreeMap;

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

use crate::cli::{TrainArguments, TrainingOptions, spelling};
use crate::console::ensure_usage;
use crate::data::Source;
use crate::fit::{Course, MIXING_SETTING, WINDOW_SETTING};
use crate::model::Model;
use crate::recipe::Recipe;
use crate::trainer::Trainer;

/// Names, with values of one line.
pub type Facts = Vec<(&'static str, String)>;

/// Checkpoints store these, so names and spellings must stay. An option that is not in use is left
/// out, which lets later versions add more.
pub type Settings = BTreeMap<String, String>;

const NOT_GIVEN: &str = "not given";

fn listed(
    options: &TrainingOptions,
    model: &Model,
    recipe: &Recipe,
    course: &Course,
    data: &Source,
) -> Vec<(&'static str, Option<String>)> {
    fn text(value: impl ToString) -> Option<String> {
        Some(value.to_string())
    }
    let ctr = model.ctr();
    let shuffles_windows = !options.no_shuffle && course.window_rows < course.rows;
    vec![
        ("--model", text(&model.architecture)),
        ("--loss", text(model.loss.to_string())),
        ("--optimizer", text(spelling(&recipe.optimizer))),
        ("--lr", text(recipe.lr)),
        ("the rate schedule", course.schedule.and_then(text)),
        ("--momentum", text(recipe.momentum).filter(|_| recipe.momentum > 0.0)),
        ("--weight-decay", text(recipe.weight_decay).filter(|_| recipe.weight_decay > 0.0)),
        ("--clip-norm", recipe.clip_norm.and_then(text)),
        ("--batch times --merge-steps", text(course.update_rows)),
        ("--seed", text(options.seed)),
        ("--no-shuffle", text("given").filter(|_| options.no_shuffle)),
        (WINDOW_SETTING, text(course.window_rows).filter(|_| shuffles_windows)),
        (MIXING_SETTING, text("over the whole input").filter(|_| course.mixes_windows)),
        ("--dgc", options.dgc.and_then(text)),
        ("--dgc-dense-steps", options.dgc.and(text(options.dgc_dense_steps))),
        ("--dgc-ramp-steps", options.dgc.and(text(options.dgc_ramp_steps))),
        ("--embedding-width", ctr.and_then(|ctr| text(ctr.width))),
        ("--pooling", ctr.and_then(|ctr| text(spelling(&ctr.pooling)))),
        ("--cvm", ctr.filter(|ctr| ctr.cvm).and(text("given"))),
        ("--sparse-lr", ctr.and_then(|ctr| text(ctr.sparse_lr))),
        ("--embedx-threshold", ctr.and_then(|ctr| text(ctr.embedx_threshold))),
        ("--table-decay", ctr.and_then(|ctr| text(ctr.table_decay))),
        ("--table-max-keys", ctr.and_then(|ctr| text(ctr.table_max_keys?))),
        ("--date", options.table.date.and_then(|day| text(format_args!("day {day}")))),
        ("the training data", text(describe(data))),
    ]
}

pub fn of(
    options: &TrainingOptions,
    model: &Model,
    recipe: &Recipe,
    course: &Course,
    data: &Source,
) -> Settings {
    let listed = listed(options, model, recipe, course, data);
    listed.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

pub fn check_resumable(then: &Settings, now: &Settings) -> Result<()> {
    let mut names: Vec<_> =
        then.keys().chain(now.keys()).filter(|&name| then.get(name) != now.get(name)).collect();
    names.sort();
    names.dedup();
    let describe = |name: &String| {
        let [then, now] = [then, now].map(|settings| settings.get(name).map_or(NOT_GIVEN, String::as_str));
        format!("{name} was {then}, and is now {now}")
    };
    ensure_usage!(
        names.is_empty(),
        "--resume goes on as the run began, but {}; to train its model another way, use --init-from",
        names.into_iter().map(describe).collect::<Vec<_>>().join("; ")
    );
    Ok(())
}

/// The settings, and what else must be alike for ranks to keep in step.
pub fn before_training(
    arguments: &TrainArguments,
    trainer: &Trainer,
    train: &Source,
    eval: Option<&Source>,
) -> Result<Facts> {
    let (options, Trainer { model, recipe, course, .. }) = (&arguments.training, trainer);
    let more = [
        ("--batch", Some(recipe.batch.to_string())),
        ("--epochs", options.epochs.map(|epochs| epochs.to_string())),
        ("--steps", options.steps.map(|steps| steps.to_string())),
        ("--on-non-finite", Some(spelling(&options.on_non_finite))),
        ("--strategy", Some(spelling(&options.strategy))),
        ("--no-fuse", Some(options.no_fuse.to_string())),
        ("--bucket-bytes", options.bucket_bytes.map(|bytes| bytes.to_string())),
        ("--geo-steps", options.servers.geo_steps.map(|steps| steps.to_string())),
        ("--pass-rows", options.table.pass_rows.map(|rows| rows.to_string())),
        ("--table-memory", options.table.storage.table_memory.map(|bytes| bytes.to_string())),
        ("--shrink", options.table.describe_shrinking()),
        ("--checkpoint-every", arguments.run.checkpoint_every.map(|interval| format!("{interval:?}"))),
        (
            "the step to resume from (--out must be on shared storage)",
            trainer.resumed.as_ref().map(|totals| totals.steps.to_string()),
        ),
        ("the evaluation data", eval.map(describe)),
        ("the digest of the starting weights", Some(weights_digest(trainer)?)),
    ];
    let all = listed(options, model, recipe, course, train).into_iter().chain(more);
    Ok(all.map(|(name, value)| (name, value.unwrap_or_else(|| NOT_GIVEN.to_owned()))).collect())
}

pub fn after_training(trainer: &Trainer) -> Result<Facts> {
    Ok(vec![("the digest of the trained weights", weights_digest(trainer)?)])
}

fn describe(data: &Source) -> String {
    format!("{} rows with digest {:016x}", data.rows(), data.digest())
}

fn weights_digest(trainer: &Trainer) -> Result<String> {
    let mut digest = Xxh3::new();
    for weight in trainer.model.weights() {
        digest.update(trainer.runtime.parameter(&weight.name)?.as_bytes());
    }
    if let Some(store) = &trainer.store {
        digest.update(&store.keys()?.to_le_bytes());
    }
    Ok(format!("{:016x}", digest.digest()))
}
