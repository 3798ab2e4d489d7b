//! The `oarlock` command: options in, messages out. The work is done by `oarlock-fit`.
//!
//! This is a library only so that the Python package can hold the same command and parse the same options. It
//! is no API.

#![doc(hidden)]

mod check;
mod cli;
mod commands;
mod console;
mod launcher;
pub mod options;
mod progress;
mod signals;

use std::ffi::OsString;

use cli::{Cli, Command};
use oarlock_messages::{UsageError, note};
use signals::Interrupted;

/// Takes over the process to run the command of these `words`, and gives its exit code.
///
/// `before` is what the process's own executable needs ahead of a command's words, if it is an interpreter.
pub fn run(before: &[OsString], words: &[OsString]) -> u8 {
    console::show_notes();
    let result = match Cli::read(words).command {
        Command::Train(arguments) => commands::train(&arguments, words),
        Command::Eval(arguments) => commands::eval(&arguments),
        Command::Predict(arguments) => commands::predict(&arguments),
        Command::Export(arguments) => {
            oarlock_fit::export(&arguments.run, &arguments.out, &arguments.options.into())
        }
        Command::Graph(arguments) => commands::graph(&arguments),
        Command::Check(places) => commands::check(places.into()),
        Command::Completions { shell } => console::print(cli::completions(shell).trim_end()),
        Command::Launch(arguments) => commands::launch(&arguments, before),
        Command::Serve(arguments) => commands::serve(arguments.into()),
    };
    let Err(error) = result else { return 0 };
    note(format_args!("error: {error:#}"));
    match error.downcast_ref() {
        Some(Interrupted(signal)) => 128 + *signal as u8,
        None if error.is::<UsageError>() => 2,
        None => 1,
    }
}
