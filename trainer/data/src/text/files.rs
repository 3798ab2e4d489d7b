//! Finding data files, and reading them whether or not they are compressed.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use flate2::bufread::GzDecoder;
use oarlock_messages::{cannot, note};

use super::foreign;
use crate::settings;

const DOCUMENTS: [&str; 3] = ["readme", "license", "licence"];
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const GZIP_BUFFER_BYTES: usize = 32 << 10;

/// `path` itself, or the files of that folder in name order.
///
/// Names that start with `.` or `_` are other programs' bookkeeping, such as `.DS_Store` and `_SUCCESS`.
pub fn list(path: &Path) -> Result<Vec<PathBuf>> {
    let cannot_read = cannot("read", path);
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
            note(format_args!("{}: not read, as it is a folder", file.display()));
        } else if DOCUMENTS.iter().any(|document| name(&file).split('.').next() == Some(document)) {
            note(format_args!("{}: not read, as its name is a document's", file.display()));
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
    pub path: PathBuf,
    /// Its length as stored; 0 for a pipe.
    pub bytes: u64,
    /// The size of the blocks to cut it into, if one is set.
    pub block_bytes: Option<usize>,
    spool: Option<Arc<Mutex<Spool>>>,
}

impl DataFile {
    pub fn new(path: &Path) -> Result<Self> {
        let cannot_read = cannot("read", path);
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

    /// The file itself, to be read at any position, unless it is a pipe or gzip.
    pub fn open_plain(&self) -> Result<Option<File>> {
        if self.spool.is_some() {
            return Ok(None);
        }
        let (mut file, mut start) = (File::open(&self.path).context("cannot open the file")?, Vec::new());
        (&mut file).take(foreign::MAGIC_BYTES).read_to_end(&mut start)?;
        if start.starts_with(&GZIP_MAGIC) {
            return Ok(None);
        }
        foreign::refuse_binary(&start)?;
        file.rewind()?;
        Ok(Some(file))
    }

    /// The contents, unpacked if they are gzip. Errors do not name the file.
    pub fn open(&self) -> Result<Box<dyn Read + Send>> {
        let stored: Box<dyn Read + Send> = match &self.spool {
            Some(spool) => Box::new(SpoolReader { spool: spool.clone(), position: 0 }),
            None => Box::new(File::open(&self.path).context("cannot open the file")?),
        };
        let (mut start, mut contents) = peek(stored, foreign::MAGIC_BYTES)?;
        if start.starts_with(&GZIP_MAGIC) {
            let member = GzDecoder::new(BufReader::with_capacity(GZIP_BUFFER_BYTES, contents));
            (start, contents) = peek(Box::new(Gzip(Some(member))), foreign::MAGIC_BYTES)?;
        }
        foreign::refuse_binary(&start)?;
        Ok(contents)
    }
}

/// The first `count` bytes, and a reader that still has them.
fn peek(mut reader: Box<dyn Read + Send>, count: u64) -> io::Result<(Vec<u8>, Box<dyn Read + Send>)> {
    let mut start = Vec::new();
    reader.by_ref().take(count).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(reader))))
}

/// Reads one gzip member after another, with errors that say what is wrong. Unlike `MultiGzDecoder`, it
/// accepts the zeros with which tapes and `dd` pad the last one.
struct Gzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Gzip<R> {
    fn unpack(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let rest = member.get_mut();
            if rest.fill_buf()?.first().is_some_and(|&byte| byte != 0) {
                self.0 = self.0.take().map(|member| GzDecoder::new(member.into_inner()));
                continue;
            }
            while let padding @ [_, ..] = rest.fill_buf()? {
                if padding.iter().any(|&byte| byte != 0) {
                    return Err(io::Error::new(
                        ErrorKind::InvalidData,
                        "there is data after the zeros at its end",
                    ));
                }
                let length = padding.len();
                rest.consume(length);
            }
            self.0 = None;
        }
        Ok(0)
    }
}

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.unpack(buffer).map_err(|error| match error.kind() {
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
