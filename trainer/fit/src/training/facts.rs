//! Listing what decides a run's result: for its checkpoints to store, and for its ranks to compare.

use oarlock_data::Source;

use crate::config::Config;
use crate::config::PrecisionChoice;
use crate::course::Course;
use crate::model::Model;
use crate::recipe::Recipe;
use crate::settings::{
    DATA_SETTING, DATE_SETTING, HOLDOUT_SETTING, MIXING_SETTING, Settings, WINDOW_SETTING,
};

/// Every setting by its name. One that is not in use has no value.
pub fn named(
    config: &Config,
    model: &Model,
    recipe: &Recipe,
    course: &Course,
    data: &Source,
) -> Vec<(&'static str, Option<String>)> {
    fn text(value: impl ToString) -> Option<String> {
        Some(value.to_string())
    }
    let table = model.table();
    let shuffles_windows = !config.no_shuffle && course.window_rows < course.rows;
    let held_out = match (config.validation, model.tabular()) {
        (None, Some((tabular, _))) => text(format_args!("{} folds", tabular.members)),
        (share, _) => share.filter(|&share| share > 0.0).and_then(text),
    };
    vec![
        ("--model", text(&model.architecture)),
        ("--loss", text(model.loss)),
        ("--negative-rate", model.sampling.and_then(|sampling| text(sampling.rate))),
        ("--optimizer", text(recipe.optimizer)),
        ("--lr", text(recipe.lr)),
        ("the rate schedule", course.schedule.and_then(text)),
        ("--momentum", text(recipe.momentum).filter(|_| recipe.momentum > 0.0)),
        ("--weight-decay", text(recipe.weight_decay).filter(|_| recipe.weight_decay > 0.0)),
        (
            "--precision",
            (config.precision != PrecisionChoice::F32).then(|| config.precision.to_string()).and_then(text),
        ),
        ("--clip-norm", recipe.clip_norm.and_then(text)),
        ("--batch times --merge-steps", text(course.update_rows)),
        (HOLDOUT_SETTING, held_out),
        ("--patience", config.patience.and_then(text)),
        ("--seed", text(config.seed)),
        ("--no-shuffle", text("given").filter(|_| config.no_shuffle)),
        (WINDOW_SETTING, text(course.window_rows).filter(|_| shuffles_windows)),
        (MIXING_SETTING, text("over the whole input").filter(|_| course.mixes_windows)),
        ("--dgc", config.dgc.and_then(text)),
        ("--dgc-dense-steps", config.dgc.and(text(config.dgc_dense_steps))),
        ("--dgc-ramp-steps", config.dgc.and(text(config.dgc_ramp_steps))),
        ("--embedding-width", table.and_then(|table| text(table.width))),
        ("--pooling", table.and_then(|table| text(table.pooling))),
        ("--cvm", table.filter(|table| table.cvm).and(text("given"))),
        ("--sparse-lr", table.and_then(|table| text(table.sparse_lr))),
        ("--embedx-threshold", table.and_then(|table| text(table.embedx_threshold))),
        ("--table-decay", table.and_then(|table| text(table.table_decay))),
        ("--table-max-keys", table.and_then(|table| text(table.table_max_keys?))),
        (DATE_SETTING, config.table.day().and_then(|day| text(format_args!("day {day}")))),
        (DATA_SETTING, text(describe(data))),
    ]
}

pub fn settings(config: &Config, model: &Model, recipe: &Recipe, course: &Course, data: &Source) -> Settings {
    let listed = named(config, model, recipe, course, data);
    listed.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

pub fn describe(data: &Source) -> String {
    format!("{} rows with digest {:016x}", data.rows(), data.digest())
}
