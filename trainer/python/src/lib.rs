//! The native part of the Python package, `oarlock._native`.
//!
//! It carries options, rows and results across, and decides nothing. Options come as the command line's words.
//! Long calls release the GIL, and the package makes them on a thread of its own, so that the main thread stays
//! free to hear Ctrl-C.

mod data;
mod errors;
mod job;
#[allow(unsafe_code)]
mod memory;
mod model;
mod notes;

use std::ffi::OsString;
use std::io::Write;
use std::panic::catch_unwind;
use std::path::PathBuf;

use oarlock_data::Schema;
use oarlock_fit::TrainedModel;
use pyo3::prelude::*;

use errors::{detached, guarded};

/// What a Rust program exits with after a panic.
const PANIC_CODE: u8 = 101;

/// Runs the `oarlock` command, which takes over the process's signals and streams, and gives its exit code.
#[pyfunction]
fn run_command(py: Python<'_>, before: Vec<OsString>, words: Vec<OsString>) -> u8 {
    let code = py.detach(|| catch_unwind(|| oarlock::run(&before, &words)).unwrap_or(PANIC_CODE));
    // Only a program's own `main` has this done for it.
    let _ = std::io::stdout().flush();
    code
}

/// One of a command's options.
#[pyclass(frozen, get_all, module = "oarlock._native")]
struct Described {
    name: String,
    heading: String,
    help: String,
    takes_value: bool,
    repeats: bool,
    choices: Vec<String>,
}

#[pyfunction]
fn options(command: &str) -> Vec<Described> {
    let convert = |oarlock::options::Described { name, heading, help, takes_value, repeats, choices }| {
        Described { name, heading, help, takes_value, repeats, choices }
    };
    oarlock::options::described(command).into_iter().map(convert).collect()
}

/// Refuses options of `train` that cannot work, without any data.
#[pyfunction]
fn check_options(py: Python<'_>, words: Vec<OsString>) -> PyResult<()> {
    detached(py, || oarlock::options::for_training(&words).and_then(|(config, data)| config.check(&data)))
}

/// The classes of the `model` in a `run.json` or an `export.json`.
#[pyfunction]
fn class_names(model: &str) -> PyResult<Vec<String>> {
    guarded(|| {
        Ok(serde_json::from_str::<Schema>(model)?.class_names().into_iter().map(str::to_owned).collect())
    })
}

#[pyfunction]
fn stored_files(py: Python<'_>, folder: PathBuf) -> PyResult<Vec<PathBuf>> {
    detached(py, || TrainedModel::stored_files(&folder))
}

#[pyfunction]
fn copy_run(py: Python<'_>, source: PathBuf, target: PathBuf, overwrite: bool) -> PyResult<()> {
    detached(py, || TrainedModel::copy_run(&source, &target, overwrite))
}

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::data::{Batches, Rows};
    #[pymodule_export]
    use super::errors::Error;
    #[pymodule_export]
    use super::job::Job;
    #[pymodule_export]
    use super::model::Model;
    #[pymodule_export]
    use super::notes::hear_notes;
    #[pymodule_export]
    use super::{Described, check_options, class_names, copy_run, options, run_command, stored_files};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
