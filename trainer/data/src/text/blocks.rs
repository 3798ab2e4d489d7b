//! Cuts text files into blocks of whole records, and works on the blocks in parallel.

use std::iter;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use memchr::{memchr, memrchr};

use super::BLOCK_BYTES;
use super::decoding::{Charset, TextStream, count_lines};
use super::files::DataFile;
use super::portions::{Portion, Span};
use super::separator::Separator;
use super::splitter::end_of_last_record;
use crate::limits;
use crate::workers::{self, Stream};

const HEAD_LINES: usize = 1100;
const HEAD_STEP_BYTES: usize = 128 << 10;

/// A file, and what decides how it is decoded and where it may be cut. Its errors do not name it.
#[derive(Clone)]
pub struct TextFile {
    pub stored: DataFile,
    pub charset: Arc<Charset>,
    /// The separator of a table, in which a quoted cell may hold line breaks.
    pub separator: Option<Separator>,
    /// The most that a row takes once parsed, beyond what its text accounts for.
    pub row_bytes: usize,
}

/// Whole records of a file.
pub struct Block {
    pub first_line: usize,
    pub text: String,
    /// How many of its lines were not UTF-8.
    pub legacy_lines: usize,
}

/// The first lines of a file, from which its format is worked out.
pub struct Head {
    pub text: String,
    pub is_whole_file: bool,
}

impl TextFile {
    pub fn name(&self) -> String {
        self.stored.name()
    }

    pub fn head(&self) -> Result<Head> {
        let (mut stream, mut bytes) = (TextStream::open(&self.stored)?, Vec::new());
        let (mut length, mut is_whole_file) = (HEAD_STEP_BYTES, true);
        while is_whole_file && stream.fill(&mut bytes, length)? {
            refuse_binary(&bytes, 1)?;
            let lines = count_lines(&bytes);
            if length > limits::LINE_BYTES || lines >= HEAD_LINES {
                let end = memrchr(b'\n', &bytes).map_or(0, |at| at + 1);
                limits::check_line(bytes.len() - end, lines + 1)?;
                bytes.truncate(end);
                is_whole_file = false;
            }
            length *= 2;
        }
        Ok(Head { text: self.decode(Cut { first_line: 1, bytes })?.text, is_whole_file })
    }

    /// The blocks in order, read on this thread. The caller stops at the first error.
    pub fn blocks(&self) -> Result<impl Iterator<Item = Result<Block>>> {
        Ok(self.cuts(None)?.map(|cut| self.decode(cut?)))
    }

    /// The number of line breaks in a part of the file.
    pub fn count_lines(&self, span: &Span) -> Result<usize> {
        let (mut stream, mut bytes) = (TextStream::open_part(&self.stored, &span.bytes)?, Vec::new());
        let (mut lines, mut has_more) = (0, true);
        while has_more {
            self.stored.go_on()?;
            bytes.clear();
            has_more = stream.fill(&mut bytes, BLOCK_BYTES)?;
            lines += count_lines(&bytes);
        }
        Ok(lines)
    }

    fn cuts(&self, span: Option<&Span>) -> Result<Stream<Cut>> {
        let mut cutter = Cutter::new(self, span)?;
        Ok(Box::new(iter::from_fn(move || cutter.next_cut().transpose())))
    }

    /// Each line is judged alone, so that it does not matter where blocks end, and so that files of two
    /// encodings may have been joined.
    fn decode(&self, Cut { first_line, bytes }: Cut) -> Result<Block> {
        refuse_binary(&bytes, first_line)?;
        let mut legacy_lines = 0;
        let text = String::from_utf8(bytes).unwrap_or_else(|error| {
            let mut text = String::with_capacity(error.as_bytes().len());
            for line in error.as_bytes().split_inclusive(|&byte| byte == b'\n') {
                if let Ok(line) = str::from_utf8(line) {
                    text += line;
                } else {
                    text += &self.charset.decode(line);
                    legacy_lines += 1;
                }
            }
            text
        });
        // Decoders leave this mark for half a character. Only a file's last block ends in no line break.
        ensure!(
            !text.ends_with(char::REPLACEMENT_CHARACTER),
            "line {}: the file is truncated, as it ends in the middle of a character",
            first_line + count_lines(text.as_bytes())
        );
        Ok(Block { first_line, text, legacy_lines })
    }
}

fn refuse_binary(bytes: &[u8], first_line: usize) -> Result<()> {
    let Some(at) = memchr(0, bytes) else { return Ok(()) };
    bail!(
        "line {}: expected text, found binary data (or UTF-16 with no byte-order mark): save it as UTF-8",
        first_line + count_lines(&bytes[..at])
    )
}

/// A block that is not decoded yet.
struct Cut {
    first_line: usize,
    bytes: Vec<u8>,
}

/// Cuts one file, or a part of it, from its start to its end.
struct Cutter {
    stream: TextStream,
    separator: Option<Separator>,
    block_bytes: usize,
    rest: Vec<u8>,
    line: usize,
    file: DataFile,
}

impl Cutter {
    fn new(file: &TextFile, span: Option<&Span>) -> Result<Self> {
        // Short lines of many absent slots grow when they are parsed.
        let affordable = (128 * BLOCK_BYTES / file.row_bytes.max(1)).clamp(64, BLOCK_BYTES);
        Ok(Self {
            stream: match span {
                Some(span) => TextStream::open_part(&file.stored, &span.bytes)?,
                None => TextStream::open(&file.stored)?,
            },
            separator: file.separator.clone(),
            block_bytes: file.stored.block_bytes.unwrap_or(affordable).clamp(1, limits::LINE_BYTES),
            rest: Vec::new(),
            line: span.map_or(1, |span| span.first_line),
            file: file.stored.clone(),
        })
    }

    fn next_cut(&mut self) -> Result<Option<Cut>> {
        self.file.go_on()?;
        let mut length = self.block_bytes;
        let end = loop {
            let is_full = self.stream.fill(&mut self.rest, length)?;
            let bytes = &self.rest[..length.min(self.rest.len())];
            let end = match &self.separator {
                None if length > self.block_bytes => memchr(b'\n', bytes).map(|at| at + 1),
                _ if !is_full => Some(bytes.len()),
                Some(separator) => end_of_last_record(bytes, separator),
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
        self.line += count_lines(&bytes);
        Ok((end > 0).then_some(Cut { first_line, bytes }))
    }
}

/// The result of `work` on every block, in order; it is also given the index of the block's file. Errors name
/// the file.
pub fn map<T: Send + 'static>(
    files: Vec<TextFile>,
    work: impl Fn(usize, Block) -> Result<T> + Send + Sync + 'static,
) -> Result<Stream<T>> {
    let portions = Portion::all(files.len());
    map_portions(files, &portions, work)
}

/// The same for these portions of the files.
pub fn map_portions<T: Send + 'static>(
    files: Vec<TextFile>,
    portions: &[Portion],
    work: impl Fn(usize, Block) -> Result<T> + Send + Sync + 'static,
) -> Result<Stream<T>> {
    let parts: Vec<_> = portions.iter().map(|it| (files[it.file].clone(), it.span.clone())).collect();
    let cuts = workers::chained(parts, |(file, _)| file.name(), |(file, span)| file.cuts(span.as_ref()));
    let indices: Vec<_> = portions.iter().map(|portion| portion.file).collect();
    workers::in_order(cuts, move |(part, cut)| {
        let (index, file) = (indices[part], &files[indices[part]]);
        file.decode(cut).and_then(|block| work(index, block)).with_context(|| file.name())
    })
}
