//! Reading data files, whether or not they are compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use flate2::bufread::GzDecoder;
use oarlock_messages::{Cancel, cannot};

use super::foreign;
use super::pieces::Pieces;
use crate::peers::Peers;
use crate::settings;

const COPY_BYTES: u64 = 4 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const GZIP_BUFFER_BYTES: usize = 32 << 10;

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
    /// Whoever reads much of it looks at this now and then.
    pub cancel: Cancel,
    peers: Option<Arc<dyn Peers>>,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Path,
    Pipe(Arc<Mutex<Spool>>),
    Memory(Pieces),
}

impl DataFile {
    /// Any `peers` may be waiting while it is read.
    pub fn new(path: &Path, cancel: &Cancel, peers: Option<Arc<dyn Peers>>) -> Result<Self> {
        let cannot_read = cannot("read", path);
        let file = File::open(path).with_context(cannot_read)?;
        let metadata = file.metadata().with_context(cannot_read)?;
        if metadata.is_file() {
            return Ok(Self { peers, ..Self::of(path, metadata.len(), Source::Path, cancel)? });
        }
        let copy = tempfile::tempfile()
            .with_context(|| format!("cannot make a temporary copy of {} (see TMPDIR)", path.display()))?;
        let spool = Spool { pipe: file, copy, copied: 0, ended: false };
        Self::of(path, 0, Source::Pipe(Arc::new(Mutex::new(spool))), cancel)
    }

    pub fn in_memory(name: &str, contents: &Pieces, cancel: &Cancel) -> Result<Self> {
        Self::of(name.as_ref(), contents.length()?, Source::Memory(contents.clone()), cancel)
    }

    fn of(path: &Path, bytes: u64, source: Source, cancel: &Cancel) -> Result<Self> {
        let block_bytes = settings::get(settings::BLOCK_BYTES)?;
        Ok(Self { path: path.to_owned(), bytes, block_bytes, cancel: cancel.clone(), peers: None, source })
    }

    pub fn name(&self) -> String {
        self.path.display().to_string()
    }

    /// Called between two blocks: fails if the reading is cancelled, and tells any peers that it goes on.
    pub fn go_on(&self) -> Result<()> {
        self.cancel.check()?;
        self.peers.iter().try_for_each(|peers| peers.report_progress())
    }

    pub fn is_in_memory(&self) -> bool {
        matches!(self.source, Source::Memory(_))
    }

    /// Whether it is neither a pipe nor in memory.
    pub fn is_on_disk(&self) -> bool {
        matches!(self.source, Source::Path)
    }

    /// Up to `count` bytes of a file on disk, as they are stored.
    pub fn stored_bytes_at(&self, position: u64, count: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open_at(position)?.take(count).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The lines of a plain file on disk that start within these bytes.
    pub fn open_lines(&self, bytes: &Range<u64>) -> Result<impl Read + Send + use<>> {
        let line_start = |position: u64| {
            let Some(before) = position.checked_sub(1) else { return Ok(0) };
            let (mut start, mut is_after_return) = (before, false);
            for byte in BufReader::new(self.open_at(before)?).bytes() {
                match byte? {
                    b'\n' => return Ok(start + 1),
                    _ if is_after_return => break,
                    byte => (start, is_after_return) = (start + 1, byte == b'\r'),
                }
            }
            anyhow::Ok(start)
        };
        let start = line_start(bytes.start)?;
        // The last part runs to the end, so that rows which were added since are noticed.
        let end = if bytes.end == self.bytes { u64::MAX } else { line_start(bytes.end)? };
        Ok(self.open_at(start)?.take(end.saturating_sub(start)))
    }

    fn open_at(&self, position: u64) -> Result<File> {
        let mut file = File::open(&self.path).context("cannot open the file")?;
        file.seek(SeekFrom::Start(position))?;
        Ok(file)
    }

    /// By its start, or by its name, so that a damaged one is called that.
    pub fn is_parquet(&self) -> bool {
        name(&self.path).ends_with(".parquet")
            || self.unpack().is_ok_and(|(start, _)| start.starts_with(foreign::PARQUET))
    }

    /// The file itself, to be read at any position, unless it is a pipe or gzip.
    pub fn open_plain(&self) -> Result<Option<Pieces>> {
        let (file, mut start) = match &self.source {
            Source::Path => (File::open(&self.path).context("cannot open the file")?, Vec::new()),
            Source::Pipe(_) => return Ok(None),
            Source::Memory(contents) => return Ok(Some(contents.clone())),
        };
        (&file).take(foreign::MAGIC_BYTES).read_to_end(&mut start)?;
        if start.starts_with(&GZIP_MAGIC) {
            return Ok(None);
        }
        foreign::refuse_binary(&start)?;
        Ok(Some(Pieces::File(file.into())))
    }

    /// Up to `most` bytes of the contents in a nameless file, to be read at any position.
    pub fn copy(&self, most: u64) -> Result<Pieces> {
        let mut copy = tempfile::tempfile().context("cannot make a temporary copy (see TMPDIR)")?;
        let mut contents = self.unpack()?.1.take(most);
        loop {
            self.go_on()?;
            let count = io::copy(&mut contents.by_ref().take(COPY_BYTES), &mut copy);
            if count.context("cannot unpack it into a temporary file (see TMPDIR)")? == 0 {
                return Ok(Pieces::File(copy.into()));
            }
        }
    }

    /// The contents, unpacked if they are gzip. Errors do not name the file.
    pub fn open(&self) -> Result<Box<dyn Read + Send>> {
        let (start, contents) = self.unpack()?;
        ensure!(
            !start.starts_with(foreign::PARQUET),
            "found a Parquet file where another format was expected"
        );
        foreign::refuse_binary(&start)?;
        Ok(contents)
    }

    /// The first bytes of the contents, and all of them.
    fn unpack(&self) -> Result<(Vec<u8>, Box<dyn Read + Send>)> {
        let stored: Box<dyn Read + Send> = match &self.source {
            Source::Path => Box::new(File::open(&self.path).context("cannot open the file")?),
            Source::Pipe(spool) => Box::new(SpoolReader { spool: spool.clone(), position: 0 }),
            Source::Memory(contents) => return Ok((Vec::new(), Box::new(contents.read_from(0)))),
        };
        let (start, contents) = peek(stored, foreign::MAGIC_BYTES)?;
        if !start.starts_with(&GZIP_MAGIC) {
            return Ok((start, contents));
        }
        let member = GzDecoder::new(BufReader::with_capacity(GZIP_BUFFER_BYTES, contents));
        Ok(peek(Box::new(Gzip(Some(member))), foreign::MAGIC_BYTES)?)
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
