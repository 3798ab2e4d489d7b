//! Files that are ready to be parsed, as often as needed.

use std::sync::Arc;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::raw::RawRows;
use crate::text::blocks::{self, TextFile};
use crate::workers::Stream;

/// Turns one file's text into rows.
pub trait Parser: Send + Sync {
    fn file(&self) -> &TextFile;

    /// `text` holds whole records. Errors give the line and the field, but not the file.
    fn parse(&self, text: &str, first_line: usize) -> Result<RawRows>;
}

/// The rows of each block in turn.
pub type Blocks = Stream<(Stamp, RawRows)>;

/// Turns files that are not text into rows.
pub trait Decoder: Send + Sync {
    /// What the [`Stamp`]s of all its blocks add up to, about.
    fn stored_bytes(&self) -> u64;

    /// Whether it reads the caller's memory rather than files.
    fn is_in_memory(&self) -> bool;

    /// Errors name the file.
    fn blocks(&self) -> Result<Blocks>;
}

pub struct Reader {
    /// The file or folder.
    pub name: String,
    pub has_weights: bool,
    /// Parsed rows stay in memory only if there are no more than this.
    pub kept_rows: usize,
    /// Dense features per row.
    pub width: usize,
    /// Sparse slots per row.
    pub slots: usize,
    /// One for each file of text.
    pub parsers: Vec<Arc<dyn Parser>>,
    /// What reads the files if they are not text.
    pub decoder: Option<Box<dyn Decoder>>,
}

/// Tells a block's contents from any other.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    pub bytes: usize,
    pub hash: u64,
}

impl Reader {
    pub fn new(name: &str, width: usize, slots: usize) -> Self {
        Self {
            name: name.to_owned(),
            has_weights: false,
            kept_rows: usize::MAX,
            width,
            slots,
            parsers: Vec::new(),
            decoder: None,
        }
    }

    /// The files of text.
    pub fn files(&self) -> impl Iterator<Item = &TextFile> {
        self.parsers.iter().map(|parser| parser.file())
    }

    pub fn stored_bytes(&self) -> u64 {
        let decoded = self.decoder.iter().map(|decoder| decoder.stored_bytes());
        self.files().map(|file| file.stored.bytes).chain(decoded).sum()
    }

    /// Every block's rows in order, after `finish` has worked on them.
    pub fn read<F>(&self, finish: F) -> Result<Blocks>
    where
        F: Fn(&mut RawRows) -> Result<()> + Send + Sync + 'static,
    {
        if let Some(decoder) = &self.decoder {
            let finished = move |(stamp, mut rows)| finish(&mut rows).map(|()| (stamp, rows));
            return Ok(Box::new(decoder.blocks()?.map(move |block| block.and_then(&finished))));
        }
        let parsers = self.parsers.clone();
        blocks::map(self.files().cloned().collect(), move |file, block| {
            let mut rows = parsers[file].parse(&block.text, block.first_line)?;
            rows.tally.legacy_lines = block.legacy_lines;
            finish(&mut rows)?;
            Ok((Stamp { bytes: block.text.len(), hash: xxh3_64(block.text.as_bytes()) }, rows))
        })
    }
}
