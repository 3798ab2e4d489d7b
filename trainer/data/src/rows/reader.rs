//! Files that are ready to be parsed, as often as needed.

use std::sync::Arc;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::raw::RawRows;
use crate::peers::{Peers, gather};
use crate::text::blocks::{self, TextFile};
use crate::text::decoding::can_cut;
use crate::text::files::DataFile;
use crate::text::portions::{Portion, divide};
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

    /// What it reads: for each, the file unless it is in the caller's memory.
    fn files(&self) -> Vec<Option<&DataFile>>;

    /// The rows of these portions of its files. Errors name the file.
    fn blocks(&self, portions: &[Portion]) -> Result<Blocks>;
}

#[derive(Clone)]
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
    pub decoder: Option<Arc<dyn Decoder>>,
    /// Whether the model is fitted to the rows themselves, so that no rank can do with a share.
    pub is_needed_whole: bool,
    /// What it reads, if that is not everything.
    pub portions: Option<Vec<Portion>>,
    /// The number of ranks that each read such portions.
    pub sharers: usize,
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
            is_needed_whole: false,
            portions: None,
            sharers: 1,
        }
    }

    /// The files of text.
    pub fn files(&self) -> impl Iterator<Item = &TextFile> {
        self.parsers.iter().map(|parser| parser.file())
    }

    /// About as much as it reads.
    pub fn stored_bytes(&self) -> u64 {
        let decoded = self.decoder.iter().map(|decoder| decoder.stored_bytes());
        self.files().map(|file| file.stored.bytes).chain(decoded).sum::<u64>() / self.sharers as u64
    }

    /// Whether it reads the caller's memory rather than files.
    pub fn is_in_memory(&self) -> bool {
        self.decoder.as_ref().is_some_and(|decoder| decoder.files().iter().all(Option::is_none))
    }

    /// A reader of this rank's share, unless each rank is to read alone. `parsing` describes the options.
    pub fn own_share(&self, parsing: &str, peers: &dyn Peers) -> Result<Option<Self>> {
        if self.is_needed_whole {
            return Ok(None);
        }
        let parsing = format!("{parsing} {} {} {}", self.width, self.slots, self.has_weights);
        let portions = match &self.decoder {
            Some(decoder) => {
                let files: Option<Vec<_>> = decoder.files().into_iter().collect();
                divide(&files.unwrap_or_default(), &parsing, |_| true, peers)?
            }
            None => {
                let files: Vec<_> = self.files().map(|file| &file.stored).collect();
                let Some(portions) = divide(&files, &parsing, can_cut, peers)? else { return Ok(None) };
                self.numbered(portions, peers)?
            }
        };
        Ok(portions.map(|it| Self { portions: Some(it), sharers: peers.size(), ..self.clone() }))
    }

    /// Gives a portion that starts in the middle of a file its first line's number, from the ranks before it.
    fn numbered(&self, mut portions: Vec<Portion>, peers: &dyn Peers) -> Result<Option<Vec<Portion>>> {
        let unfinished = portions.last().and_then(|last| {
            let span = last.span.as_ref().filter(|span| span.bytes.end < span.file_bytes)?;
            let lines = self.parsers[last.file].file().count_lines(span);
            Some(lines.map(|lines| (last.file, lines)))
        });
        let Some((_, all)) = gather(peers, unfinished.transpose())? else { return Ok(None) };
        if let Some(Portion { file, span: Some(span) }) = portions.first_mut() {
            let above = all[..peers.rank()].iter().flatten().filter(|(other, _)| other == file);
            span.first_line += above.map(|(_, lines)| lines).sum::<usize>();
        }
        Ok(Some(portions))
    }

    /// Every block's rows in order, after `finish` has worked on them.
    pub fn read<F>(&self, finish: F) -> Result<Blocks>
    where
        F: Fn(&mut RawRows) -> Result<()> + Send + Sync + 'static,
    {
        let portions = |files| self.portions.clone().unwrap_or_else(|| Portion::all(files));
        if let Some(decoder) = &self.decoder {
            let finished = move |(stamp, mut rows)| finish(&mut rows).map(|()| (stamp, rows));
            let blocks = decoder.blocks(&portions(decoder.files().len()))?;
            return Ok(Box::new(blocks.map(move |block| block.and_then(&finished))));
        }
        let parsers = self.parsers.clone();
        blocks::map_portions(self.files().cloned().collect(), &portions(parsers.len()), move |file, block| {
            let mut rows = parsers[file].parse(&block.text, block.first_line)?;
            rows.tally.legacy_lines = block.legacy_lines;
            finish(&mut rows)?;
            Ok((Stamp { bytes: block.text.len(), hash: xxh3_64(block.text.as_bytes()) }, rows))
        })
    }
}
