//! Opened data, and the runs of rows that it gives.

mod mixed;
mod permutation;

use std::iter;

use anyhow::{Context, Result, anyhow};

use super::reader::{Reader, Stamp};
use super::rows::RawRows;
use super::schema::Schema;
pub use mixed::Mixed;

/// What the rows in memory may take, with their shuffle.
pub const BUDGET_BYTES: usize = 1 << 30;
/// What shuffling takes for each row: its class's list, its time with the room to sort by it, and the
/// orders of this epoch and the next.
pub const SHUFFLE_BYTES_PER_ROW: usize = 72;

/// Consecutive rows, ready for the model.
#[derive(Clone, Default)]
pub struct Dataset {
    /// Where the rows come from, for messages.
    pub source: String,
    /// The number of rows.
    pub rows: usize,
    /// The dense columns, row by row.
    pub features: Vec<f32>,
    /// Class numbers or values; empty if the labels were not read.
    pub targets: Vec<f32>,
    /// Each row's weight, if rows have one.
    pub weights: Option<Vec<f32>>,
    /// Row by row, and within a row slot by slot.
    pub keys: Vec<u64>,
    /// Where each slot of each row starts in `keys`, and the end. Empty if there are no slots.
    pub key_offsets: Vec<usize>,
}

/// Data that has been opened and checked. It has at least one row.
pub struct Source {
    pub(crate) name: String,
    pub(crate) rows: usize,
    pub(crate) has_weights: bool,
    pub(crate) digest: u64,
    pub(crate) bytes_per_row: usize,
    pub(crate) is_held_whole: bool,
    pub(crate) has_only_categories: bool,
    pub(crate) store: Store,
}

pub(crate) enum Store {
    Kept(Vec<RawRows>),
    /// Read again each time, and compared block by block with what the survey saw.
    Files {
        reader: Reader,
        stamps: Vec<Stamp>,
        schema: Box<Schema>,
    },
}

type Windows<'a> = Box<dyn Iterator<Item = Result<Dataset>> + Send + 'a>;

impl Source {
    /// Where the rows come from, for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Whether each row has a weight.
    pub fn has_weights(&self) -> bool {
        self.has_weights
    }

    /// A hash of the rows' values, however the files spell or split them.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// What a row takes in a [`Dataset`], on average. At least 1.
    pub fn bytes_per_row(&self) -> usize {
        self.bytes_per_row
    }

    /// Whether its format is read into memory whole, however large it is.
    pub fn is_held_whole(&self) -> bool {
        self.is_held_whole
    }

    /// Whether its keys are so few that a model cannot know a row by them, as it can by ids.
    pub fn has_only_categories(&self) -> bool {
        self.has_only_categories
    }

    /// All the rows at once.
    pub fn whole(&self) -> Result<Dataset> {
        self.windows(self.rows).next().context("there are no rows")?
    }

    /// All the rows at once, without holding them twice.
    pub fn into_whole(mut self) -> Result<Dataset> {
        let Store::Kept(blocks) = &mut self.store else { return self.whole() };
        let mut blocks = std::mem::take(blocks);
        // Images come as one block, whose features need no copy.
        let features =
            if let [only] = &mut blocks[..] { Some(std::mem::take(&mut only.features)) } else { None };
        let whole =
            self.regroup(blocks.into_iter().map(Ok), self.rows).next().context("there are no rows")??;
        Ok(Dataset { features: features.unwrap_or(whole.features), ..whole })
    }

    /// Every row in file order, in runs of exactly `rows` but the last. An error ends them.
    pub fn windows(&self, rows: usize) -> impl Iterator<Item = Result<Dataset>> + Send + '_ {
        match &self.store {
            Store::Kept(blocks) => self.regroup(blocks.iter().map(Ok), rows),
            Store::Files { reader, stamps, schema } => match reader.read(schema.encoder()) {
                Ok(blocks) => self.regroup(self.unchanged(blocks, stamps), rows),
                Err(error) => Box::new(iter::once(Err(error))),
            },
        }
    }

    fn changed(&self) -> String {
        format!("{} has changed since it was opened, or cannot be read again", self.name)
    }

    fn unchanged<'a>(
        &'a self,
        mut blocks: impl Iterator<Item = Result<(Stamp, RawRows)>> + Send + 'a,
        stamps: &'a [Stamp],
    ) -> impl Iterator<Item = Result<RawRows>> + Send + 'a {
        stamps.iter().enumerate().map(move |(index, expected)| {
            let block = blocks.next().transpose().with_context(|| self.changed())?;
            let has_grown = index + 1 == stamps.len() && blocks.next().is_some();
            let block = block.filter(|(stamp, _)| stamp == expected && !has_grown);
            Ok(block.with_context(|| self.changed())?.1)
        })
    }

    fn regroup<'a, B: std::borrow::Borrow<RawRows> + Send + 'a>(
        &'a self,
        mut blocks: impl Iterator<Item = Result<B>> + Send + 'a,
        rows: usize,
    ) -> Windows<'a> {
        let (mut current, mut left) = (None::<(B, Position)>, self.rows);
        let mut next_window = move |rows: usize| {
            let mut window = Dataset::like(self);
            while window.rows < rows {
                match &mut current {
                    Some((block, at)) if at.row < B::borrow(block).rows => {
                        window.fill_from(B::borrow(block), at, rows);
                    }
                    _ => {
                        let block = blocks.next().unwrap_or_else(|| Err(anyhow!(self.changed())))?;
                        current = Some((block, Position::default()));
                    }
                }
            }
            Ok(window)
        };
        Box::new(iter::from_fn(move || {
            let count = rows.max(1).min(left);
            let window: Result<_> = (count > 0).then(|| next_window(count))?;
            left = if window.is_ok() { left - count } else { 0 };
            Some(window)
        }))
    }
}

/// How far a block has been copied.
#[derive(Default)]
struct Position {
    row: usize,
    key: usize,
}

impl Dataset {
    /// No rows yet, of the kind that `source` has.
    fn like(source: &Source) -> Self {
        Self { source: source.name.clone(), weights: source.has_weights.then(Vec::new), ..Self::default() }
    }

    /// Copies rows until the block ends or there are `full` of them.
    fn fill_from(&mut self, block: &RawRows, at: &mut Position, full: usize) {
        let wanted = full - self.rows;
        let rows = at.row..block.rows.min(at.row + wanted);
        let append = |output: &mut Vec<f32>, values: &[f32]| {
            let width = values.len() / block.rows;
            output.reserve_exact(wanted * width);
            output.extend_from_slice(&values[rows.start * width..rows.end * width]);
        };
        append(&mut self.features, &block.features);
        append(&mut self.targets, block.labels.targets());
        if let Some(weights) = &mut self.weights {
            append(weights, &block.weights);
        }
        let slots = block.counts.len() / block.rows;
        if slots > 0 {
            if self.rows == 0 {
                self.key_offsets.reserve_exact(full * slots + 1);
                self.key_offsets.push(0);
                self.keys.reserve(full * block.keys.len().div_ceil(block.rows).min(slots));
            }
            let mut end = self.keys.len();
            self.key_offsets.extend(block.counts[rows.start * slots..rows.end * slots].iter().map(
                |&count| {
                    end += usize::from(count);
                    end
                },
            ));
            let count = end - self.keys.len();
            self.keys.extend_from_slice(&block.keys[at.key..at.key + count]);
            at.key += count;
        }
        self.rows += rows.len();
        at.row = rows.end;
    }
}
