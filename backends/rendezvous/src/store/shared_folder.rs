//! The store of an elastic job in a shared folder, which belongs to no rank.
//!
//! Each attempt at a job has a numbered subfolder, in which every process keeps a file of its own locked. A process
//! that finds the newest attempt dead or ended starts the next, and the last to leave one removes it. No process
//! waits for another's lock, since that one may be frozen.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use subtle::ConstantTimeEq;

use super::folder::{FolderStore, TOKEN};
use super::{ENDED, Refused, Store};

const ATTEMPT_PREFIX: &str = "oarlock-elastic-";
/// Marks a folder that a job has made, and may remove.
const MADE: &str = "oarlock-made";
/// The folder, within an attempt, for the locked files. No key has a dot.
const LOCKS: &str = "processes.locks";

pub(crate) struct SharedFolder {
    keys: FolderStore,
    folder: PathBuf,
    attempt: PathBuf,
    lock: File,
}

impl SharedFolder {
    /// Joins the attempt that is under way, or starts one. It may be tried again, unless it is [`Refused`].
    pub fn enter(folder: &Path, token: &str) -> Result<Self> {
        let enter = || {
            if !folder.exists() {
                let made = fs::create_dir_all(folder).and_then(|()| File::create(folder.join(MADE)));
                made.map_err(|error| Refused::Other(error.to_string()))?;
            }
            let (path, earlier) =
                (|number: u64| folder.join(format!("{ATTEMPT_PREFIX}{number}")), attempts(folder)?);
            let (number, lock) = match earlier.last() {
                Some(&last) if is_alive(&path(last))? && !path(last).join(ENDED).exists() => {
                    ensure!(
                        bool::from(fs::read(path(last).join(TOKEN))?.ct_eq(token.as_bytes())),
                        Refused::Token
                    );
                    (last, lock_in(&path(last))?)
                }
                last => {
                    let next = last.map_or(0, |last| last.saturating_add(1));
                    let lock = start_attempt(folder, &path(next), token)?;
                    earlier.iter().for_each(|&number| _ = remove_if_deserted(&path(number)));
                    (next, lock)
                }
            };
            ensure!(attempts(folder)?.last() == Some(&number), "another process has started a later attempt");
            Ok(Self {
                keys: FolderStore::within(path(number)),
                folder: folder.to_owned(),
                attempt: path(number),
                lock,
            })
        };
        enter().with_context(|| format!("the rendezvous folder {}", folder.display()))
    }
}

impl Store for SharedFolder {
    fn create(&self, key: &str, value: &[u8], limit: Duration) -> Result<bool> {
        self.keys.create(key, value, limit)
    }

    fn get(&self, key: &str, limit: Duration) -> Result<Option<Vec<u8>>> {
        self.keys.get(key, limit)
    }

    fn overwrite(&self, key: &str, value: &[u8], limit: Duration) -> Result<()> {
        self.keys.overwrite(key, value, limit)
    }

    fn leave(&self) {
        // What stays is removed by the next job.
        let _ = self.lock.unlock().and_then(|()| remove_if_deserted(&self.attempt));
        let is_unused = attempts(&self.folder).is_ok_and(|all| all.is_empty());
        if is_unused && fs::remove_file(self.folder.join(MADE)).is_ok() {
            let _ = fs::remove_dir(&self.folder);
        }
    }

    fn folder(&self) -> Option<&Path> {
        Some(&self.attempt)
    }
}

/// Their numbers, in order.
fn attempts(folder: &Path) -> io::Result<Vec<u64>> {
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(ATTEMPT_PREFIX)?.parse().ok();
    let mut all = Vec::from_iter(fs::read_dir(folder)?.flatten().filter_map(number));
    all.sort_unstable();
    Ok(all)
}

/// The attempt takes its name when it is whole and alive. That fails if another process was quicker.
fn start_attempt(folder: &Path, name: &Path, token: &str) -> Result<File> {
    let attempt =
        tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir_in(folder)?;
    fs::write(attempt.path().join(TOKEN), token)?;
    fs::create_dir(attempt.path().join(LOCKS))?;
    let lock = lock_in(attempt.path())?;
    fs::rename(attempt.path(), name)?;
    let _ = attempt.keep();
    Ok(lock)
}

fn lock_in(attempt: &Path) -> Result<File> {
    let (file, _) = tempfile::NamedTempFile::new_in(attempt.join(LOCKS))?.keep()?;
    match file.try_lock() {
        Err(TryLockError::Error(_)) => Err(Refused::Other("its file system has no locks".into()).into()),
        locked => Ok(locked.map(|()| file)?),
    }
}

fn is_alive(attempt: &Path) -> io::Result<bool> {
    let is_locked =
        |entry: fs::DirEntry| File::open(entry.path()).is_ok_and(|file| file.try_lock_shared().is_err());
    match fs::read_dir(attempt.join(LOCKS)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        entries => Ok(entries?.flatten().any(is_locked)),
    }
}

fn remove_if_deserted(attempt: &Path) -> io::Result<()> {
    if is_alive(attempt)? { Ok(()) } else { fs::remove_dir_all(attempt) }
}
