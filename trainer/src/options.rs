//! The commands' options for a caller that has no command line, and must not exit.

use std::ffi::OsString;

use anyhow::{Result, bail};
use clap::{ArgAction, CommandFactory, Parser};
use oarlock_fit::config::{PlaceOptions, StorageOptions};
use oarlock_fit::{Config, DataOptions, ReadOptions};
use oarlock_messages::UsageError;

use crate::cli::{Cli, Command};

/// One option of a command.
pub struct Described {
    /// Without its two dashes.
    pub name: String,
    /// The section of the help that has it.
    pub heading: String,
    /// What the help says of it.
    pub help: String,
    /// Whether it is more than a switch.
    pub takes_value: bool,
    /// Whether it may be given once for each of several values.
    pub repeats: bool,
    /// The values that it takes, if they are few.
    pub choices: Vec<String>,
}

/// The options of `command`, in the order of its help.
pub fn described(command: &str) -> Vec<Described> {
    let all = Cli::command();
    let describe = |option: &clap::Arg| {
        Some(Described {
            name: option.get_long()?.to_owned(),
            heading: option.get_help_heading().unwrap_or_default().to_owned(),
            help: option.get_help().map(ToString::to_string).unwrap_or_default(),
            takes_value: option.get_action().takes_values(),
            repeats: matches!(option.get_action(), ArgAction::Append),
            choices: option.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect(),
        })
    };
    all.find_subcommand(command)
        .into_iter()
        .flat_map(clap::Command::get_arguments)
        .filter_map(describe)
        .collect()
}

fn parse(command: &[&str], options: &[OsString]) -> Result<Command, UsageError> {
    let words = ["oarlock"].iter().chain(command).map(OsString::from).chain(options.iter().cloned());
    Cli::try_parse_from(words).map(|cli| cli.command).map_err(|error| {
        // The later paragraphs are the usage, and where to find help.
        let text = error.to_string();
        let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        UsageError(Vec::from_iter(cause.lines().map(str::trim)).join(" "))
    })
}

/// What `train` makes of these options.
pub fn for_training(options: &[OsString]) -> Result<(Config, DataOptions)> {
    let Command::Train(train) = parse(&["train"], options)? else { bail!("expected the options of train") };
    Ok((train.config(), train.data()))
}

/// The options of `eval`, but for its run and its data.
pub struct Inference {
    /// Where the model runs.
    pub places: PlaceOptions,
    /// Where its table is kept.
    pub storage: StorageOptions,
    /// How files are read.
    pub read: ReadOptions,
    /// The column within whose values rows are ranked.
    pub group: Option<String>,
}

/// What `eval` makes of these options.
pub fn for_inference(options: &[OsString]) -> Result<Inference> {
    let Command::Eval(eval) = parse(&["eval", "RUN", "--data", "PATH"], options)? else {
        bail!("expected the options of eval")
    };
    let (places, storage, read) = (eval.inference.places, eval.inference.storage, eval.inference.read);
    Ok(Inference { places: places.into(), storage: storage.into(), read: read.into(), group: eval.group })
}
