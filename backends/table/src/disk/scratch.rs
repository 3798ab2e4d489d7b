//! Private folders for what a process needs only while it runs.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Locked while the folder is in use. It names the host, since a shared disk's locks may not reach others.
const OWNER: &str = "oarlock-owner";

/// A folder that only its user can enter. It goes when it is dropped or, after a kill, when the next
/// one is made beside it.
pub struct ScratchFolder {
    path: PathBuf,
    owner: Option<File>,
}

impl ScratchFolder {
    /// Makes one in `parent`, with a name that starts with `prefix`.
    pub fn new(parent: &Path, prefix: &str) -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(prefix).permissions(private).tempdir_in(parent)?;
        let (mut owner, host) = (File::create_new(folder.path().join(OWNER))?, host());
        // Without a lock the file stays empty, and nobody takes the folder for abandoned.
        if owner.lock().is_ok() {
            owner.write_all(host.as_bytes())?;
        }
        let user = owner.metadata()?.uid();
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(|name| name.starts_with(prefix))
                && entry.metadata().is_ok_and(|about| about.is_dir() && about.uid() == user)
                && is_abandoned(&entry.path(), &host).unwrap_or(false)
            {
                // Another process may be removing it too.
                let _ = empty(&entry.path()).and_then(|()| fs::remove_dir_all(entry.path()));
            }
        }
        Ok(Self { path: folder.keep(), owner: Some(owner) })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        let _ = empty(&self.path);
        // NFS cannot remove a folder that holds an open file.
        drop(self.owner.take());
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// A line for the host's name, which outlasts a reboot, and one for the boot, which containers share.
fn host() -> String {
    let read = |name| fs::read_to_string(Path::new("/proc/sys/kernel").join(name)).unwrap_or_default();
    read("hostname") + &read("random/boot_id")
}

fn is_abandoned(folder: &Path, host: &str) -> io::Result<bool> {
    let (mut owner, mut its_host) = (File::open(folder.join(OWNER))?, String::new());
    owner.read_to_string(&mut its_host)?;
    let is_local = its_host.lines().any(|line| host.lines().any(|own| own == line));
    Ok(is_local && owner.try_lock_shared().is_ok())
}

/// Removes all but the owner's file, so that a kill meanwhile leaves a folder that is still known.
fn empty(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())?;
        } else if entry.file_name() != OWNER {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_folders_that_a_killed_process_left_on_this_host_are_removed() {
        let parent = tempfile::tempdir().unwrap();
        let live = ScratchFolder::new(parent.path(), "spill-").unwrap();
        assert_eq!(live.path().metadata().unwrap().mode() & 0o777, 0o700);
        let leave = |name: &str, owner: Option<&str>| {
            let folder = parent.path().join(name);
            fs::create_dir_all(folder.join("rows")).unwrap();
            owner.inspect(|host| fs::write(folder.join(OWNER), host).unwrap());
            folder
        };
        let killed = leave("spill-killed", Some(&host()));
        let others =
            [leave("spill-remote", Some("far\n")), leave("spill-new", Some("")), leave("spill-notes", None)];
        drop(ScratchFolder::new(parent.path(), "spill-").unwrap());
        assert!(!killed.exists() && live.path().exists());
        assert!(others.iter().all(|folder| folder.join("rows").exists()));
        assert_eq!(parent.path().read_dir().unwrap().count(), 4);
    }
}
