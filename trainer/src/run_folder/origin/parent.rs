//! The run that a click model's run began from, as far as a delta needs it.
//!
//! That run's folder may be gone by the time of the export, so its keys are copied into this one's. The
//! file is named for the parent: a run that replaces another leaves the other's file alone until it finishes.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oarlock_table::SaveHeader;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Origin, digest_of};
use crate::output_file::{self, Access, create_file};
use crate::run_folder::{self, TABLE, WEIGHTS};

const KEYS_PREFIX: &str = "parent-";
const KEYS_SUFFIX: &str = ".keys";
/// The file's start, with the format's version. The keys follow in ascending order, and then their XXH3-64.
const KEYS_MAGIC: [u8; 8] = *b"OARKEYS1";

#[derive(Clone, Serialize, Deserialize)]
pub struct Parent {
    pub id: String,
    /// The ids of the runs before it, oldest first.
    pub ancestors: Vec<String>,
    /// The checksum of its weights, by which an export from before there were ids is known.
    pub weights: String,
    pub date: Option<u32>,
    pub decay: f32,
}

impl Origin {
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
            .with_context(|| format!("cannot read {}", path.display()))?;
        let weights = digest_of(&self.folder.join(WEIGHTS))?;
        Ok(format!("{:016x}", xxh3_64(&[weights.as_bytes(), &table_checksum].concat())))
    }

    pub fn table_header(&self) -> Result<SaveHeader> {
        let path = self.folder.join(TABLE);
        let header = File::open(&path).map_err(Into::into).and_then(SaveHeader::read);
        header.with_context(|| format!("cannot load {}", path.display()))
    }

    /// The ids of the runs that this one descends from, oldest first.
    pub fn ancestors(&self) -> Vec<String> {
        match &self.description.lineage {
            Some(lineage) => {
                lineage.parent.iter().flat_map(|it| it.ancestors.iter().chain([&it.id])).cloned().collect()
            }
            None => self.description.started_from.iter().cloned().collect(),
        }
    }
}

impl Parent {
    pub fn new(run: &Origin) -> Result<Self> {
        let SaveHeader { date, decay, .. } = run.table_header()?;
        let weights = digest_of(&run.folder.join(WEIGHTS))?;
        Ok(Self { id: run.id()?, ancestors: run.ancestors(), weights, date, decay })
    }

    fn keys_file(&self, child: &Path) -> PathBuf {
        child.join(format!("{KEYS_PREFIX}{}{KEYS_SUFFIX}", self.id))
    }

    /// Copies the keys of this parent from its `folder` to the `child`'s.
    pub fn write_keys(&self, folder: &Path, child: &Path) -> Result<()> {
        let (table, path) = (folder.join(TABLE), self.keys_file(child));
        if !path.exists() {
            // The keys are as private as either run, and what replaces this file stays so.
            let access = Access::strictest(run_folder::files(child).iter().chain([&table]));
            create_file(&path, access.map(Access::writable).as_ref())
                .and_then(|mut file| file.write_all(&KEYS_MAGIC))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        output_file::write(&path, |file| {
            let mut checksum = Xxh3::new();
            file.write_all(&KEYS_MAGIC)?;
            SaveHeader::read_keys(File::open(&table)?, |key| {
                checksum.update(&key.to_le_bytes());
                Ok(file.write_all(&key.to_le_bytes())?)
            })?;
            Ok(file.write_all(&checksum.digest().to_le_bytes())?)
        })?;
        Ok(())
    }

    /// The keys in ascending order, or `None` if the `child`'s folder has lost them. Damage is an error
    /// after the last key.
    pub fn read_keys(&self, child: &Path) -> Option<impl Iterator<Item = Result<u64>> + use<>> {
        let path = self.keys_file(child);
        let file = File::open(&path).ok()?;
        let count = (file.metadata().ok()?.len() / 8).checked_sub(2)?;
        let (mut reader, mut checksum, mut word) = (BufReader::new(file), Xxh3::new(), [0; 8]);
        reader.read_exact(&mut word).ok().filter(|()| word == KEYS_MAGIC)?;
        let mut read = move |is_checksum: bool| {
            reader.read_exact(&mut word).with_context(|| format!("cannot read {}", path.display()))?;
            if is_checksum {
                let is_whole = word == checksum.digest().to_le_bytes();
                ensure!(
                    is_whole,
                    "{} is damaged: remove it, and the delta will hold every key",
                    path.display()
                );
                return Ok(None);
            }
            checksum.update(&word);
            Ok(Some(u64::from_le_bytes(word)))
        };
        Some((0..=count).filter_map(move |index| read(index == count).transpose()))
    }

    /// Removes the keys of every parent but `kept` from the folder of a run that has just finished.
    pub fn remove_other_keys(folder: &Path, kept: Option<&Self>) {
        let kept = kept.map(|parent| parent.keys_file(folder));
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (name, path, mut magic) = (entry.file_name(), entry.path(), [0; 8]);
            let is_ours =
                name.to_str().is_some_and(|it| it.starts_with(KEYS_PREFIX) && it.ends_with(KEYS_SUFFIX))
                    && File::open(&path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
                    && magic == KEYS_MAGIC;
            if is_ours && Some(&path) != kept.as_ref() {
                // The run is whole either way, and the next one tries again.
                let _ = fs::remove_file(path);
            }
        }
    }
}
