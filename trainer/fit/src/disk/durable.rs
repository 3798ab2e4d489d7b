//! Reading stored files, and the small steps of changing a folder. Each step has reached the disk when it returns.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use oarlock_messages::cannot;
use xxhash_rust::xxh3::Xxh3;

use super::access::{Access, create_file};

const BUFFER_BYTES: usize = 1 << 20;

/// Has `fill` write a new file, and gives its checksum.
pub fn write_through(
    path: &Path,
    access: Option<&Access>,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<String> {
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, Digest::of(create_file(path, access)?));
    fill(&mut writer)?;
    writer.flush()?;
    writer.get_ref().output.sync_all()?;
    Ok(writer.get_ref().text())
}

/// Makes a new file `to`.
pub fn copy_file(from: &Path, to: &Path, access: Option<&Access>) -> io::Result<()> {
    let (mut source, mut copy) = (File::open(from)?, create_file(to, access)?);
    io::copy(&mut source, &mut copy)?;
    copy.sync_all()
}

/// Gives a file a second name, or a copy where the file system has no links.
pub fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to).or_else(|_| copy_file(from, to, Access::of(from).as_ref()))
}

/// Makes a folder's new names last through a power cut.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Some network file systems cannot, and a drop box may be written but not opened.
        Err(error) if matches!(error.kind(), InvalidInput | Unsupported | PermissionDenied) => Ok(()),
        result => result,
    }
}

/// Locks `file` until it is closed, unless someone else has. A file system without locks is no reason to refuse.
pub fn is_locked_by_another(file: &File) -> bool {
    matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

/// Takes it for a success that the file to remove or to move is not there.
pub fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Up to `count` bytes from the start of a file.
pub fn read_start(path: &Path, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(count).read_to_end(&mut bytes).map(|_| bytes)
}

/// The same, if it is a regular file. Opening a pipe could wait for ever.
pub fn head(path: &Path, count: usize) -> Option<Vec<u8>> {
    path.is_file().then(|| read_start(path, count as u64).ok())?
}

/// Has `read` parse a stored file. An error names the file.
pub fn load<T>(path: &Path, read: impl FnOnce(BufReader<File>) -> Result<T>) -> Result<T> {
    let file = File::open(path).map(BufReader::new).map_err(Into::into);
    file.and_then(read).with_context(cannot("load", path))
}

/// A file's checksum, as [`write_through`] gives it.
pub fn digest_of(path: &Path) -> Result<String> {
    let mut digest = Digest::of(io::sink());
    let copied = File::open(path)
        .and_then(|file| io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, file), &mut digest));
    copied.with_context(cannot("read", path)).map(|_| digest.text())
}

/// Hashes what passes through it.
struct Digest<W> {
    output: W,
    hash: Xxh3,
}

impl<W> Digest<W> {
    fn of(output: W) -> Self {
        Self { output, hash: Xxh3::new() }
    }

    fn text(&self) -> String {
        format!("{:016x}", self.hash.digest())
    }
}

impl<W: Write> Write for Digest<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes).inspect(|&written| self.hash.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

/// Writes each key that `list` passes to its argument as a little-endian `u64`, and then the XXH3-64 of those
/// bytes. Says how many keys there were.
pub fn write_keys(
    file: &mut dyn Write,
    list: impl FnOnce(&mut dyn FnMut(u64) -> Result<()>) -> Result<()>,
) -> Result<usize> {
    let (mut checksum, mut count) = (Xxh3::new(), 0);
    list(&mut |key| {
        count += 1;
        checksum.update(&key.to_le_bytes());
        Ok(file.write_all(&key.to_le_bytes())?)
    })?;
    file.write_all(&checksum.digest().to_le_bytes())?;
    Ok(count)
}
