//! The store as files in a shared folder.
//!
//! Rank 0 makes a private subfolder for each attempt, and holds a lock in it for as long as it lives.
//! The others join only an attempt whose lock is held, so what a killed job left behind misleads
//! nobody.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use subtle::ConstantTimeEq;
use tempfile::{NamedTempFile, TempDir};

use super::{Refused, Store, is_valid_key};

/// Names the newest attempt.
const POINTER: &str = "oarlock-current";
const ATTEMPT_PREFIX: &str = "oarlock-attempt-";
// No key has a dot.
const LOCK: &str = "rank0.lock";
pub(super) const TOKEN: &str = "job.token";

pub(crate) struct FolderStore {
    attempt: PathBuf,
    /// Rank 0's lock, and its duty to remove the attempt.
    owned: Option<(File, TempDir)>,
    /// Whether this store made the folder around the attempt too.
    made_folder: bool,
}

impl FolderStore {
    /// Starts an attempt, as rank 0.
    pub fn host(folder: &Path, token: &str) -> Result<Self> {
        let start = || {
            let made_folder = !folder.exists();
            fs::create_dir_all(folder)?;
            if let Some(earlier) = newest_attempt(folder)? {
                ensure!(!is_alive(&earlier)?, "it is in use by a running job, or another process is rank 0");
                // If it stays, it only takes up space.
                let _ = fs::remove_dir_all(earlier);
            }
            let private = fs::Permissions::from_mode(0o700);
            let attempt =
                tempfile::Builder::new().prefix(ATTEMPT_PREFIX).permissions(private).tempdir_in(folder)?;
            let lock = File::create(attempt.path().join(LOCK))?;
            lock.lock().context("its file system has no locks")?;
            fs::write(attempt.path().join(TOKEN), token)?;
            let name = attempt.path().file_name().unwrap_or_default();
            staged(folder, name.as_encoded_bytes())?.persist(folder.join(POINTER))?;
            Ok(Self { attempt: attempt.path().to_owned(), owned: Some((lock, attempt)), made_folder })
        };
        start().with_context(|| format!("rank 0 cannot use the rendezvous folder {}", folder.display()))
    }

    /// Opens the attempt of a living rank 0.
    pub fn open(folder: &Path, token: &str) -> Result<Self> {
        let open = || {
            let attempt = newest_attempt(folder)?.context("no job is there")?;
            ensure!(is_alive(&attempt)?, "the job that was there has ended");
            if !bool::from(fs::read(attempt.join(TOKEN))?.ct_eq(token.as_bytes())) {
                return Err(Refused::Token.into());
            }
            Ok(Self::within(attempt))
        };
        open().with_context(|| format!("the rendezvous folder {}", folder.display()))
    }

    /// The keys in a folder that somebody else looks after.
    pub fn within(attempt: PathBuf) -> Self {
        Self { attempt, owned: None, made_folder: false }
    }

    fn describe(&self) -> String {
        format!("the job's store in {}", self.attempt.display())
    }
}

impl Drop for FolderStore {
    fn drop(&mut self) {
        if let (Some(owned), Some(folder)) = (self.owned.take(), self.attempt.parent()) {
            let _ = fs::remove_file(folder.join(POINTER));
            drop(owned);
            if self.made_folder {
                let _ = fs::remove_dir(folder);
            }
        }
    }
}

impl Store for FolderStore {
    fn create(&self, key: &str, value: &[u8], _: Duration) -> Result<bool> {
        let created = staged(&self.attempt, value)
            .and_then(|file| file.persist_noclobber(self.attempt.join(key)).map_err(|failed| failed.error));
        match created {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            created => created.map(|_| true).with_context(|| self.describe()),
        }
    }

    fn get(&self, key: &str, _: Duration) -> Result<Option<Vec<u8>>> {
        let value = if_present(fs::read(self.attempt.join(key))).with_context(|| self.describe())?;
        ensure!(value.is_some() || refresh(&self.attempt), "{} is gone", self.describe());
        Ok(value)
    }

    fn overwrite(&self, key: &str, value: &[u8], _: Duration) -> Result<()> {
        // In place, since NFS shows a file's new contents sooner than a new file under an old name.
        let file = File::options().write(true).create(true).truncate(false).open(self.attempt.join(key));
        file.and_then(|mut file| file.write_all(value)).with_context(|| self.describe())
    }

    fn folder(&self) -> Option<&Path> {
        Some(&self.attempt)
    }
}

/// A complete file that has yet to take its name, so that nobody reads half of it.
fn staged(folder: &Path, contents: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.as_file().sync_data()?;
    Ok(file)
}

/// Says whether a folder is there. Opening it also makes NFS forget which files were missing in it.
fn refresh(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok()
}

fn newest_attempt(folder: &Path) -> io::Result<Option<PathBuf>> {
    refresh(folder);
    let name = if_present(fs::read_to_string(folder.join(POINTER)))?;
    Ok(name
        .filter(|name| name.starts_with(ATTEMPT_PREFIX) && is_valid_key(name))
        .map(|name| folder.join(name)))
}

fn is_alive(attempt: &Path) -> io::Result<bool> {
    match if_present(File::open(attempt.join(LOCK)))?.map(|lock| lock.try_lock_shared()) {
        None | Some(Ok(())) => Ok(false),
        Some(Err(TryLockError::WouldBlock)) => Ok(true),
        Some(Err(TryLockError::Error(error))) => Err(error),
    }
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
