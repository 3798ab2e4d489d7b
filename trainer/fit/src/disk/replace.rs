//! Replacing a file in one step, by one that is whole and on disk.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::Result;
use rustix::fs::{AtFlags, CWD, linkat};
use rustix::process::geteuid;
use tempfile::Builder;

use super::access::{Access, first_mode};
use super::durable::sync_folder;

/// Between these, a partial file's name has random letters.
const NAME: [&str; 2] = [".oarlock-", ".partial"];
const DESCRIPTORS: &str = "/proc/self/fd";

/// `path` is absolute, and not a link.
pub(super) fn replace(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let (folder, access) = (path.parent().unwrap_or(path), Access::of(path));
    remove_leftovers(folder);
    let (mut options, mut names) = (File::options(), Builder::new());
    options.write(true).mode(first_mode(access.as_ref()));
    names.prefix(NAME[0]).suffix(NAME[1]);
    let (mut file, name) = match create_nameless(folder, options.clone()) {
        Some(file) => (file, None),
        None => {
            let (file, name) =
                names.make_in(folder, |name| options.create_new(true).open(name))?.into_parts();
            (file, Some(name))
        }
    };
    // The lock shows that the file is in use. Where there are no locks, nothing counts as a leftover.
    let _ = file.lock();
    access.iter().try_for_each(|access| access.give_to(&file))?;
    fill(&mut file)?;
    file.sync_all()?;
    let link = |name: &Path| {
        let nameless = format!("{DESCRIPTORS}/{}", file.as_raw_fd());
        Ok(linkat(CWD, nameless, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    };
    let name = match name {
        Some(name) => name,
        None => names.make_in(folder, link)?.into_temp_path(),
    };
    name.persist(path).map_err(io::Error::from)?;
    Ok(sync_folder(folder)?)
}

/// A file that a kill leaves nothing of, where the file system has such files.
#[cfg(target_os = "linux")]
fn create_nameless(folder: &Path, mut options: fs::OpenOptions) -> Option<File> {
    options.custom_flags(rustix::fs::OFlags::TMPFILE.bits() as i32);
    options.open(folder).ok().filter(|_| Path::new(DESCRIPTORS).exists())
}

#[cfg(not(target_os = "linux"))]
fn create_nameless(_: &Path, _: fs::OpenOptions) -> Option<File> {
    None
}

/// Removes this user's partial files whose writers were killed. One that stays does no harm.
fn remove_leftovers(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_partial = |name: &str| name.starts_with(NAME[0]) && name.ends_with(NAME[1]);
        // An empty one may be so new that its writer has yet to lock it.
        let is_own =
            |about: fs::Metadata| about.is_file() && about.uid() == geteuid().as_raw() && about.len() > 0;
        if entry.file_name().to_str().is_some_and(is_partial)
            && entry.metadata().is_ok_and(is_own)
            && File::open(entry.path()).is_ok_and(|file| file.try_lock_shared().is_ok())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
