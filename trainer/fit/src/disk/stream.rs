//! Outputs that are written to and never replaced: descriptors, pipes and devices.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_getfd};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;
const STANDARD_OUTPUT: RawFd = 1;

/// What the name of an output stands for.
pub(super) enum Target {
    /// One of this process's descriptors. Opening it by name would lose its offset and its `>>`.
    Descriptor(RawFd),
    /// A pipe, a device, or another process's descriptor.
    Special,
    /// A file, which need not exist, at the end of any links.
    File(PathBuf),
}

impl Target {
    pub fn of(path: &Path) -> io::Result<Self> {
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

pub(super) struct Stream {
    file: File,
    is_standard_output: bool,
    /// Whether the reader of standard output has left, as `head` does.
    pub is_abandoned: bool,
}

impl Stream {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().append(true).open(path)?;
        Ok(Self { file, is_standard_output: false, is_abandoned: false })
    }

    /// `number` is that of a [`Target::Descriptor`].
    #[allow(unsafe_code)]
    pub fn inherit(number: RawFd) -> io::Result<Self> {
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
