//! What a stored run says of itself, and what a later run takes over from it.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oarlock_engine::Snapshot;
use serde::{Deserialize, Serialize};

use super::{Checkpoint, STATE, TABLE, checkpoint};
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
    let digest = path.as_deref().map(checkpoint::digest_of).transpose();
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
