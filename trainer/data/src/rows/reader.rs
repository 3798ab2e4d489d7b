//! Files that are ready to be parsed, as often as needed.

use std::sync::Arc;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::raw::RawRows;
use crate::text::blocks::{self, TextFile};

/// Turns one file's text into rows.
pub trait Parser: Send + Sync {
    fn file(&self) -> &TextFile;

    /// `text` holds whole records. Errors give the line and the field, but not the file.
    fn parse(&self, text: &str, first_line: usize) -> Result<RawRows>;
}

/// The rows of each block in turn.
pub type Blocks = Box<dyn Iterator<Item = Result<(Stamp, RawRows)>> + Send>;

/// Turns files that are not text into rows.
pub trait Decoder: Send + Sync {
    fn files(&self) -> &[TextFile];

    /// Errors name the file.
    fn blocks(&self) -> Blocks;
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

    pub fn files(&self) -> impl Iterator<Item = &TextFile> {
        self.parsers
            .iter()
            .map(|parser| parser.file())
            .chain(self.decoder.iter().flat_map(|decoder| decoder.files()))
    }

    /// Every block's rows in order, after `finish` has worked on them.
    pub fn read<F>(&self, finish: F) -> Result<Blocks>
    where
        F: Fn(&mut RawRows) -> Result<()> + Send + Sync + 'static,
    {
        if let Some(decoder) = &self.decoder {
            let finished = move |(stamp, mut rows)| finish(&mut rows).map(|()| (stamp, rows));
            return Ok(Box::new(decoder.blocks().map(move |block| block.and_then(&finished))));
        }
        let parsers = self.parsers.clone();
        let blocks = blocks::map(self.files().cloned().collect(), move |file, block| {
            let mut rows = parsers[file].parse(&block.text, block.first_line)?;
            rows.tally.legacy_lines = block.legacy_lines;
            finish(&mut rows)?;
            Ok((Stamp { bytes: block.text.len(), hash: xxh3_64(block.text.as_bytes()) }, rows))
        })?;
        Ok(Box::new(blocks))
    }
}
