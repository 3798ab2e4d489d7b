//! Text files that are ready to be parsed, as often as needed.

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
    /// One for each file.
    pub parsers: Vec<Arc<dyn Parser>>,
}

/// Tells a block's text from any other.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    pub bytes: usize,
    hash: u64,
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
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &TextFile> {
        self.parsers.iter().map(|parser| parser.file())
    }

    /// Every block's rows in order, after `finish` has worked on them.
    pub fn read<F>(&self, finish: F) -> Result<impl Iterator<Item = Result<(Stamp, RawRows)>> + Send + use<F>>
    where
        F: Fn(&mut RawRows) -> Result<()> + Send + Sync + 'static,
    {
        let parsers = self.parsers.clone();
        blocks::map(self.files().cloned().collect(), move |file, block| {
            let mut rows = parsers[file].parse(&block.text, block.first_line)?;
            rows.tally.legacy_lines = block.legacy_lines;
            finish(&mut rows)?;
            Ok((Stamp { bytes: block.text.len(), hash: xxh3_64(block.text.as_bytes()) }, rows))
        })
    }
}
