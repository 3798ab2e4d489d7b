//! Dividing files among ranks. Each gets one stretch of about the same number of bytes, in rank order.

use std::ops::Range;

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

use super::files::DataFile;
use crate::peers::{Peers, gather};

/// Less than this many blocks are read sooner than ranks could agree on them.
const FEWEST_BLOCKS: u64 = 32;
/// Ranks compare this many samples of the bytes, which are spread evenly over all files.
const SAMPLES: u64 = 64;
const SAMPLE_BYTES: u64 = 4 << 10;

/// A file or a part of one, by its position among the files.
#[derive(Clone)]
pub struct Portion {
    pub file: usize,
    /// `None` for the whole file.
    pub span: Option<Span>,
}

/// About where a part of a file lies. Its reader moves both ends to the start of a row.
#[derive(Clone)]
pub struct Span {
    pub bytes: Range<u64>,
    pub file_bytes: u64,
    /// Its first line's number in the file, if that is text.
    pub first_line: usize,
}

impl Portion {
    /// Each of `count` files, whole.
    pub fn all(count: usize) -> Vec<Self> {
        (0..count).map(|file| Self { file, span: None }).collect()
    }

    /// Its part of a file that has this many rows, and can be read from any of them.
    pub fn of_rows(&self, rows: usize) -> Range<usize> {
        let Some(Span { bytes, file_bytes, .. }) = &self.span else { return 0..rows };
        let row = |byte: u64| (rows as u128 * u128::from(byte) / u128::from(*file_bytes)) as usize;
        row(bytes.start)..row(bytes.end)
    }
}

/// This rank's portions, unless the files are better read by each rank alone, or the ranks' files differ.
///
/// `parsing` says how the files will be read, and `can_cut` whether one can be read from its middle.
pub fn divide(
    files: &[&DataFile],
    parsing: &str,
    can_cut: impl Fn(&DataFile) -> bool,
    peers: &dyn Peers,
) -> Result<Option<Vec<Portion>>> {
    let total: u64 = files.iter().map(|file| file.bytes).sum();
    let block_bytes = files.first().and_then(|file| file.block_bytes).unwrap_or(super::BLOCK_BYTES);
    if total / FEWEST_BLOCKS < block_bytes.max(1) as u64 || !files.iter().all(|file| file.is_on_disk()) {
        return Ok(None);
    }
    let Some((own, all)) = gather(peers, outline(files, parsing, total))? else { return Ok(None) };
    let is_one_piece = matches!(files, [only] if !can_cut(only));
    if is_one_piece || all.iter().any(|&other| other != own) {
        return Ok(None);
    }
    let border = |rank: usize| (u128::from(total) * rank as u128 / peers.size() as u128) as u64;
    let (share, mut end) = (border(peers.rank())..border(peers.rank() + 1), 0);
    let portion = |(index, file): (usize, &&DataFile)| {
        let start = end;
        end += file.bytes;
        let bytes = share.start.clamp(start, end) - start..share.end.clamp(start, end) - start;
        if file.bytes == 0 {
            // Some rank must open it, as an empty file may be a fault.
            share.contains(&start.min(total - 1)).then_some(Portion { file: index, span: None })
        } else if bytes.is_empty() {
            None
        } else if bytes != (0..file.bytes) && can_cut(file) {
            Some(Portion { file: index, span: Some(Span { bytes, file_bytes: file.bytes, first_line: 1 }) })
        } else {
            bytes.contains(&(file.bytes / 2)).then_some(Portion { file: index, span: None })
        }
    };
    Ok(Some(files.iter().enumerate().filter_map(portion).collect()))
}

/// A hash of the files' lengths and of samples of their bytes. Their names may differ from host to host.
fn outline(files: &[&DataFile], parsing: &str, total: u64) -> Result<u64> {
    let (mut hash, mut start) = (Xxh3::new(), 0u64);
    hash.update(parsing.as_bytes());
    let gap = total.div_ceil(SAMPLES);
    for file in files {
        hash.update(&file.bytes.to_le_bytes());
        for position in (start.next_multiple_of(gap) - start..file.bytes).step_by(gap as usize) {
            hash.update(&file.stored_bytes_at(position, SAMPLE_BYTES)?);
        }
        start += file.bytes;
    }
    Ok(hash.digest())
}
