//! What a stored run says of itself, and what a later run takes over from it.

mod fingerprint;
mod history;
mod parent;

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use fingerprint::Scan;
pub use history::{Counted, History, LEAK, Repeat, data_of, date_of, reads_clicks};
use oarlock_engine::Snapshot;
pub use parent::Parent;
use serde::{Deserialize, Serialize};

use super::checkpoint::digest_of;
use super::{Checkpoint, STATE, TABLE};
use crate::console::ensure_usage;
use crate::model::{Model, ModelOptions};
use crate::recipe::Recipe;
use crate::settings::Settings;

/// What a finished run and a checkpoint both say of themselves.
#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub settings: Settings,
    pub recipe: Recipe,
    /// A digest of the weights that `--init` or `--init-from` gave the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_from: Option<String>,
    pub model: Model,
    /// Absent for a dense model, and in format 1, which knew a run's past only by `started_from`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Lineage>,
}

/// What a click model's table has been through.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lineage {
    /// The `--init-from` run.
    pub parent: Option<Parent>,
    pub history: History,
    /// Whether the last entry of the history is this run's.
    pub is_own_data_listed: bool,
}

/// A finished run or a checkpoint, to go on from.
pub struct Origin {
    pub folder: PathBuf,
    pub description: Description,
}

impl Origin {
    pub(super) fn new(folder: &Path, description: Description, source: &Path) -> Result<Self> {
        let is_consistent = description.model.is_consistent();
        ensure!(is_consistent, "{} is damaged: its columns, classes and loss disagree", source.display());
        Ok(Self { folder: folder.to_owned(), description })
    }

    pub fn state_file(&self) -> PathBuf {
        self.folder.join(STATE)
    }

    pub fn table_files(&self) -> Vec<PathBuf> {
        self.description.model.ctr().map(|_| self.folder.join(TABLE)).into_iter().collect()
    }

    pub fn read_state(&self) -> Result<Snapshot> {
        let read = File::open(self.state_file())
            .map_err(Into::into)
            .and_then(|file| Snapshot::read(BufReader::new(file)));
        read.with_context(|| format!("cannot load {}", self.state_file().display()))
    }
}

/// The run's [`Description::started_from`]. A resumed run may not name another start, though the file
/// that it did start from may be gone.
pub fn start_digest(options: &ModelOptions, resumed: Option<&Checkpoint>) -> Result<Option<String>> {
    let path = options.init.clone().or_else(|| Some(options.init_from.as_ref()?.join(STATE)));
    let digest = path.as_deref().map(digest_of).transpose();
    let Some(then) = resumed.map(|resumed| &resumed.origin.description.started_from) else { return digest };
    let is_alike = match digest {
        Ok(now) => now.is_none() || now == *then,
        Err(_) => then.is_some(),
    };
    ensure_usage!(
        is_alike,
        "--resume goes on as the run began, but it did not begin from this --init or --init-from"
    );
    Ok(then.clone())
}

/// The summary that the finished run in `folder` gave.
pub fn stored_summary(folder: &Path) -> Result<serde_json::Value> {
    #[derive(Deserialize)]
    struct Finished {
        summary: serde_json::Value,
    }
    let bytes = super::read_description(&folder.join(super::DESCRIPTION))?;
    Ok(serde_json::from_slice::<Finished>(&bytes)?.summary)
}
