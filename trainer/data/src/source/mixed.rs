//! Mixing more rows than memory holds.
//!
//! One pass deals every row to a window at random, and writes the windows to a temporary file. Each is
//! then a fair sample of the whole input, however that was sorted, and fits in memory to be shuffled.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};

use super::dataset::Dataset;
use super::packing::RowShape;
use super::permutation::Permutation;
use super::windows::Source;

/// How much is read from the source at a time.
const READ_BYTES: usize = 4 << 20;
/// A window's rows wait in memory until there are enough for one write.
const CHUNK_BYTES: std::ops::RangeInclusive<usize> = 1 << 10..=1 << 20;

/// Where a chunk lies in the file. Each chunk begins with the link to the one before it in its window, so
/// that memory holds only the last. A length of 0 ends the chain.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Link {
    offset: u64,
    length: u64,
}

/// A source's [own](Source::own) rows, dealt to windows.
pub struct Mixed {
    /// It has no name, so nobody else can open it and a kill leaves nothing behind.
    file: File,
    file_bytes: u64,
    last_chunks: Vec<Link>,
    shape: RowShape,
    /// Of all ranks.
    rows: usize,
    own_rows: usize,
    window_rows: usize,
    seed: u64,
}

impl Mixed {
    /// Each window costs some memory while the rows are dealt, so smaller windows than this save none.
    pub fn fewest_window_rows(rows: usize) -> usize {
        rows.div_ceil(1 << 14)
    }

    /// Every window but the last gets exactly `window_rows`, over all ranks. The rows must have their labels.
    pub fn new(source: Source, window_rows: usize, seed: u64) -> Result<Self> {
        ensure!(window_rows > 0, "a window needs at least one row");
        let (own, rows_before) = source.own();
        let no_room = || {
            format!(
                "cannot write {:.1} GB to {} to mix the rows: set TMPDIR to a folder with room, or pass \
                 --no-shuffle if they are in random order",
                own.rows as f64 * source.bytes_per_row as f64 / 1e9,
                std::env::temp_dir().display()
            )
        };
        let windows = source.rows.div_ceil(window_rows);
        let mut mixed = Self {
            file: tempfile::tempfile().with_context(no_room)?,
            file_bytes: 0,
            last_chunks: vec![Link::zeroed(); windows],
            shape: RowShape::of(&source.no_rows()),
            rows: source.rows,
            own_rows: own.rows,
            window_rows,
            seed,
        };
        let window_bytes = window_rows.saturating_mul(source.bytes_per_row);
        let chunk_bytes = (window_bytes / windows).clamp(*CHUNK_BYTES.start(), *CHUNK_BYTES.end());
        let (mut waiting, positions) = (vec![Vec::new(); windows], Permutation::new(source.rows, seed));
        let run_rows = READ_BYTES.div_ceil(source.bytes_per_row);
        for (first, run) in (rows_before..).step_by(run_rows).zip(own.windows(run_rows)) {
            let run = run?;
            mixed.shape = RowShape::of(&run);
            for row in 0..run.rows {
                let window = positions.at(first + row) / window_rows;
                mixed.shape.pack(&run, row, &mut waiting[window]);
                if waiting[window].len() >= chunk_bytes {
                    mixed.write(window, &mut waiting[window]).with_context(no_room)?;
                }
            }
        }
        for (window, bytes) in waiting.iter_mut().enumerate() {
            mixed.write(window, bytes).with_context(no_room)?;
        }
        Ok(mixed)
    }

    /// The window that stands at `index` in an epoch. A short one is always the last.
    pub fn window(&self, epoch: usize, index: usize) -> Result<Dataset> {
        let full = self.rows / self.window_rows;
        let order = Permutation::new(full, self.seed ^ (epoch as u64).rotate_left(32));
        let window = if index < full { order.at(index) } else { index };
        self.read(window).context("cannot read the mixed rows back from their temporary file")
    }

    fn write(&mut self, window: usize, bytes: &mut Vec<u8>) -> Result<()> {
        let length = bytes.len() as u64;
        if length > 0 {
            self.file.write_all_at(bytes_of(&self.last_chunks[window]), self.file_bytes)?;
            self.file.write_all_at(bytes, self.file_bytes + size_of::<Link>() as u64)?;
            self.last_chunks[window] = Link { offset: self.file_bytes, length };
            self.file_bytes += size_of::<Link>() as u64 + length;
            bytes.clear();
        }
        Ok(())
    }

    fn read(&self, window: usize) -> Result<Dataset> {
        let (mut chain, mut link) = (Vec::new(), self.last_chunks[window]);
        while link.length > 0 {
            chain.push(link);
            let offset = link.offset;
            self.file.read_exact_at(bytes_of_mut(&mut link), offset)?;
        }
        let rows = self.window_rows.min(self.rows - window * self.window_rows);
        let expected = (rows as u128 * self.own_rows as u128 / self.rows as u128) as usize;
        let (mut data, mut bytes) = (self.shape.with_room(expected), Vec::new());
        // In the source's order, which does not depend on where the chunks end.
        for link in chain.iter().rev() {
            bytes.resize(link.length as usize, 0);
            self.file.read_exact_at(&mut bytes, link.offset + size_of::<Link>() as u64)?;
            let mut rest = bytes.as_slice();
            while !rest.is_empty() {
                self.shape.unpack(&mut rest, &mut data)?;
            }
        }
        Ok(data)
    }
}
