//! The `oarlock` command: options in, messages out. The work is done by `oarlock-fit`.

mod check;
mod cli;
mod commands;
mod console;
mod launcher;
mod progress;
mod signals;

use std::process::ExitCode;

use cli::{Cli, Command};
use oarlock_messages::{UsageError, note};
use signals::Interrupted;

fn main() -> ExitCode {
    console::show_notes();
    let result = match Cli::read().command {
        Command::Train(arguments) => commands::train(&arguments),
        Command::Eval(arguments) => commands::eval(&arguments),
        Command::Predict(arguments) => commands::predict(&arguments),
        Command::Export(arguments) => {
            oarlock_fit::export(&arguments.run, &arguments.out, &arguments.options.into())
        }
        Command::Graph(arguments) => commands::graph(&arguments),
        Command::Check(places) => commands::check(places.into()),
        Command::Completions { shell } => console::print(cli::completions(shell).trim_end()),
        Command::Launch(arguments) => commands::launch(&arguments),
        Command::Serve(arguments) => commands::serve(arguments.into()),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    note(format_args!("error: {error:#}"));
    match error.downcast_ref() {
        Some(Interrupted(signal)) => ExitCode::from(128 + *signal as u8),
        None => ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 }),
    }
}
