//! Writing a result file without harming an input or an earlier result.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use oarlock_messages::{cannot, ensure_usage};
use rustix::fs::{AtFlags, CWD, linkat};
use rustix::io::{FdFlags, fcntl_getfd};
use rustix::process::geteuid;
use tempfile::Builder;

use super::access::{Access, first_mode};
use super::durable::sync_folder;

/// Refuses an `option`'s `output` that is one of `inputs`, or that would join the files of an input folder.
pub fn check_apart<'a>(
    option: &str,
    output: &Path,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    // A terminal can be both input and output.
    if output.metadata().is_ok_and(|found| found.file_type().is_char_device()) {
        return Ok(());
    }
    let resolved = resolve(output);
    for input in inputs {
        let real = resolve(input);
        let (output, input) = (output.display(), input.display());
        ensure_usage!(resolved != real, "{option} {output} would overwrite the input {input}");
        // A Parquet data set goes on in folders such as `day=31`.
        let is_partition = |folder: &&Path| {
            *folder != real && folder.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='))
        };
        ensure_usage!(
            resolved.ancestors().skip(1).find(|folder| !is_partition(folder)) != Some(&real),
            "{option} {output} is among the input files in {input}"
        );
    }
    Ok(())
}

/// Whether `path` names a descriptor, a pipe or a device.
pub fn is_stream(path: &Path) -> bool {
    !path.is_dir() && matches!(Target::of(path), Ok(Target::Descriptor(_) | Target::Special))
}

/// How much of an output was written.
#[derive(PartialEq)]
pub enum Written {
    All,
    /// It went to standard output, whose reader left early, as `head` does. That is not a failure.
    AsMuchAsWasRead,
}

/// Has `fill` write `path`. A [stream](is_stream) is added to. A file is replaced only if `fill`
/// succeeds, and keeps its [`Access`].
pub fn write(path: &Path, fill: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>) -> Result<Written> {
    let write_to = |output: &mut (dyn Write + Send)| {
        let mut writer = BufWriter::new(output);
        fill(&mut writer)?;
        Ok(writer.flush()?)
    };
    let write = || {
        let mut stream = match Target::of(path)? {
            Target::File(file) => {
                return replace(&file, |file| write_to(file)).map(|()| Written::All);
            }
            Target::Descriptor(number) => Stream::inherit(number)?,
            Target::Special => Stream::open(path)?,
        };
        let result = write_to(&mut stream);
        if stream.is_abandoned { Ok(Written::AsMuchAsWasRead) } else { result.map(|()| Written::All) }
    };
    write().with_context(cannot("write", path))
}

/// `path` without links or dots, even if the file at their end does not exist yet.
fn resolve(path: &Path) -> PathBuf {
    let in_real_folder = || {
        let Ok(Target::File(file)) = Target::of(path) else { return None };
        Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?))
    };
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or_else(|| path.to_owned())
}

/// Between these, a partial file's name has random letters.
const NAME: [&str; 2] = [".oarlock-", ".partial"];
const DESCRIPTORS: &str = "/proc/self/fd";

/// Replaces a file in one step, by one that is whole and on disk. `path` is absolute, and not a link.
fn replace(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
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

/// As many as Linux follows.
const MOST_LINKS: usize = 40;
const STANDARD_OUTPUT: RawFd = 1;

/// What the name of an output stands for.
enum Target {
    /// One of this process's descriptors. Opening it by name would lose its offset and its `>>`.
    Descriptor(RawFd),
    /// A pipe, a device, or another process's descriptor.
    Special,
    /// A file, which need not exist, at the end of any links.
    File(PathBuf),
}

impl Target {
    fn of(path: &Path) -> io::Result<Self> {
        // This also fails for a link that the system forbids us to follow.
        let is_special = match fs::metadata(path) {
            Ok(found) => !found.is_file(),
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            Err(error) => return Err(error),
        };
        let mut path = std::path::absolute(path)?;
        for _ in 0..MOST_LINKS {
            let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { break };
            let folder = folder.canonicalize()?;
            if let Some(number) = name.to_str().and_then(|name| name.parse().ok()) {
                let is_listed = folder.starts_with("/proc") && folder.ends_with("fd");
                let is_own = || fs::canonicalize("/proc/self").is_ok_and(|own| folder.starts_with(own));
                if folder == Path::new("/dev/fd") || (is_listed && is_own()) {
                    return fs::metadata(&path).map(|_| Self::Descriptor(number));
                } else if is_listed {
                    return Ok(Self::Special);
                }
            }
            let Ok(next) = fs::read_link(&path) else { break };
            path = folder.join(next);
        }
        Ok(if is_special { Self::Special } else { Self::File(path) })
    }
}

/// An output that is written to and never replaced: a descriptor, a pipe or a device.
struct Stream {
    file: File,
    is_standard_output: bool,
    /// Whether the reader of standard output has left, as `head` does.
    is_abandoned: bool,
}

impl Stream {
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().append(true).open(path)?;
        Ok(Self { file, is_standard_output: false, is_abandoned: false })
    }

    /// `number` is that of a [`Target::Descriptor`].
    #[allow(unsafe_code)]
    fn inherit(number: RawFd) -> io::Result<Self> {
        // SAFETY: `Target::of` has just found it open, and nothing closes a descriptor that the process
        // inherited. Any other only has its flags read.
        let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
        // All files that the process opens for itself have this flag, and no inherited one can have it.
        if fcntl_getfd(descriptor)?.contains(FdFlags::CLOEXEC) {
            return Err(io::Error::other(format!("the command was not given a descriptor {number}")));
        }
        let file = descriptor.try_clone_to_owned()?.into();
        Ok(Self { file, is_standard_output: number == STANDARD_OUTPUT, is_abandoned: false })
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.file.write(bytes) {
                // Whoever shares the descriptor may have made it non-blocking.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    self.is_abandoned = self.is_standard_output;
                    return Err(error);
                }
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
