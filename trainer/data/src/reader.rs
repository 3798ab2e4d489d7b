//! Text files that are ready to be parsed, as often as needed.

use std::sync::Arc;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::blocks::{self, Block, Part};
use super::rows::RawRows;
use super::text;

/// Turns one file's text into rows.
pub trait Parser: Send + Sync {
    /// `text` holds whole records. Errors give the line and the field, but not the file.
    fn parse(&self, text: &str, first_line: usize) -> Result<RawRows>;
}

pub struct Reader {
    /// The file or folder.
    pub name: String,
    pub has_weights: bool,
    /// Parsed rows stay in memory only if there are no more than this.
    pub kept_rows: usize,
    pub files: Vec<(Part, Arc<dyn Parser>)>,
}

/// Tells a block's text from any other.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    pub bytes: usize,
    hash: u64,
}

impl Reader {
    pub fn new(name: String) -> Self {
        Self { name, has_weights: false, kept_rows: usize::MAX, files: Vec::new() }
    }

    /// Every block's rows in order, after `finish` has worked on them.
    pub fn read<F>(&self, finish: F) -> Result<impl Iterator<Item = Result<(Stamp, RawRows)>> + Send + use<F>>
    where
        F: Fn(&mut RawRows) -> Result<()> + Send + Sync + 'static,
    {
        let (parts, parsers): (Vec<_>, Vec<_>) = self.files.iter().cloned().unzip();
        blocks::map(parts, move |Block { part, first_line, bytes }| {
            let (text, legacy_lines) = text::decode(&bytes, first_line)?;
            let mut rows = parsers[part].parse(&text, first_line)?;
            rows.tally.legacy_lines = legacy_lines;
            finish(&mut rows)?;
            Ok((Stamp { bytes: bytes.len(), hash: xxh3_64(&bytes) }, rows))
        })
    }
}
