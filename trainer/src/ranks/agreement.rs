//! What ranks must have in common. Collectives notice different shapes, but not a different seed,
//! rate or data file, which would train a wrong model without a word.

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

use crate::cli::TrainingOptions;
use crate::data::Dataset;
use crate::trainer::Trainer;

/// Names, with values of one line.
pub type Facts = Vec<(&'static str, String)>;

pub fn before_training(
    options: &TrainingOptions,
    trainer: &Trainer,
    train: &Dataset,
    eval: Option<&Dataset>,
) -> Result<Facts> {
    let given = |value: Option<f64>| value.map_or_else(|| "not given".to_owned(), |value| value.to_string());
    let count = |value: Option<usize>| given(value.map(|value| value as f64));
    Ok(vec![
        ("--model", options.model.clone().into()),
        ("--loss", format!("{:?}", options.loss)),
        ("--optimizer", format!("{:?}", options.optimizer)),
        ("--lr", given(options.lr)),
        ("--momentum", given(options.momentum)),
        ("--weight-decay", given(options.weight_decay)),
        ("--clip-norm", given(options.clip_norm)),
        ("--batch", options.batch.to_string()),
        ("--merge-steps", options.merge_steps.to_string()),
        ("--epochs", count(options.epochs)),
        ("--steps", count(options.steps)),
        ("--seed", options.seed.to_string()),
        ("--no-shuffle", options.no_shuffle.to_string()),
        ("--on-non-finite", format!("{:?}", options.on_non_finite)),
        ("--strategy", format!("{:?}", options.strategy)),
        ("--no-fuse", options.no_fuse.to_string()),
        ("--bucket-bytes", count(options.bucket_bytes)),
        ("--dgc", given(options.dgc)),
        ("--dgc-dense-steps", options.dgc_dense_steps.to_string()),
        ("--dgc-ramp-steps", options.dgc_ramp_steps.to_string()),
        ("the training data, which every rank reads whole,", describe(train)),
        ("the evaluation data", eval.map_or_else(|| "not given".to_owned(), describe)),
        ("the digest of the starting weights", weights_digest(trainer)?),
    ])
}

pub fn after_training(trainer: &Trainer) -> Result<Facts> {
    Ok(vec![("the digest of the trained weights", weights_digest(trainer)?)])
}

fn describe(data: &Dataset) -> String {
    let mut digest = Xxh3::new();
    for values in [&data.features, &data.targets].into_iter().chain(&data.weights) {
        digest.update(bytemuck::cast_slice(values));
    }
    format!("{} rows with digest {:016x}", data.rows, digest.digest())
}

fn weights_digest(trainer: &Trainer) -> Result<String> {
    let mut digest = Xxh3::new();
    for name in trainer.model.linear_layers().into_iter().flat_map(|layer| [layer.weight, layer.bias]) {
        digest.update(trainer.runtime.parameter(&name)?.as_bytes());
    }
    Ok(format!("{:016x}", digest.digest()))
}
