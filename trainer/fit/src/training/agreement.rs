//! What ranks compare before and after the training, so that none trains another model without a word.

use anyhow::Result;
use oarlock_data::Source;
use xxhash_rust::xxh3::Xxh3;

use super::facts;
use super::trainer::Trainer;
use crate::config::{Config, PlaceOptions};
use crate::ranks::Facts;
use crate::settings::NOT_GIVEN;

const RESUMED_STEP: &str = "the step to resume from (--out must be on shared storage)";
const STARTING_WEIGHTS: &str = "the digest of the starting weights";
/// The facts that do not matter to a rank which gets its state from another.
pub const OF_THE_START: [&str; 2] = [RESUMED_STEP, STARTING_WEIGHTS];

/// The places that a rank has settled on, which must be alike before any collective runs.
pub fn places(places: &PlaceOptions) -> Facts {
    let kind = if places.cuda().is_some() { "GPUs" } else { "CPUs" };
    vec![("--places", format!("{} on {kind}", places.count()))]
}

/// The settings, and what else must be alike for ranks to keep in step.
pub fn before_training(config: &Config, trainer: &Trainer, train: &Source) -> Result<Facts> {
    let (table, Trainer { model, recipe, course, eval, .. }) = (&config.table, trainer);
    let more = [
        ("--batch", Some(recipe.batch.to_string())),
        ("--epochs", config.epochs.map(|epochs| epochs.to_string())),
        ("--steps", config.steps.map(|steps| steps.to_string())),
        ("--on-non-finite", Some(config.on_non_finite.to_string())),
        ("--strategy", Some(config.strategy.to_string())),
        ("--no-fuse", Some(config.no_fuse.to_string())),
        ("--bucket-bytes", config.bucket_bytes.map(|bytes| bytes.to_string())),
        ("--geo-steps", config.servers.geo_steps.map(|steps| steps.to_string())),
        ("--pass-rows", table.pass_rows.map(|rows| rows.to_string())),
        ("--table-memory", table.storage.table_memory.map(|bytes| bytes.to_string())),
        (
            "--shrink",
            table.shrink.then(|| format!("score {:?}, days {:?}", table.shrink_score, table.shrink_days)),
        ),
        ("--checkpoint-every", config.run.checkpoint_every.map(|interval| format!("{interval:?}"))),
        (RESUMED_STEP, trainer.resumed.as_ref().map(|totals| totals.steps.to_string())),
        ("the evaluation data", eval.as_ref().map(facts::describe)),
        (STARTING_WEIGHTS, Some(weights_digest(trainer)?)),
    ];
    let all = facts::named(config, model, recipe, course, train).into_iter().chain(more);
    Ok(all.map(|(name, value)| (name, value.unwrap_or_else(|| NOT_GIVEN.to_owned()))).collect())
}

pub fn after_training(trainer: &Trainer) -> Result<Facts> {
    Ok(vec![("the digest of the trained weights", weights_digest(trainer)?)])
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
