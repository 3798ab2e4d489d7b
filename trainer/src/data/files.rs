//! Finding data files, and reading them whether or not they are compressed.

use std::fs::{self, File};
use std::io::{self, Cursor, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;

use super::settings;

const DOCUMENTS: [&str; 3] = ["readme", "license", "licence"];
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Files that people may well bring, and that are of no use until another program converts them.
const FOREIGN_MAGIC: [(&[u8], &str); 5] = [
    (b"PK\x03\x04", "a zip archive or an Excel workbook"),
    (b"\xfd7zXZ", "xz compression"),
    (b"\x28\xb5\x2f\xfd", "zstd compression"),
    (b"BZh91AY", "bzip2 compression"),
    (b"PAR1\x15", "a Parquet file"),
];

/// `path` itself, or the files of that folder in name order.
///
/// Names that start with `.` or `_` are other programs' bookkeeping, such as `.DS_Store` and `_SUCCESS`.
pub fn list(path: &Path) -> Result<Vec<PathBuf>> {
    let cannot_read = || format!("cannot read {}", path.display());
    if !fs::metadata(path).with_context(cannot_read)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path).with_context(cannot_read)? {
        let file = entry.with_context(cannot_read)?.path();
        if name(&file).starts_with(['.', '_']) {
            continue;
        }
        if file.is_dir() {
            crate::console::note(format_args!("{}: not read, as it is a folder", file.display()));
        } else if DOCUMENTS.iter().any(|document| name(&file).split('.').next() == Some(document)) {
            crate::console::note(format_args!("{}: not read, as its name is a document's", file.display()));
        } else {
            files.push(file);
        }
    }
    ensure!(!files.is_empty(), "{}: the folder holds no data files", path.display());
    files.sort();
    Ok(files)
}

/// The last part of `path`, in lower case.
pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// A file that can be read from its start any number of times, even if it is a pipe.
#[derive(Clone)]
pub struct DataFile {
    path: PathBuf,
    /// Its length as stored; 0 for a pipe.
    pub bytes: u64,
    /// The size of the blocks to cut it into, if one is set.
    pub block_bytes: Option<usize>,
    spool: Option<Arc<Mutex<Spool>>>,
}

impl DataFile {
    pub fn new(path: &Path) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", path.display());
        let file = File::open(path).with_context(cannot_read)?;
        let metadata = file.metadata().with_context(cannot_read)?;
        let block_bytes = settings::get(settings::BLOCK_BYTES)?;
        if metadata.is_file() {
            return Ok(Self { path: path.to_owned(), bytes: metadata.len(), block_bytes, spool: None });
        }
        let copy = tempfile::tempfile()
            .with_context(|| format!("cannot make a temporary copy of {} (see TMPDIR)", path.display()))?;
        let spool = Spool { pipe: file, copy, copied: 0, ended: false };
        Ok(Self { path: path.to_owned(), bytes: 0, block_bytes, spool: Some(Arc::new(Mutex::new(spool))) })
    }

    pub fn name(&self) -> String {
        self.path.display().to_string()
    }

    /// The contents, unpacked if they are gzip. Errors do not name the file.
    pub fn open(&self) -> Result<Box<dyn Read + Send>> {
        let stored: Box<dyn Read + Send> = match &self.spool {
            Some(spool) => Box::new(SpoolReader { spool: spool.clone(), position: 0 }),
            None => Box::new(File::open(&self.path).context("cannot open the file")?),
        };
        let (start, contents) = peek(stored, 8)?;
        if let Some((_, kind)) = FOREIGN_MAGIC.iter().find(|(magic, _)| start.starts_with(magic)) {
            bail!("expected plain or gzip data, found binary data ({kind}): unpack it, or save it as CSV");
        }
        Ok(if start.starts_with(&GZIP_MAGIC) {
            Box::new(Gzip(MultiGzDecoder::new(contents)))
        } else {
            contents
        })
    }
}

/// The first `count` bytes, and a reader that still has them.
pub fn peek(mut reader: Box<dyn Read + Send>, count: u64) -> io::Result<(Vec<u8>, Box<dyn Read + Send>)> {
    let mut start = Vec::new();
    reader.by_ref().take(count).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(reader))))
}

/// A decoder whose errors say what is wrong.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::InvalidInput | ErrorKind::InvalidData => {
                io::Error::other(format!("the gzip file is truncated or damaged: {error}"))
            }
            _ => error,
        })
    }
}

/// A pipe, and a nameless temporary file with what has come through it so far.
struct Spool {
    pipe: File,
    copy: File,
    copied: u64,
    ended: bool,
}

struct SpoolReader {
    spool: Arc<Mutex<Spool>>,
    position: u64,
}

impl Read for SpoolReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut spool = self.spool.lock().unwrap_or_else(PoisonError::into_inner);
        spool.copy.seek(SeekFrom::Start(self.position))?;
        let count = if self.position < spool.copied || spool.ended || buffer.is_empty() {
            spool.copy.read(buffer)?
        } else {
            let count = spool.pipe.read(buffer)?;
            spool.copy.write_all(&buffer[..count]).map_err(|error| {
                io::Error::other(format!("cannot keep a temporary copy of the pipe (see TMPDIR): {error}"))
            })?;
            spool.copied += count as u64;
            spool.ended = count == 0;
            count
        };
        self.position += count as u64;
        Ok(count)
    }
}
