//! Cuts text files into blocks of whole records, and works on the blocks in parallel.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result, anyhow};
use memchr::{memchr, memrchr};

use super::files::DataFile;
use super::table::Separator;
use super::text::{self, TextStream};
use super::{limits, settings};

/// Small enough to be still in the core's cache when it is parsed.
const BLOCK_BYTES: usize = 512 << 10;
const MOST_THREADS: usize = 16;

/// A file, and what decides where it may be cut.
#[derive(Clone)]
pub struct Part {
    pub file: DataFile,
    /// Of a table, in which a quoted cell may hold line breaks.
    pub separator: Option<Separator>,
    /// The most that a row takes once parsed, beyond what its text accounts for.
    pub row_bytes: usize,
}

pub struct Block {
    /// The index of its [`Part`].
    pub part: usize,
    pub first_line: usize,
    pub bytes: Vec<u8>,
}

/// The blocks of one file, in order.
pub struct Cutter {
    stream: TextStream,
    separator: Option<Separator>,
    block_bytes: usize,
    rest: Vec<u8>,
    line: usize,
}

impl Cutter {
    pub fn new(part: &Part) -> Result<Self> {
        // Short lines of many absent slots grow when they are parsed.
        let affordable = (128 * BLOCK_BYTES / part.row_bytes.max(1)).clamp(64, BLOCK_BYTES);
        Ok(Self {
            stream: TextStream::open(&part.file)?,
            separator: part.separator.clone(),
            block_bytes: part.file.block_bytes.unwrap_or(affordable).clamp(1, limits::LINE_BYTES),
            rest: Vec::new(),
            line: 1,
        })
    }

    /// The next block's first line number, and its bytes.
    pub fn next_block(&mut self) -> Result<Option<(usize, Vec<u8>)>> {
        let mut length = self.block_bytes;
        let end = loop {
            let is_full = self.stream.fill(&mut self.rest, length)?;
            let bytes = &self.rest[..length.min(self.rest.len())];
            let end = match &self.separator {
                None if length > self.block_bytes => memchr(b'\n', bytes).map(|at| at + 1),
                _ if !is_full => Some(bytes.len()),
                Some(separator) => separator.end_of_last_record(bytes),
                None => memrchr(b'\n', bytes).map(|at| at + 1),
            };
            if let Some(end) = end.or((!is_full).then_some(bytes.len())) {
                break end;
            }
            limits::check_line(length, self.line)?;
            length = (2 * length).min(limits::LINE_BYTES + 1);
        };
        let rest = self.rest.split_off(end);
        let (bytes, first_line) = (std::mem::replace(&mut self.rest, rest), self.line);
        self.line += text::count_lines(&bytes);
        Ok((end > 0).then_some((first_line, bytes)))
    }
}

/// What the workers share: whose turn it is reads a block, and books its place in the output.
struct Supply<T> {
    parts: Vec<Part>,
    current: usize,
    cutter: Option<Cutter>,
    bookings: SyncSender<Receiver<Result<T>>>,
}

impl<T> Supply<T> {
    /// The next block or error, its file's name, and where its result goes.
    fn take(&mut self) -> Option<(Result<Block>, String, SyncSender<Result<T>>)> {
        let (block, name) = loop {
            let name = self.parts.get(self.current)?.file.name();
            match self.cut().transpose() {
                Some(block) => break (block, name),
                None => (self.current, self.cutter) = (self.current + 1, None),
            }
        };
        let (sender, receiver) = sync_channel(1);
        if self.bookings.send(receiver).is_err() || block.is_err() {
            self.current = self.parts.len();
        }
        Some((block, name, sender))
    }

    fn cut(&mut self) -> Result<Option<Block>> {
        let cutter = match &mut self.cutter {
            Some(cutter) => cutter,
            empty => empty.insert(Cutter::new(&self.parts[self.current])?),
        };
        Ok(cutter.next_block()?.map(|(first_line, bytes)| Block { part: self.current, first_line, bytes }))
    }
}

/// The result of `work` on every block, in order. Threads work a few blocks ahead, and end when the
/// iterator is dropped. Errors name the file.
pub fn map<T: Send + 'static>(
    parts: Vec<Part>,
    work: impl Fn(Block) -> Result<T> + Send + Sync + 'static,
) -> Result<impl Iterator<Item = Result<T>> + Send + 'static> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = settings::get(settings::THREADS)?.unwrap_or(cores).clamp(1, MOST_THREADS);
    let (bookings, results) = sync_channel(4 * threads);
    let shared = Arc::new((Mutex::new(Supply { parts, current: 0, cutter: None, bookings }), work));
    let mut workers = Vec::new();
    for _ in 0..threads {
        let shared = shared.clone();
        let worker = thread::Builder::new().name("oarlock-read".into()).spawn(move || {
            let (supply, work) = &*shared;
            while let Some((block, name, result)) = supply.lock().ok().and_then(|mut supply| supply.take()) {
                // Nobody waits for the result once an earlier block has failed.
                let _ = result.send(block.and_then(work).context(name));
            }
        });
        workers.push(worker.context("cannot start a thread to read the data")?);
    }
    let lost = || anyhow!("a thread that reads the data has failed");
    let failures = workers.into_iter().filter_map(move |worker| worker.join().err().map(|_| Err(lost())));
    Ok(results.into_iter().map(move |result| result.recv().unwrap_or_else(|_| Err(lost()))).chain(failures))
}
