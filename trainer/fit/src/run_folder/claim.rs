//! `run.json.partial`, which marks a folder whose run has not finished, and is locked while that run lives.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};

use super::layout::{CLAIM, METRICS};
use crate::disk::{Access, create_file, is_locked_by_another};

/// Makes the folder if need be. It is this process's until the file is closed.
pub fn take(folder: &Path) -> Result<File> {
    fs::create_dir_all(folder)?;
    let path = folder.join(CLAIM);
    let access = Access::of(&folder.join(METRICS)).map(Access::writable);
    let claim = match create_file(&path, access.as_ref()) {
        Err(_) if path.exists() => File::options().append(true).open(&path)?,
        created => created?,
    };
    let is_free = !is_locked_by_another(&claim);
    // A run that was finishing may have removed the file before it let go of the lock.
    let number = claim.metadata()?.ino();
    ensure!(is_free && path.metadata().is_ok_and(|now| now.ino() == number), "another run is writing there");
    Ok(claim)
}
