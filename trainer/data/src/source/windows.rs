//! Opened data, and the runs of rows that it gives.

use std::iter;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use oarlock_messages::{Cancel, Cancelled};

use super::dataset::{Dataset, Position};
use super::dealing::Dealing;
use crate::peers::Peers;
use crate::rows::raw::RawRows;
use crate::rows::reader::{Reader, Stamp};
use crate::schema::Schema;
use crate::tabular::KeyCount;

/// What the rows in memory may take, with their shuffle.
pub const BUDGET_BYTES: usize = 1 << 30;
/// What shuffling takes for each row: its class's list, its time with the room to sort by it, and the
/// orders of this epoch and the next.
pub const SHUFFLE_BYTES_PER_ROW: usize = 72;

/// Data that has been opened and checked. It has at least one row.
pub struct Source {
    pub(crate) name: String,
    pub(crate) rows: usize,
    pub(crate) has_weights: bool,
    pub(crate) digest: u64,
    pub(crate) bytes_per_row: usize,
    pub(crate) is_held_whole: bool,
    pub(crate) has_only_categories: bool,
    pub(crate) key_counts: Vec<KeyCount>,
    pub(crate) store: Store,
    pub(crate) share: Option<Share>,
    pub(crate) cancel: Cancel,
}

/// The consecutive rows that this rank reads for all. There may be none.
pub(crate) struct Share {
    pub rows: Box<Source>,
    pub rows_before: usize,
    pub peers: Arc<dyn Peers>,
}

pub(crate) enum Store {
    Kept(Vec<RawRows>),
    Files(Files),
}

/// Rows that are read again each time, and compared block by block with what the survey saw, if it saw them all.
#[derive(Clone)]
pub(crate) struct Files {
    pub reader: Arc<Reader>,
    pub stamps: Option<Arc<[Stamp]>>,
    pub schema: Arc<Schema>,
    pub dealing: Option<Dealing>,
}

type Blocks<'a> = Box<dyn Iterator<Item = Result<RawRows>> + Send + 'a>;

fn changed(name: &str) -> String {
    format!("{name} has changed since it was opened, or cannot be read again")
}

impl Files {
    pub fn dealt(&self, dealing: Dealing) -> Self {
        Self { dealing: Some(dealing), ..self.clone() }
    }

    fn blocks(&self) -> Result<Blocks<'_>> {
        let (mut blocks, name) = (self.reader.read(self.schema.encoder())?, &self.reader.name);
        let mut dealer = self.dealing.as_ref().map(Dealing::dealer);
        let mut deal = move |rows| if let Some(deal) = &mut dealer { deal(rows) } else { rows };
        let mut next = move || match blocks.next().transpose() {
            Err(error) if !error.is::<Cancelled>() => Err(error.context(changed(name))),
            block => block,
        };
        let Some(stamps) = &self.stamps else {
            return Ok(Box::new(iter::from_fn(move || {
                Some(next().transpose()?.map(|(_, rows)| deal(rows)))
            })));
        };
        Ok(Box::new(stamps.iter().enumerate().map(move |(index, expected)| {
            let block = next()?;
            let has_grown = index + 1 == stamps.len() && next()?.is_some();
            let block = block.filter(|(stamp, _)| stamp == expected && !has_grown);
            Ok(deal(block.with_context(|| changed(name))?.1))
        })))
    }
}

type Windows<'a> = Box<dyn Iterator<Item = Result<Dataset>> + Send + 'a>;

impl Source {
    /// Where the rows come from, for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What stops work on these rows.
    pub fn cancel(&self) -> &Cancel {
        &self.cancel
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

    /// For data that a tabular model is to score or predict: how many of each category's values are new to it.
    pub fn key_counts(&self) -> &[KeyCount] {
        &self.key_counts
    }

    /// All the rows at once.
    pub fn whole(&self) -> Result<Dataset> {
        self.runs(iter::once(self.rows)).next().context("there are no rows")?
    }

    /// The ranks that have each read a share of the rows, if they have.
    pub fn peers(&self) -> Option<&Arc<dyn Peers>> {
        self.share.as_ref().map(|share| &share.peers)
    }

    /// The rows that this rank reads, which may be none, and the number before them. Without
    /// [`peers`](Self::peers), they are all rows.
    pub fn own(&self) -> (&Self, usize) {
        self.share.as_ref().map_or((self, 0), |share| (&share.rows, share.rows_before))
    }

    /// All of its [`own`](Self::own) rows at once, without holding them twice.
    pub fn into_own_rows(mut self) -> Result<Dataset> {
        if let Some(share) = self.share.take() {
            return share.rows.into_own_rows();
        }
        let Store::Kept(blocks) = &mut self.store else { return self.whole() };
        let mut blocks = std::mem::take(blocks);
        // Images come as one block, whose features need no copy.
        let features =
            if let [only] = &mut blocks[..] { Some(std::mem::take(&mut only.features)) } else { None };
        let mut whole = self.regroup(blocks.into_iter().map(Ok), iter::once(self.rows));
        let whole = whole.next().context("there are no rows")??;
        Ok(Dataset { features: features.unwrap_or(whole.features), ..whole })
    }

    /// Every row in file order, in runs of exactly `rows` but the last. An error ends them.
    pub fn windows(&self, rows: usize) -> impl Iterator<Item = Result<Dataset>> + Send + '_ {
        let rows = rows.max(1);
        self.runs((0..self.rows).step_by(rows).map(move |start| rows.min(self.rows - start)))
    }

    /// For each of those [`windows`](Self::windows), the rows that are its [`own`](Self::own).
    pub fn own_windows(&self, rows: usize) -> impl Iterator<Item = Result<Dataset>> + Send + '_ {
        let ((own, before), rows) = (self.own(), rows.max(1));
        let within = move |row: usize| row.clamp(before, before + own.rows);
        own.runs((0..self.rows).step_by(rows).map(move |it| within(it.saturating_add(rows)) - within(it)))
    }

    fn runs<'a>(&'a self, lengths: impl Iterator<Item = usize> + Send + 'a) -> Windows<'a> {
        match &self.store {
            Store::Kept(blocks) => self.regroup(blocks.iter().map(Ok), lengths),
            Store::Files(files) => match files.blocks() {
                Ok(blocks) => self.regroup(blocks, lengths),
                Err(error) => Box::new(iter::once(Err(error))),
            },
        }
    }

    /// An empty run of its kind of rows.
    pub(super) fn no_rows(&self) -> Dataset {
        Dataset { weights: self.has_weights.then(Vec::new), ..Dataset::default() }
    }

    /// The blocks, of which those in memory are moved out.
    pub(super) fn take_blocks(&mut self) -> Result<Blocks<'_>> {
        let unless_cancelled = |block| Ok(self.cancel.check().map(|()| block)?);
        match &mut self.store {
            Store::Kept(blocks) => Ok(Box::new(std::mem::take(blocks).into_iter().map(unless_cancelled))),
            Store::Files(files) => files.blocks(),
        }
    }

    fn regroup<'a, B: std::borrow::Borrow<RawRows> + Send + 'a>(
        &'a self,
        mut blocks: impl Iterator<Item = Result<B>> + Send + 'a,
        lengths: impl Iterator<Item = usize> + Send + 'a,
    ) -> Windows<'a> {
        let mut current = None::<(B, Position)>;
        let mut next_window = move |rows: usize| {
            let mut window = self.no_rows();
            while window.rows < rows {
                match &mut current {
                    Some((block, at)) if at.row < B::borrow(block).rows => {
                        window.fill_from(B::borrow(block), at, rows);
                    }
                    _ => {
                        self.cancel.check()?;
                        let block = blocks.next().unwrap_or_else(|| Err(anyhow!(changed(&self.name))))?;
                        current = Some((block, Position::default()));
                    }
                }
            }
            Ok(window)
        };
        Box::new(lengths.scan(false, move |has_failed, rows| {
            let window: Result<_> = (!*has_failed).then(|| next_window(rows))?;
            *has_failed = window.is_err();
            Some(window)
        }))
    }
}
