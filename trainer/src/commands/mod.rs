//! What each command adds to the library's work: signals, progress, other processes and the summary.

mod check;
mod launch;
mod train;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use oarlock_fit::TrainedModel;
use oarlock_fit::config::ServeOptions;
use rustix::process::{getppid, kill_process};

use crate::cli::{EvalArguments, InferenceArguments, PredictArguments};
use crate::console::{print, print_summary};
use crate::launcher::{LISTENING, end_with_launcher};
use crate::signals::Signals;
pub use check::check;
pub use launch::launch;
pub use train::{graph, train};

pub fn eval(EvalArguments { json, group, inference }: &EvalArguments) -> Result<()> {
    let (data, read) = (&inference.data, inference.read.clone().into());
    print_summary(&open(inference)?.evaluate_in_groups(data, &read, group.as_deref())?, *json)
}

pub fn predict(PredictArguments { out, written, inference }: &PredictArguments) -> Result<()> {
    let out = if out == Path::new("-") { Path::new("/dev/stdout") } else { out };
    let (read, options) = (inference.read.clone().into(), written.clone().into());
    open(inference)?.write_predictions(&inference.data, &read, out, &options)
}

fn open(arguments: &InferenceArguments) -> Result<TrainedModel> {
    TrainedModel::open(&arguments.run, &arguments.places.clone().into(), &arguments.storage.clone().into())
}

pub fn serve(mut options: ServeOptions) -> Result<()> {
    options.is_launched = end_with_launcher()?.is_some();
    let signals = Signals::default();
    signals.catch()?;
    let server = oarlock_fit::serve(&options)?;
    print(format_args!("{LISTENING}{}", server.address()))?;
    loop {
        match signals.take() {
            None => std::thread::sleep(Duration::from_millis(50)),
            // The launcher stops the ranks, which need the servers for their checkpoint.
            Some(signal) if options.is_launched => {
                kill_process(getppid().context("the launcher has ended")?, signal)?
            }
            Some(_) => return Ok(()),
        }
    }
}
