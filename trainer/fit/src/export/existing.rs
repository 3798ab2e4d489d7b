//! What is in an export's folder already, and whether it may be replaced.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use oarlock_messages::ensure_usage;
use serde::Deserialize;

use super::layout::{FORMAT, FORMAT_VERSION, MANIFEST, REMOVED, ROWS};
use crate::run_folder::{Origin, Stamp, WEIGHTS};

/// The part of `export.json` that decides this.
#[derive(Deserialize)]
pub struct Existing {
    #[serde(flatten)]
    stamp: Stamp,
    kind: String,
    /// Absent in format 1.
    id: Option<String>,
    /// Absent in format 1, which had the same three always.
    files: Option<Vec<String>>,
}

impl Existing {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(MANIFEST);
        let found = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        let found = found.filter(|found| found.stamp.format == FORMAT);
        let is_known = found.as_ref().is_none_or(|found| found.stamp.format_version <= FORMAT_VERSION);
        ensure!(
            is_known,
            "{} is from a newer Oarlock: install that, or choose another folder",
            path.display()
        );
        Ok(found)
    }

    /// Its files' names. Whatever the manifest says, only names that an export can have are given.
    pub fn files(&self) -> Vec<&'static str> {
        let is_listed = |name: &&str| self.files.iter().flatten().any(|listed| listed == name);
        let optional = [REMOVED, oarlock_onnx::DATA_FILE].into_iter().filter(is_listed);
        [MANIFEST, ROWS, WEIGHTS, oarlock_onnx::FILE].into_iter().chain(optional).collect()
    }

    /// A delta is of no use alone, so it replaces no base but one of its own run, and no delta that it needs.
    pub fn check_replaceable_by_delta(&self, folder: &Path, run: &Origin, id: &str) -> Result<()> {
        let is_needed = match &self.id {
            Some(found) => {
                run.description.ancestors().contains(found) || (self.kind != "delta" && found != id)
            }
            None => fs::read(folder.join(WEIGHTS)).ok() != fs::read(run.folder.join(WEIGHTS)).ok(),
        };
        ensure_usage!(
            !is_needed,
            "{} holds an earlier {}, and a delta never replaces what it may be laid over: choose another --out",
            folder.display(),
            if self.kind == "delta" { "delta" } else { "base" }
        );
        Ok(())
    }
}
