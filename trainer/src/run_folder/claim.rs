//! `run.json.partial`, which marks a folder whose run has not finished, and is locked while that run lives.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{CLAIM, METRICS};
use crate::output_file::{Access, create_file};

/// Makes the folder if need be. It is this process's until the file is closed.
pub fn take(folder: &Path) -> Result<File> {
    fs::create_dir_all(folder)?;
    let path = folder.join(CLAIM);
    let access = Access::of(&folder.join(METRICS)).map(Access::writable);
    let claim = match create_file(&path, access.as_ref()) {
        Err(_) if path.exists() => File::options().append(true).open(&path)?,
        created => created?,
    };
    // Any other error means a file system without locks, which is no reason to refuse.
    let is_free = !matches!(claim.try_lock(), Err(TryLockError::WouldBlock));
    // A run that was finishing may have removed the file before it let go of the lock.
    let number = claim.metadata()?.ino();
    ensure!(is_free && path.metadata().is_ok_and(|now| now.ino() == number), "another run is writing there");
    Ok(claim)
}
