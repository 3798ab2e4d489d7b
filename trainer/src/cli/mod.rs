//! The commands and their arguments. Only this module knows clap.

mod convert;
mod data;
mod examples;
mod places;
mod training;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{ArgAction, ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use oarlock_fit::{Config, DataOptions};

use data::{DataArguments, ReadArguments, WriteArguments};
use places::{PlaceArguments, ServeArguments};
use training::{SelectionArguments, StorageArguments, TrainingArguments};

/// Data-parallel training from the command line.
#[derive(Parser)]
#[command(name = "oarlock", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// The command of these words. It exits after printing the help, or a usage error.
    pub fn read(words: &[OsString]) -> Self {
        let mut command = examples::add(Self::command());
        let matches = command.try_get_matches_from_mut([&"oarlock".into()].into_iter().chain(words));
        let matches = matches.unwrap_or_else(|error| error.exit());
        let cli = refuse_repeats(&matches).and_then(|()| Self::from_arg_matches(&matches));
        cli.unwrap_or_else(|error| error.format(&mut command).exit())
    }

    /// The command that `launch` is to run. It exits as [`read`](Self::read) does.
    pub fn launched(words: &[OsString]) -> Command {
        Self::parse_from([&"oarlock".into()].into_iter().chain(words)).command
    }
}

/// A script that completes commands and options in a shell.
pub fn completions(shell: Shell) -> String {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "oarlock", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// A later option overrides an earlier one. But whoever repeats one of these expects both to count, so all
/// their values are kept for [`refuse_repeats`] to see.
const SINGLE_OPTIONS: [(&str, &str); 3] = [
    ("label", "a model has one label"),
    ("data", "put the files in one folder, and name that"),
    ("eval_data", "put the files in one folder, and name that"),
];

fn keep_repeats(option: clap::Arg) -> clap::Arg {
    let is_single = SINGLE_OPTIONS.iter().any(|(id, _)| option.get_id() == id);
    if is_single { option.action(ArgAction::Append) } else { option }
}

fn refuse_repeats(matches: &ArgMatches) -> Result<(), clap::Error> {
    match matches.subcommand() {
        Some(("train" | "graph", options)) => {
            let is_repeated = |id: &str| options.get_raw(id).is_some_and(|values| values.len() > 1);
            SINGLE_OPTIONS.iter().find(|(id, _)| is_repeated(id)).map_or(Ok(()), |(id, advice)| {
                let message = format!("--{} cannot be given more than once: {advice}", id.replace('_', "-"));
                Err(clap::Error::raw(ErrorKind::ArgumentConflict, message))
            })
        }
        Some(("launch", options)) => {
            let words =
                ["oarlock".as_ref()].into_iter().chain(options.get_raw("command").into_iter().flatten());
            // `launch` reports the command's other faults.
            Cli::command().try_get_matches_from(words).map_or(Ok(()), |matches| refuse_repeats(&matches))
        }
        _ => Ok(()),
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Train a model; with no options, on the built-in digits
    #[command(args_override_self = true, allow_negative_numbers = true)]
    #[command(mut_args(keep_repeats))]
    Train(TrainArguments),
    /// Score a finished run's model on labelled data
    Eval(EvalArguments),
    /// Write a finished run's predictions as CSV or Parquet
    Predict(PredictArguments),
    /// Write a finished run's dense part and sparse table for serving elsewhere
    Export(ExportArguments),
    /// Write the multi-device graph of a training step
    #[command(args_override_self = true, allow_negative_numbers = true)]
    #[command(mut_arg("out", graph_file), mut_args(keep_repeats))]
    Graph(TrainArguments),
    /// Train with several processes on this host; if one fails, all end
    Launch(LaunchArguments),
    /// Run one parameter server, which ranks name with --servers
    Serve(ServeArguments),
    /// List devices and libraries, verify every kernel and collective, and print bandwidths
    Check(PlaceArguments),
    /// Print a script that completes commands and options in a shell
    Completions {
        /// The shell to write it for
        shell: Shell,
    },
}

#[derive(Args)]
pub struct TrainArguments {
    /// Print the summary as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    data: DataArguments,
    #[command(flatten)]
    training: TrainingArguments,
}

impl TrainArguments {
    pub fn config(&self) -> Config {
        self.training.clone().into()
    }

    pub fn data(&self) -> DataOptions {
        self.data.clone().into()
    }
}

#[derive(Args)]
pub struct LaunchArguments {
    /// Number of processes that train
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub ranks: u16,
    /// Number of parameter servers to start for them
    #[arg(long, value_name = "S", default_value_t = 0, value_parser = clap::value_parser!(u16).range(..=256))]
    pub servers: u16,
    /// Go on while at least this many ranks live, and start the lost ones again
    #[arg(long, value_name = "M", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub min_ranks: Option<u16>,
    /// After a process fails, start all again from the newest checkpoint, at most this often; needs --out
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub max_restarts: u32,
    /// Let every rank use every core, instead of giving each its own share
    #[arg(long)]
    pub no_pin: bool,
    /// `train` and its options
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

/// `graph` takes all of `train`'s options, so that a command can be drawn as it stands.
fn graph_file(out: clap::Arg) -> clap::Arg {
    let help = "File to write: .dot, .txt (the text form) or .svg (needs Graphviz)";
    out.required(true).value_name("FILE").help(help).help_heading(None)
}

#[derive(Args)]
pub struct EvalArguments {
    /// Print the summary as JSON
    #[arg(long)]
    pub json: bool,
    /// Also score how the rows are ranked within each value of this column: GAUC and NDCG
    #[arg(long, value_name = "COL")]
    pub group: Option<String>,
    #[command(flatten)]
    pub inference: InferenceArguments,
}

#[derive(Args)]
pub struct PredictArguments {
    /// CSV or .parquet file to write, or - for standard output: the prediction, then the class probabilities
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    #[command(flatten)]
    pub written: WriteArguments,
    #[command(flatten)]
    pub inference: InferenceArguments,
}

/// What `eval` and `predict` share.
#[derive(Args)]
pub struct InferenceArguments {
    /// The --out folder of a finished run
    pub run: PathBuf,
    /// A CSV or Parquet file, a folder of them, or a folder of IDX files (its test split)
    #[arg(long, value_name = "PATH")]
    pub data: PathBuf,
    #[command(flatten)]
    pub read: ReadArguments,
    #[command(flatten)]
    pub places: PlaceArguments,
    #[command(flatten)]
    pub storage: StorageArguments,
}

#[derive(Args)]
pub struct ExportArguments {
    /// The --out folder of a finished run
    pub run: PathBuf,
    /// Folder to write
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    #[command(flatten)]
    pub options: SelectionArguments,
}
