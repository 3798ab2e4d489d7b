//! The keys of the run that a click model's run began from, which a delta needs.
//!
//! That run's folder may be gone by the time of the export, so its keys are copied into this one's. The
//! file is named for the parent: a run that replaces another leaves the other's file alone until it finishes.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oarlock_messages::cannot;
use oarlock_table::SaveHeader;
use xxhash_rust::xxh3::Xxh3;

use super::layout::TABLE;
use super::reading;
use crate::disk::{Access, create_file, head, output, write_keys};
use crate::lineage::Parent;

const KEYS_PREFIX: &str = "parent-";
const KEYS_SUFFIX: &str = ".keys";
/// The file's start, with the format's version. The keys follow in ascending order, and then their XXH3-64.
const KEYS_MAGIC: [u8; 8] = *b"OARKEYS1";

pub(super) fn keys_file(parent: &Parent, child: &Path) -> PathBuf {
    child.join(format!("{KEYS_PREFIX}{}{KEYS_SUFFIX}", parent.id))
}

/// Copies the keys of the `parent` from its `folder` to the `child`'s.
pub fn write(parent: &Parent, folder: &Path, child: &Path) -> Result<()> {
    let (table, path) = (folder.join(TABLE), keys_file(parent, child));
    if !path.exists() {
        // The keys are as private as either run, and what replaces this file stays so.
        let access = Access::strictest(reading::files(child).iter().chain([&table]));
        create_file(&path, access.map(Access::writable).as_ref())
            .and_then(|mut file| file.write_all(&KEYS_MAGIC))
            .with_context(cannot("write", &path))?;
    }
    output::write(&path, |file| {
        file.write_all(&KEYS_MAGIC)?;
        write_keys(file, |add| SaveHeader::read_keys(File::open(&table)?, add).map(drop)).map(drop)
    })?;
    Ok(())
}

/// The keys in ascending order, or `None` if the `child`'s folder has lost them. Damage is an error
/// after the last key.
pub fn read(parent: &Parent, child: &Path) -> Option<impl Iterator<Item = Result<u64>> + use<>> {
    let path = keys_file(parent, child);
    let file = File::open(&path).ok()?;
    let count = (file.metadata().ok()?.len() / 8).checked_sub(2)?;
    let (mut reader, mut checksum, mut word) = (BufReader::new(file), Xxh3::new(), [0; 8]);
    reader.read_exact(&mut word).ok().filter(|()| word == KEYS_MAGIC)?;
    let mut read = move |is_checksum: bool| {
        reader.read_exact(&mut word).with_context(cannot("read", &path))?;
        if is_checksum {
            let is_whole = word == checksum.digest().to_le_bytes();
            ensure!(is_whole, "{} is damaged: remove it, and the delta will hold every key", path.display());
            return Ok(None);
        }
        checksum.update(&word);
        Ok(Some(u64::from_le_bytes(word)))
    };
    Some((0..=count).filter_map(move |index| read(index == count).transpose()))
}

/// Removes the keys of every parent but `kept` from the folder of a run that has just finished.
pub fn remove_others(folder: &Path, kept: Option<&Parent>) {
    let kept = kept.map(|parent| keys_file(parent, folder));
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (name, path) = (entry.file_name(), entry.path());
        let is_ours =
            name.to_str().is_some_and(|it| it.starts_with(KEYS_PREFIX) && it.ends_with(KEYS_SUFFIX))
                && head(&path, KEYS_MAGIC.len()).is_some_and(|head| head == KEYS_MAGIC);
        if is_ours && Some(&path) != kept.as_ref() {
            // The run is whole either way, and the next one tries again.
            let _ = fs::remove_file(path);
        }
    }
}
