//! A run's folder.
//!
//! `run.json` marks a finished run, and is the last file to take its name. Until then `run.json.partial`
//! stands in for it.

mod attempt;
mod checkpoint;
mod claim;
mod log;
mod options;
pub mod origin;
mod ownership;
mod series;
mod signals;
mod swap;
mod writer;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use checkpoint::Checkpoint;
pub use options::{Interval, RunOptions};
pub use origin::{Description, Origin, start_digest};
pub use ownership::{check_unchanged, check_writable};
use serde::{Deserialize, Serialize};
pub use series::Position;
pub use signals::saving_signals;
use swap::Swap;
pub use writer::RunWriter;

use crate::output_file::{Access, create_file};

const DESCRIPTION: &str = "run.json";
pub const WEIGHTS: &str = "weights.safetensors";
const METRICS: &str = "metrics.jsonl";
const REPORT: &str = "report.html";
const STATE: &str = "state.bin";
const TABLE: &str = "table.bin";
/// The files that a run may leave when it finishes. Those of an earlier run never stay.
const RESULTS: &[&str] = &[WEIGHTS, REPORT, STATE, TABLE, crate::onnx::FILE, crate::onnx::DATA_FILE];
const CLAIM: &str = "run.json.partial";
const METRICS_BESIDE: &str = "metrics.jsonl.partial";
/// The folder for all else that only an unfinished run needs.
const WORK: &str = ".oarlock-unfinished";
/// The entry of a weights file's metadata that holds the checksum of its tensors.
pub const WEIGHTS_CHECKSUM: &str = "oarlock.xxh3";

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

/// The files of the run in `folder`, and of its checkpoints.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let own =
        [DESCRIPTION, CLAIM, METRICS, METRICS_BESIDE].iter().chain(RESULTS).map(|name| folder.join(name));
    let checkpoints = series::entries(folder).unwrap_or_default();
    own.chain(checkpoints.iter().flat_map(|it| checkpoint::FILES.map(|file| it.join(file.name)))).collect()
}

/// A finished run. Its files are in [`Origin::folder`], which is not `folder` while they are being replaced.
pub fn open(folder: &Path) -> Result<Origin> {
    let swap = Swap::of(folder);
    let Some(folder) = swap.finished() else {
        let is_ours = folder.join(CLAIM).exists();
        ensure!(!is_ours, "{}: the run has not finished; `train --resume` takes it on", folder.display());
        bail!("{}: expected the --out folder of a run, but found no {DESCRIPTION} there", folder.display());
    };
    let path = folder.join(DESCRIPTION);
    let description = serde_json::from_slice(&read_description(&path)?);
    Origin::new(folder, description.with_context(|| format!("{} is damaged", path.display()))?, &path)
}

/// The checkpoint that `--resume` goes on from, if there is one.
pub fn resume_point(options: &RunOptions) -> Result<Option<Checkpoint>> {
    let Some(folder) = options.out.as_deref().filter(|_| options.resume) else { return Ok(None) };
    let all = series::list(folder)?;
    if attempt::is_pending(folder, &all) { Ok(None) } else { series::newest(&all) }
}

/// Changes whenever a run in `folder` adds a checkpoint.
pub fn newest_checkpoint(folder: &Path) -> Option<Position> {
    Some(series::list(folder).ok()?.last()?.position)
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

/// Up to `count` bytes from the start of a regular file.
fn head(path: &Path, count: usize) -> Option<Vec<u8>> {
    let (file, mut bytes) = (path.is_file().then(|| File::open(path).ok())??, Vec::new());
    file.take(count as u64).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// Makes a new file `to`, through to the disk.
fn copy_file(from: &Path, to: &Path, access: Option<&Access>) -> io::Result<()> {
    let (mut source, mut copy) = (File::open(from)?, create_file(to, access)?);
    io::copy(&mut source, &mut copy)?;
    copy.sync_all()
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
