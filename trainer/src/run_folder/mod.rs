//! A run's folder.
//!
//! `run.json` marks a finished run, and is the last file to take its name. Until then `run.json.partial`
//! stands in for it: it is locked while the run lives, and afterwards shows that the leftovers are ours.

mod checkpoint;
mod options;
pub mod origin;
mod signals;
mod writer;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use checkpoint::{Checkpoint, FOLDER as CHECKPOINTS};
pub use options::{Interval, RunOptions};
pub use origin::{Description, Origin, start_digest};
use serde::{Deserialize, Serialize};
pub use signals::saving_signals;
pub use writer::RunWriter;

const DESCRIPTION: &str = "run.json";
pub const WEIGHTS: &str = "weights.safetensors";
const METRICS: &str = "metrics.jsonl";
const REPORT: &str = "report.html";
const STATE: &str = "state.bin";
const TABLE: &str = "table.bin";

const FORMAT: &str = "oarlock-run";
const FORMAT_VERSION: u64 = 2;
/// Far above the description of a million columns.
const LARGEST_JSON: u64 = 1 << 28;

/// The part of `run.json` and `checkpoint.json` that every version has.
#[derive(Serialize, Deserialize)]
pub struct Stamp {
    pub format: String,
    pub format_version: u64,
}

impl Stamp {
    fn check(path: &Path, bytes: &[u8], format: &str, version: u64) -> Result<()> {
        let foreign = || format!("{} is damaged, or does not describe an Oarlock run", path.display());
        let stamp: Self = serde_json::from_slice(bytes).with_context(foreign)?;
        ensure!(stamp.format == format, foreign());
        ensure!(
            stamp.format_version <= version,
            "{} has format version {}, but this Oarlock reads up to {version}: install a newer one",
            path.display(),
            stamp.format_version
        );
        Ok(())
    }
}

/// The files of the run in `folder`.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    [DESCRIPTION, METRICS].iter().chain(writer::RESULTS).map(|name| folder.join(name)).collect()
}

fn partial(folder: &Path, name: &str) -> PathBuf {
    folder.join(name).with_added_extension("partial")
}

/// A finished run.
pub fn open(folder: &Path) -> Result<Origin> {
    let path = folder.join(DESCRIPTION);
    if !path.exists() {
        let is_ours = partial(folder, DESCRIPTION).exists();
        ensure!(!is_ours, "{}: the run has not finished; `train --resume` takes it on", folder.display());
        bail!("{}: expected the --out folder of a run, but found no {DESCRIPTION} there", folder.display());
    }
    let description = serde_json::from_slice(&read_description(&path)?);
    Origin::new(folder, description.with_context(|| format!("{} is damaged", path.display()))?, &path)
}

/// The checkpoint that `--resume` goes on from, if there is one.
pub fn resume_point(options: &RunOptions) -> Result<Option<Checkpoint>> {
    options.out.as_deref().filter(|_| options.resume).map_or(Ok(None), checkpoint::newest)
}

fn read_json(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST_JSON).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!((bytes.len() as u64) < LARGEST_JSON, "{} is too large: the limit is 256 MiB", path.display());
    Ok(bytes)
}

/// The bytes of a `run.json` whose format we know.
fn read_description(path: &Path) -> Result<Vec<u8>> {
    let bytes = read_json(path)?;
    Stamp::check(path, &bytes, FORMAT, FORMAT_VERSION).map(|()| bytes)
}

/// Fails if a new run in `folder` would replace something that it may not.
pub fn check_writable(folder: &Path, options: &RunOptions) -> Result<()> {
    let shown = folder.display();
    ensure!(folder.is_dir() || !folder.exists(), "--out {shown} is a file: expected a folder");
    let (description, checkpoints) = (folder.join(DESCRIPTION), checkpoint::list(folder)?);
    let has_checkpoints = !checkpoints.is_empty();
    let is_unfinished = partial(folder, DESCRIPTION).exists();
    if description.exists() {
        read_description(&description).context("choose another --out")?;
        ensure!(
            !options.resume || has_checkpoints || is_unfinished,
            "{shown} holds a finished run whose checkpoints are missing: use --init-from, or --overwrite"
        );
    } else if !is_unfinished
        && !checkpoints.iter().any(|found| checkpoint::is_ours(found))
        && let Some(file) = checkpoints.iter().chain(&files(folder)).find(|file| file.exists())
    {
        bail!(
            "{} is not from an Oarlock run, so --overwrite does not apply: choose another --out",
            file.display()
        );
    }
    ensure!(
        options.overwrite || options.resume || !(description.exists() || has_checkpoints),
        "{shown} already holds a run: pass --resume to go on with it, or --overwrite to replace it"
    );
    Ok(())
}

/// Makes a folder's new names last through a power cut.
fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder)?.sync_all() {
        // Some network file systems cannot.
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => {
            Ok(())
        }
        result => result,
    }
}
