//! Who may read a file, so that what replaces it is no more open.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};

/// Where Linux keeps what `setfacl` sets.
const ACL: &str = "system.posix_acl_access";
const LARGEST_ACL: usize = 1 << 16;

/// The owner, group and permissions of a file or folder.
#[derive(Clone, PartialEq)]
pub struct Access {
    mode: u32,
    owner: u32,
    group: u32,
    acl: Option<Vec<u8>>,
}

impl Access {
    /// `None` if nothing is there.
    pub fn of(path: &Path) -> Option<Self> {
        let about = fs::metadata(path).ok()?;
        let mut buffer = vec![0; LARGEST_ACL];
        let acl = getxattr(path, ACL, &mut buffer[..]).ok().map(|length| buffer[..length].to_vec());
        // A folder's set-group bit decides the group of the files that are made in it.
        let mode = about.mode() & if about.is_dir() { 0o2777 } else { 0o777 };
        Some(Self { mode, owner: about.uid(), group: about.gid(), acl })
    }

    /// That of the file which the fewest may read.
    pub fn strictest<P: AsRef<Path>>(paths: impl IntoIterator<Item = P>) -> Option<Self> {
        let all = paths.into_iter().filter_map(|path| Self::of(path.as_ref()));
        all.min_by_key(|access| (access.mode & 0o004, access.mode & 0o040))
    }

    /// For what its owner must open again to change it.
    pub fn writable(self) -> Self {
        Self { mode: self.mode | 0o200, ..self }
    }

    /// `file` must be private until then, since whoever has opened a file can go on reading it.
    pub(super) fn give_to(&self, file: &File) -> io::Result<()> {
        let has_group = file.metadata()?.gid() == self.group || fchown(file, None, Some(self.group)).is_ok();
        // Only root may give a file away. For anyone else, it becomes their own.
        let _ = fchown(file, Some(self.owner), None);
        // A list that the folder has passed on could admit more readers than the old file had.
        let _ = fremovexattr(file, ACL);
        let has_acl = |acl: &Vec<u8>| fsetxattr(file, ACL, acl, XattrFlags::empty()).is_ok();
        let mode = match has_group && self.acl.as_ref().is_none_or(has_acl) {
            true => self.mode,
            // The group's rights were meant for other people, so it gets no more than everyone does.
            false => self.mode & (!0o070 | (self.mode & 0o007) << 3),
        };
        // File systems without modes refuse, and then the old file had none either.
        let _ = file.set_permissions(Permissions::from_mode(mode));
        Ok(())
    }
}

/// The mode to make a file with, before it is given `access`.
pub(super) fn first_mode(access: Option<&Access>) -> u32 {
    if access.is_some() { 0o600 } else { 0o666 }
}

/// Makes a new file that is never more open than `access`, or than the umask says if there is none.
pub fn create_file(path: &Path, access: Option<&Access>) -> io::Result<File> {
    let file = File::options().write(true).create_new(true).mode(first_mode(access)).open(path)?;
    access.map_or(Ok(()), |access| access.give_to(&file)).map(|()| file)
}

/// Like [`create_file`], for a folder. Its owner may always fill it.
pub fn create_folder(path: &Path, access: Option<&Access>) -> io::Result<()> {
    DirBuilder::new().mode(if access.is_some() { 0o700 } else { 0o777 }).create(path)?;
    let Some(access) = access else { return Ok(()) };
    Access { mode: access.mode | 0o700, ..access.clone() }.give_to(&File::open(path)?)
}
