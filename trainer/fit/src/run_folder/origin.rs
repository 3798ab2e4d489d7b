//! A stored run or checkpoint, and what a later run takes over from it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oarlock_engine::Snapshot;
use oarlock_messages::cannot;
use oarlock_table::SaveHeader;
use xxhash_rust::xxh3::xxh3_64;

use super::layout::{BEST_TABLE, STATE, TABLE, WEIGHTS};
use crate::description::Description;
use crate::disk::{digest_of, load};
use crate::lineage::Parent;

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

    /// Only a click model has one.
    pub fn table_file(&self) -> Option<PathBuf> {
        self.description.model.table().map(|_| self.folder.join(TABLE))
    }

    pub fn best_table_file(&self) -> PathBuf {
        self.folder.join(BEST_TABLE)
    }

    pub fn read_state(&self) -> Result<Snapshot> {
        load(&self.state_file(), Snapshot::read)
    }

    /// Names the weights and the table of a finished click model, wherever and whenever it is exported.
    pub fn id(&self) -> Result<String> {
        // A child of format 1 knows its parent only by this digest.
        if self.description.lineage.is_none() && self.state_file().exists() {
            return digest_of(&self.state_file());
        }
        let (path, mut table_checksum) = (self.folder.join(TABLE), [0; 8]);
        File::open(&path)
            .and_then(|file| {
                file.read_exact_at(&mut table_checksum, file.metadata()?.len().saturating_sub(8))
            })
            .with_context(cannot("read", &path))?;
        let weights = digest_of(&self.folder.join(WEIGHTS))?;
        Ok(format!("{:016x}", xxh3_64(&[weights.as_bytes(), &table_checksum].concat())))
    }

    pub fn table_header(&self) -> Result<SaveHeader> {
        load(&self.folder.join(TABLE), SaveHeader::read)
    }

    /// What a run that continues this one records of it.
    pub fn as_parent(&self) -> Result<Parent> {
        let SaveHeader { date, decay, .. } = self.table_header()?;
        let weights = digest_of(&self.folder.join(WEIGHTS))?;
        Ok(Parent { id: self.id()?, ancestors: self.description.ancestors(), weights, date, decay })
    }
}
