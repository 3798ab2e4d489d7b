//! Replacing several files of a folder at one instant.
//!
//! The folder itself cannot be exchanged: it may be a mount point or someone's working folder, and it may
//! hold other files. So each name first becomes a link to its own old contents, by way of one link that all
//! share. Turning that one to the new files is the swap. Then the new files take the names' places. A
//! reader, or a kill, at any point finds all of the old files or all of the new.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::disk::{Access, is_locked_by_another, sync_folder, unless_missing, write_through};

/// Holds `OLD`, `NEW`, and `CURRENT`, the link to one of them.
const STAGE: &str = ".oarlock-swap";
const OLD: &str = "old";
const NEW: &str = "new";
const CURRENT: &str = "current";
/// Where there are no links: `NEW` takes this name once it is whole, and must then be moved in.
const MOVING: &str = "moving";

pub struct Swap {
    folder: PathBuf,
    /// The folder, open and locked.
    _lock: File,
    /// The new files, in the order in which they were added.
    names: Vec<&'static str>,
}

impl Swap {
    /// Makes the folder if need be, locks it, and clears up after a swap that was killed.
    pub fn open(folder: &Path) -> Result<Self> {
        // A link may name a folder that is yet to be made.
        let target = fs::read_link(folder).map(|target| folder.with_file_name("").join(target));
        fs::create_dir_all(target.as_deref().unwrap_or(folder))?;
        let lock = File::open(folder)?;
        ensure!(!is_locked_by_another(&lock), "another export is writing there");
        let swap = Self { folder: folder.to_owned(), _lock: lock, names: Vec::new() };
        swap.settle()?;
        Ok(swap)
    }

    fn stage(&self, name: &str) -> PathBuf {
        self.folder.join(STAGE).join(name)
    }

    /// Writes a new file through to the disk. It gets the mode and owner of the present file `like`, if any.
    pub fn add(
        &mut self,
        name: &'static str,
        like: &str,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let write = || {
            fs::create_dir_all(self.stage(NEW))?;
            write_through(&self.stage(NEW).join(name), Access::of(&self.folder.join(like)).as_ref(), fill)
        };
        write().with_context(|| format!("cannot write {}", self.folder.join(name).display()))?;
        self.names.push(name);
        Ok(())
    }

    /// Puts the new files in the place of the `old` ones. The last that was added is the one that marks a
    /// whole set.
    pub fn commit(self, old: &[&str]) -> Result<()> {
        let mut names = self.names.clone();
        names.extend(old.iter().filter(|name| !self.names.contains(name)));
        sync_folder(&self.stage(NEW))?;
        match self.link_old_files(&names) {
            Ok(()) => self.swap_by_links(&names)?,
            Err(error) if lacks_links(&error) => self.swap_by_renames(&names)?,
            Err(error) => return Err(error.into()),
        }
        Ok(self.settle()?)
    }

    /// Changes nothing outside the stage.
    fn link_old_files(&self, names: &[&str]) -> io::Result<()> {
        fs::create_dir(self.stage(OLD))?;
        symlink(OLD, self.stage(CURRENT))?;
        for name in names {
            let file = self.folder.join(name).canonicalize();
            unless_missing(file.and_then(|file| fs::hard_link(file, self.stage(OLD).join(name))))?;
        }
        sync_folder(&self.stage(OLD)).and_then(|()| sync_folder(&self.stage("")))
    }

    fn swap_by_links(&self, names: &[&str]) -> io::Result<()> {
        let link = |target: &Path, path: PathBuf| {
            symlink(target, self.stage("link")).and_then(|()| fs::rename(self.stage("link"), path))
        };
        names.iter().try_for_each(|name| link(&shared_link(name.as_ref()), self.folder.join(name)))?;
        sync_folder(&self.folder)?;
        link(NEW.as_ref(), self.stage(CURRENT))?;
        sync_folder(&self.stage(""))
    }

    /// The marking file goes first and comes last, so that a mixture never passes for a whole set.
    fn swap_by_renames(&self, names: &[&str]) -> io::Result<()> {
        fs::rename(self.stage(NEW), self.stage(MOVING))?;
        let stale = &names[self.names.len()..];
        for name in self.names.last().into_iter().chain(stale) {
            unless_missing(fs::remove_file(self.folder.join(name)))?;
        }
        self.names
            .iter()
            .try_for_each(|name| fs::rename(self.stage(MOVING).join(name), self.folder.join(name)))
    }

    /// Makes plain files of whichever set is current, and removes the stage.
    fn settle(&self) -> io::Result<()> {
        if !self.stage("").exists() {
            return Ok(());
        }
        for entry in fs::read_dir(self.stage(MOVING)).into_iter().flatten() {
            let entry = entry?;
            fs::rename(entry.path(), self.folder.join(entry.file_name()))?;
        }
        for entry in fs::read_dir(&self.folder)?.collect::<io::Result<Vec<_>>>()? {
            let (path, shared) = (entry.path(), shared_link(entry.file_name().as_ref()));
            if fs::read_link(&path).is_ok_and(|target| target == shared) {
                match fs::rename(self.folder.join(shared), &path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => fs::remove_file(path)?,
                    result => result?,
                }
            }
        }
        sync_folder(&self.folder)?;
        fs::remove_dir_all(self.stage(""))
    }
}

impl Drop for Swap {
    fn drop(&mut self) {
        // The first error is the one to report, and the next swap tries again.
        let _ = self.settle();
    }
}

/// What the file of this name links to during a swap.
fn shared_link(name: &Path) -> PathBuf {
    Path::new(STAGE).join(CURRENT).join(name)
}

/// FAT and many mounted buckets have none, and Linux allows no hard link to another user's file.
fn lacks_links(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::PermissionDenied | ErrorKind::CrossesDevices)
}
