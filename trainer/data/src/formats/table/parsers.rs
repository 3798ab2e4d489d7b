//! Reads whole blocks of a text file or a frame.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytemuck::cast_slice;
use xxhash_rust::xxh3::Xxh3;

use super::body::Lines;
use super::cells::Cells;
use super::record::FrameRow;
use crate::frames::{Block, Frame};
use crate::rows::raw::RawRows;
use crate::rows::reader::{Blocks, Decoder, Parser, Stamp};
use crate::text::blocks::TextFile;
use crate::text::decoding::count_lines;
use crate::text::files::DataFile;
use crate::text::portions::Portion;
use crate::workers;

pub struct TextParser {
    pub file: TextFile,
    pub lines: Lines,
    pub cells: Cells,
}

impl Parser for TextParser {
    fn file(&self) -> &TextFile {
        &self.file
    }

    fn parse(&self, text: &str, first_line: usize) -> Result<RawRows> {
        let width = self.lines.table.layout.names.len();
        let mut output = self.cells.no_rows((count_lines(text.as_bytes()) + 1).min(text.len() / width + 1));
        let others = self.lines.for_each_row(text, first_line, |row| self.cells.append(&mut output, row))?;
        output.tally.add(&others);
        Ok(output)
    }
}

/// Each frame, with what reads its rows.
pub struct FrameDecoder(pub Vec<(Arc<Frame>, Arc<Cells>)>);

impl Decoder for FrameDecoder {
    fn stored_bytes(&self) -> u64 {
        self.0.iter().map(|(frame, _)| frame.bytes).sum()
    }

    fn files(&self) -> Vec<Option<&DataFile>> {
        self.0.iter().map(|(frame, _)| frame.file()).collect()
    }

    fn blocks(&self, portions: &[Portion]) -> Result<Blocks> {
        let parts: Vec<_> = portions.iter().map(|it| (self.0[it.file].clone(), it.clone())).collect();
        let blocks = workers::chained(
            parts.clone(),
            |((frame, _), _)| frame.name.clone(),
            |((frame, cells), portion)| {
                frame.blocks_of(portion.of_rows(frame.rows), &cells.positions.columns())
            },
        );
        workers::in_order(blocks, move |(index, block)| {
            let ((frame, cells), _) = &parts[index];
            decode(frame, cells, &block).with_context(|| frame.name.clone())
        })
    }
}

fn decode(frame: &Frame, cells: &Cells, block: &Block) -> Result<(Stamp, RawRows)> {
    let (columns, first_row, mut rows) = (&block.columns(), block.first_row, cells.no_rows(block.rows));
    (0..block.rows).try_for_each(|row| cells.append(&mut rows, &FrameRow { columns, first_row, row }))?;
    let mut hash = Xxh3::new();
    hash.update(cast_slice(&rows.numbers));
    hash.update(cast_slice(&rows.weights));
    hash.update(cast_slice(&rows.counts));
    [&rows.keys, &rows.unscaled, &rows.labels.fingerprints()]
        .iter()
        .for_each(|it| hash.update(cast_slice(it)));
    let bytes = (frame.bytes as f64 * block.rows as f64 / frame.rows as f64).ceil() as usize;
    Ok((Stamp { bytes, hash: hash.digest() }, rows))
}
