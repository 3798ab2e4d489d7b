//! The caller's data for one run, and how it is shared out among the places.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use oarlock_backend::internal::Picked;
use oarlock_backend::{Growable, Lod, Tensor};
use oarlock_ir::{Layout, Place, VarType};

#[derive(Clone, Debug, Default)]
enum Selection<'a> {
    #[default]
    All,
    Range(Range<usize>),
    Listed(&'a [usize]),
}

/// Data that many runs take their batches from, and that never changes.
///
/// A GPU that is [fed](Feed::with_resident) from it keeps a copy, so that only row numbers travel. It does
/// so only while it has memory to spare: when the data does not fit, or anything else needs the room, the
/// batches come from the host. On CPU places, and for sequences, it is fed like any tensor.
#[derive(Clone, Debug)]
pub struct Resident(Arc<Tensor>);

impl Resident {
    /// Takes the data. No device has a copy until it is first fed.
    pub fn new(tensor: Tensor) -> Self {
        Self(Arc::new(tensor))
    }

    /// The data.
    pub fn tensor(&self) -> &Tensor {
        &self.0
    }
}

#[derive(Clone, Copy, Debug)]
struct Entry<'a> {
    name: &'a str,
    tensor: &'a Tensor,
    resident: Option<&'a Resident>,
}

/// The inputs of one run, by name. It borrows its tensors, and for up to eight allocates nothing.
///
/// Inputs with a row axis make up the batch; for sequences, a row is an outermost sequence. Each
/// place copies its own share of the rows, so a feed may hold a whole data set and pick a batch.
#[derive(Clone, Debug, Default)]
pub struct Feed<'a> {
    // Not a `SmallVec`, which would keep a feed from being used with shorter-lived rows.
    first_entries: [Option<Entry<'a>>; 8],
    more_entries: Vec<Entry<'a>>,
    selection: Selection<'a>,
    shares: Option<&'a [usize]>,
}

impl<'a> Feed<'a> {
    /// A feed with no inputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input.
    #[must_use]
    pub fn with(self, name: &'a str, tensor: &'a Tensor) -> Self {
        self.with_entry(Entry { name, tensor, resident: None })
    }

    /// Adds an input that a device may keep a copy of.
    #[must_use]
    pub fn with_resident(self, name: &'a str, data: &'a Resident) -> Self {
        self.with_entry(Entry { name, tensor: data.tensor(), resident: Some(data) })
    }

    /// Makes the batch this run of the rows.
    #[must_use]
    pub fn range(self, rows: Range<usize>) -> Self {
        Self { selection: Selection::Range(rows), ..self }
    }

    /// Makes the batch these rows, in this order.
    #[must_use]
    pub fn select(self, rows: &'a [usize]) -> Self {
        Self { selection: Selection::Listed(rows), ..self }
    }

    /// Gives each place this many consecutive rows of the batch. By default each takes
    /// `ceil(rows / places)` for as long as the rows last.
    #[must_use]
    pub fn split(self, shares: &'a [usize]) -> Self {
        Self { shares: Some(shares), ..self }
    }

    fn with_entry(mut self, entry: Entry<'a>) -> Self {
        match self.first_entries.iter_mut().find(|entry| entry.is_none()) {
            Some(free) => *free = Some(entry),
            None => self.more_entries.push(entry),
        }
        self
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'a>> {
        self.first_entries.iter().map_while(|entry| *entry).chain(self.more_entries.iter().copied())
    }

    fn entry(&self, name: &str) -> Result<Entry<'a>> {
        self.entries().find(|entry| entry.name == name).with_context(|| format!("input `{name}` is not fed"))
    }

    pub(crate) fn get(&self, name: &str) -> Result<&'a Tensor> {
        self.entry(name).map(|entry| entry.tensor)
    }

    /// Checks the feed against the `declared` inputs, and writes each place's number of rows.
    pub(crate) fn share_out(&self, declared: &[(Arc<str>, VarType)], shares: &mut [usize]) -> Result<()> {
        let available = self.available_rows(declared)?;
        let rows = match (&self.selection, available) {
            (_, None) => 0,
            (Selection::All, Some(available)) => available,
            (Selection::Range(range), Some(available)) => {
                ensure!(
                    range.start <= range.end && range.end <= available,
                    "rows {range:?} are not among the {available} fed"
                );
                range.len()
            }
            (Selection::Listed(rows), Some(available)) => match rows.iter().find(|&&row| row >= available) {
                Some(row) => bail!("row {row} is not among the {available} fed"),
                None => rows.len(),
            },
        };
        if let Some(given) = self.shares {
            let adds_up = given.iter().try_fold(0, |sum: usize, &share| sum.checked_add(share)) == Some(rows);
            ensure!(
                given.len() == shares.len() && adds_up,
                "{given:?} does not split {rows} rows over {} places",
                shares.len()
            );
            shares.copy_from_slice(given);
        } else {
            let places = shares.len();
            Place::all(places).for_each(|place| shares[place.0] = place.dealt_rows(rows, places).len());
        }
        Ok(())
    }

    fn available_rows(&self, declared: &[(Arc<str>, VarType)]) -> Result<Option<usize>> {
        let mut first = None;
        for (index, Entry { name, tensor, .. }) in self.entries().enumerate() {
            ensure!(
                self.entries().take(index).all(|entry| entry.name != name),
                "input `{name}` is fed twice"
            );
            let Some((_, ty)) = declared.iter().find(|input| *input.0 == *name) else {
                let known: Vec<&str> = declared.iter().map(|input| &*input.0).collect();
                bail!("`{name}` is fed, but the inputs are {known:?}");
            };
            ensure!(fits(tensor, ty), "input `{name}` must be {ty}, but is fed {}", tensor.var_type());
            if ty.has_rows() {
                let rows = if ty.is_growable() { tensor.lod().sequences() } else { tensor.shape()[0] };
                let (other, expected) = *first.get_or_insert((name, rows));
                ensure!(rows == expected, "input `{name}` has {rows} rows, but `{other}` has {expected}");
            }
        }
        Ok(first.map(|(_, rows)| rows))
    }
}

fn fits(tensor: &Tensor, ty: &VarType) -> bool {
    let (levels, dims) = match ty.layout() {
        Layout::Fixed => (0, Some(tensor.shape())),
        Layout::Sequences { levels, .. } => (levels, tensor.shape().get(1..)),
        _ => (0, tensor.shape().get(1..)),
    };
    tensor.dtype() == ty.dtype() && dims == Some(ty.dims()) && tensor.lod().levels().len() == levels
}

/// What one feed op copies.
pub(crate) struct Share {
    pub name: Arc<str>,
    /// The place's part of the batch; `None` for an input that goes whole to every place.
    pub batch_rows: Option<Range<usize>>,
    pub entry_bytes: usize,
}

impl Share {
    pub fn source<'a>(&self, feed: &Feed<'a>) -> Result<Source<'a>> {
        let rows = match (&feed.selection, self.batch_rows.clone()) {
            (_, None) => Selection::All,
            (Selection::All, Some(rows)) => Selection::Range(rows),
            (Selection::Range(batch), Some(rows)) => {
                Selection::Range(batch.start + rows.start..batch.start + rows.end)
            }
            (Selection::Listed(batch), Some(rows)) => Selection::Listed(&batch[rows]),
        };
        let Entry { tensor, resident, .. } = feed.entry(&self.name)?;
        Ok(Source { tensor, resident, rows, entry_bytes: self.entry_bytes })
    }
}

/// Some rows of a fed tensor.
pub(crate) struct Source<'a> {
    tensor: &'a Tensor,
    resident: Option<&'a Resident>,
    rows: Selection<'a>,
    entry_bytes: usize,
}

impl Source<'_> {
    pub fn write(&self, mut to: &mut [u8]) {
        let from = self.tensor.as_bytes();
        if matches!(self.rows, Selection::All) {
            return to.copy_from_slice(from);
        }
        self.for_each_run(|rows| {
            let entries = self.tensor.lod().rows_of(rows);
            let run = &from[entries.start * self.entry_bytes..entries.end * self.entry_bytes];
            let (head, tail) = std::mem::take(&mut to).split_at_mut(run.len());
            head.copy_from_slice(run);
            to = tail;
        });
    }

    pub fn write_sequences(&self, to: &mut Growable) -> Result<()> {
        to.build_lod(|lod| self.append_lod(lod))?;
        to.upload_values(&mut |bytes| self.write(bytes))
    }

    /// Replaces `lod` by that of these rows.
    pub fn write_lod(&self, lod: &mut Lod) {
        lod.reset(self.tensor.lod().levels().len());
        self.append_lod(lod);
    }

    /// The whole data and the rows of it, if a device may keep it. An input without rows counts as one row.
    pub fn of_resident(&self) -> Option<(&Arc<Tensor>, Picked<'_>)> {
        let rows = match &self.rows {
            Selection::All => Picked::Run(0..1),
            Selection::Range(rows) => Picked::Run(rows.clone()),
            Selection::Listed(rows) => Picked::Listed(rows),
        };
        Some((&self.resident?.0, rows))
    }

    fn append_lod(&self, lod: &mut Lod) {
        self.for_each_run(|rows| lod.append(self.tensor.lod(), rows));
    }

    fn for_each_run(&self, mut visit: impl FnMut(Range<usize>)) {
        match &self.rows {
            Selection::All => visit(0..self.tensor.lod().sequences()),
            Selection::Range(rows) => visit(rows.clone()),
            Selection::Listed(rows) => rows.iter().for_each(|&row| visit(row..row + 1)),
        }
    }
}
