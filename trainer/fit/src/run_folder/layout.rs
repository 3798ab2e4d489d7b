//! The names of a run's files, and the formats of those that describe it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use oarlock_messages::cannot;
use serde::{Deserialize, Serialize};

use crate::disk::read_start;

pub const DESCRIPTION: &str = "run.json";
pub const WEIGHTS: &str = "weights.safetensors";
pub const METRICS: &str = "metrics.jsonl";
pub const REPORT: &str = "report.html";
pub const STATE: &str = "state.bin";
pub const TABLE: &str = "table.bin";
/// Only in a checkpoint of a run that holds rows out.
pub const BEST_TABLE: &str = "best-table.bin";
/// The files that a run may leave when it finishes. Those of an earlier run never stay.
pub const RESULTS: &[&str] = &[WEIGHTS, REPORT, STATE, TABLE, oarlock_onnx::FILE, oarlock_onnx::DATA_FILE];
pub const CLAIM: &str = "run.json.partial";
pub const METRICS_BESIDE: &str = "metrics.jsonl.partial";
/// The folder for all else that only an unfinished run needs.
pub const WORK: &str = ".oarlock-unfinished";
/// The entry of a weights file's metadata that holds the checksum of its tensors.
pub const WEIGHTS_CHECKSUM: &str = "oarlock.xxh3";

pub const FORMAT: &str = "oarlock-run";
pub const FORMAT_VERSION: u64 = 2;
/// Far above the description of a million columns.
const LARGEST_JSON: u64 = 1 << 28;

/// The part of `run.json` and `checkpoint.json` that every version has.
#[derive(Serialize, Deserialize)]
pub struct Stamp {
    pub format: String,
    pub format_version: u64,
}

impl Stamp {
    pub fn new(format: &str, format_version: u64) -> Self {
        Self { format: format.into(), format_version }
    }

    /// Fails unless `bytes` are of this format, in this version or an earlier one.
    pub fn check(path: &Path, bytes: &[u8], format: &str, version: u64) -> Result<()> {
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

pub fn read_json(path: &Path) -> Result<Vec<u8>> {
    let bytes = read_start(path, LARGEST_JSON).with_context(cannot("read", path))?;
    ensure!((bytes.len() as u64) < LARGEST_JSON, "{} is too large: the limit is 256 MiB", path.display());
    Ok(bytes)
}

/// The bytes of a `run.json` whose format we know.
pub fn read_description(path: &Path) -> Result<Vec<u8>> {
    let bytes = read_json(path)?;
    Stamp::check(path, &bytes, FORMAT, FORMAT_VERSION).map(|()| bytes)
}
