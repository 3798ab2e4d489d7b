//! The `oarlock` command: data-parallel training, evaluation and prediction.

mod check;
mod cli;
mod commands;
mod console;
mod fit;
mod inference;
mod inputs;
mod insight;
mod memory;
mod metrics;
mod model;
mod output_file;
mod places;
mod progress;
mod ranks;
mod recipe;
mod run_folder;
mod schedule;
mod settings;
mod shuffle;
mod sparse;
mod summary;
mod trainer;
mod unknown_keys;
mod weights;

use std::process::ExitCode;

use cli::{Cli, Command};
use console::{Interrupted, UsageError};
use oarlock_data as data;
use oarlock_onnx as onnx;

fn main() -> ExitCode {
    console::show_notes();
    let result = match Cli::read().command {
        Command::Train(arguments) => commands::train(&arguments),
        Command::Eval(arguments) => commands::eval(&arguments),
        Command::Predict(arguments) => commands::predict(&arguments),
        Command::Export(arguments) => commands::export(&arguments),
        Command::Graph(arguments) => commands::graph(&arguments),
        Command::Check(places) => commands::check(&places),
        Command::Completions { shell } => commands::completions(shell),
        Command::Launch(arguments) => commands::launch(&arguments),
        Command::Serve(arguments) => commands::serve(&arguments),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    console::note(format_args!("error: {error:#}"));
    match error.downcast_ref() {
        Some(Interrupted(signal)) => ExitCode::from(128 + *signal as u8),
        None => ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 }),
    }
}
