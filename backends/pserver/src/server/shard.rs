//! The server's shard of the sparse table, with the working set of its open pass.

use std::collections::HashMap;
use std::fs::File;
use std::io::{PipeWriter, Read, Seek, Write};
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use oarlock_backend::host::{prefetch, zeros};
use oarlock_backend::{ALIGNMENT, PassKeys, SparseRule, SparseTable};
use oarlock_table::{Table, shard_of};

use super::ServerOptions;
use super::staged::{Rows, add};
use crate::geo;
use crate::wire::{FeedPassRequest, MAX_DATA_BYTES, SaveTableReply, TableSettings, VALUE_BYTES, copy_floats};

/// How many rows ahead of its work a loop prefetches.
const AHEAD: usize = 16;
const NO_TABLE: &str = "the table is being loaded, or was lost when that failed";

/// The next pass, while the ranks feed it.
#[derive(Default)]
struct NextPass {
    keys: PassKeys,
    date: Option<u32>,
    /// The ranks that have fed all their keys.
    done: Vec<usize>,
    /// Brings the rows from disk while the open pass trains.
    staging: Option<JoinHandle<Result<()>>>,
}

struct OpenPass {
    keys: PassKeys,
    /// The working set from `first` on, where a row of the usual length fills one cache line.
    values: Vec<f32>,
    first: usize,
}

impl OpenPass {
    fn new(keys: PassKeys, row_len: usize) -> Self {
        let (len, spare) = (keys.keys().len() * row_len, ALIGNMENT / VALUE_BYTES);
        let mut values: Vec<f32> = zeros(len + spare);
        let first = values.as_ptr().align_offset(ALIGNMENT).min(spare);
        values.truncate(first + len);
        Self { keys, values, first }
    }

    fn rows(&self) -> &[f32] {
        &self.values[self.first..]
    }

    fn rows_mut(&mut self) -> &mut [f32] {
        &mut self.values[self.first..]
    }
}

pub(super) struct Shard {
    options: Arc<ServerOptions>,
    table: Option<Arc<Table>>,
    rule: SparseRule,
    /// Whether ranks push differences of whole rows.
    is_geo: bool,
    next: NextPass,
    open: Option<OpenPass>,
    /// For each rank, its pushes by position.
    staged: Vec<Rows>,
    /// The distinct positions of one update, and the sum of the pushes to each.
    pushed: PassKeys,
    sums: Vec<f32>,
    loading: Option<(PipeWriter, JoinHandle<Result<Table>>)>,
    /// The saves that ranks are reading.
    saves: HashMap<usize, File>,
}

#[inline(always)]
fn prefetch_row(rows: &[f32], len: usize, position: Option<usize>) {
    if let Some(position) = position {
        prefetch(rows, position * len);
        prefetch(rows, (position + 1) * len - 1);
    }
}

fn finish<T>(thread: JoinHandle<Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("the table met an internal error"))?
}

impl Shard {
    pub fn new(
        settings: &TableSettings,
        ranks: usize,
        is_geo: bool,
        options: &Arc<ServerOptions>,
    ) -> Result<Self> {
        let table = settings.builder().scratch_folder(&options.scratch_folder).build()?;
        Ok(Self::around(Arc::new(table), ranks, is_geo, options))
    }

    /// The table as of its last pass that ended, unless it was lost in loading.
    pub fn into_table(mut self) -> Option<Arc<Table>> {
        self.drop_fed_pass().ok()?;
        self.table.inspect(|table| _ = table.drop_open_pass())
    }

    pub fn around(table: Arc<Table>, ranks: usize, is_geo: bool, options: &Arc<ServerOptions>) -> Self {
        Self {
            options: Arc::clone(options),
            rule: table.rule(),
            table: Some(table),
            is_geo,
            next: NextPass::default(),
            open: None,
            staged: vec![Rows::default(); ranks],
            pushed: PassKeys::new(),
            sums: Vec::new(),
            loading: None,
            saves: HashMap::new(),
        }
    }

    pub fn table(&self) -> Result<&Arc<Table>> {
        self.table.as_ref().context(NO_TABLE)
    }

    fn check_owns(&self, keys: &[u64]) -> Result<()> {
        let ServerOptions { shard, shards, .. } = *self.options;
        let stray = keys.iter().find(|&&key| shard_of(key, shards) != shard);
        stray.map_or(Ok(()), |key| Err(anyhow!("key {key} belongs to shard {}", shard_of(*key, shards))))
    }

    pub fn feed(&mut self, rank: usize, request: &FeedPassRequest) -> Result<()> {
        let (table, FeedPassRequest { keys, date, more, .. }) = (Arc::clone(self.table()?), request);
        self.check_owns(keys)?;
        let (next, memory) = (&mut self.next, self.options.memory);
        ensure!(!next.done.contains(&rank), "cannot feed a pass: the one fed before it has not begun");
        ensure!(*more || next.done.is_empty() || next.date == *date, "the ranks feed different dates");
        let bytes = (next.keys.keys().len() + keys.len()) * self.rule.row_len() * VALUE_BYTES;
        ensure!(
            bytes <= memory,
            "the pass's rows need more than the server's {memory} bytes: use more servers"
        );
        next.keys.add(keys)?;
        if !more {
            next.done.push(rank);
            next.date = *date;
        }
        if next.done.len() == self.staged.len() {
            let (keys, date) = (next.keys.clone(), next.date);
            let ServerOptions { shard, shards, .. } = *self.options;
            let feed = move || {
                let fed = table.feed_pass(&keys, date);
                fed.with_context(|| {
                    format!("shard {shard}/{shards}, which has 1/{shards} of any limit on the table's keys")
                })
            };
            next.staging = Some(std::thread::Builder::new().spawn(feed)?);
        }
        Ok(())
    }

    pub fn begin(&mut self) -> Result<()> {
        ensure!(self.open.is_none(), "cannot begin a pass: one is open");
        let NextPass { keys, staging, .. } = std::mem::take(&mut self.next);
        finish(staging.context("cannot begin a pass: not every rank has fed it")?)?;
        let mut open = OpenPass::new(keys, self.rule.row_len());
        self.table()?.begin_pass(open.rows_mut())?;
        self.open = Some(open);
        Ok(())
    }

    pub fn end(&mut self) -> Result<()> {
        ensure!(
            self.staged.iter().all(|rows| rows.ids.is_empty()),
            "cannot end a pass: pushes wait for their update"
        );
        let open = self.open.take().context("cannot end a pass: none is open")?;
        self.table()?.end_pass(open.rows())
    }

    pub fn drop_fed_pass(&mut self) -> Result<()> {
        // A pass that is not wanted may as well have failed.
        let _ = std::mem::take(&mut self.next).staging.map(finish);
        self.table()?.drop_fed_pass();
        Ok(())
    }

    fn open(&self) -> Result<&OpenPass> {
        self.open.as_ref().context("no pass is open")
    }

    pub fn pull(&self, keys: &[u64], stored: bool) -> Result<Bytes> {
        let (len, bytes) = (self.rule.row_len(), keys.len() * self.rule.row_len() * VALUE_BYTES);
        ensure!(bytes <= MAX_DATA_BYTES, "a pull gives at most {MAX_DATA_BYTES} bytes");
        let (mut distinct, mut read) = (PassKeys::new(), Vec::new());
        let (positions, rows) = if stored {
            let positions = self.check_owns(keys).and_then(|()| distinct.add(keys))?;
            read.resize(distinct.keys().len() * len, 0.0);
            self.table()?.read(&distinct, &mut read)?;
            (positions, &read[..])
        } else {
            (self.open()?.keys.positions(keys)?, self.open()?.rows())
        };
        let mut values = Vec::with_capacity(bytes);
        for (index, &position) in positions.iter().enumerate() {
            prefetch_row(rows, len, positions.get(index + AHEAD).map(|&later| later as usize));
            values.extend_from_slice(bytemuck::cast_slice(&rows[position as usize * len..][..len]));
        }
        Ok(values.into())
    }

    fn pushed_len(&self) -> usize {
        if self.is_geo { self.rule.row_len() } else { self.rule.pulled_len() }
    }

    pub fn push(&mut self, rank: usize, keys: &[u64], values: &[u8]) -> Result<()> {
        let (len, bytes) = (self.pushed_len(), values.len());
        ensure!(
            bytes == keys.len() * len * VALUE_BYTES,
            "{bytes} bytes are not {len} values for each of {} keys",
            keys.len()
        );
        let positions = self.open()?.keys.positions(keys)?;
        self.staged[rank].extend(positions.into_iter().map(i64::from), values);
        Ok(())
    }

    pub fn replace_rows(&mut self, keys: &[u64], values: &[u8]) -> Result<()> {
        let (len, bytes) = (self.rule.row_len(), values.len());
        ensure!(
            bytes == keys.len() * len * VALUE_BYTES,
            "{bytes} bytes are not the rows of {} keys",
            keys.len()
        );
        let is_finite = values.as_chunks().0.iter().all(|value| f32::from_le_bytes(*value).is_finite());
        ensure!(is_finite, "a row is not finite");
        let open = self.open.as_mut().context("no pass is open")?;
        for (position, row) in
            open.keys.positions(keys)?.into_iter().zip(values.chunks_exact(len * VALUE_BYTES))
        {
            copy_floats(row, &mut open.rows_mut()[position as usize * len..][..len]);
        }
        Ok(())
    }

    /// Adds up the pushes of these ranks, key by key. It fails if the sums cannot be applied.
    pub fn total(&mut self, ranks: Range<usize>) -> Result<()> {
        let (len, Self { open, staged, pushed, sums, .. }) = (self.pushed_len(), self);
        pushed.clear();
        sums.clear();
        let Some(open) = open else { return Ok(()) };
        for rows in &staged[ranks] {
            let (known, numbers) = (pushed.keys().len(), pushed.add(bytemuck::cast_slice(&rows.ids))?);
            if pushed.keys().len() == known + numbers.len() {
                sums.extend_from_slice(&rows.values);
                continue;
            }
            for (number, row) in numbers.into_iter().zip(rows.values.chunks_exact(len)) {
                match sums.get_mut(number as usize * len..(number as usize + 1) * len) {
                    Some(sum) => add(sum, row, 1.0),
                    None => sums.extend_from_slice(row),
                }
            }
        }
        // Without an early exit, this is vectorised.
        if sums.iter().fold(true, |all, sum| all & sum.is_finite()) {
            return Ok(());
        }
        let position = pushed.keys()[sums.iter().position(|sum| !sum.is_finite()).unwrap_or(0) / len];
        Err(anyhow!("the push to key {} is not finite", open.keys.keys()[position as usize]))
    }

    /// Follows `total`.
    pub fn update(&mut self, scale: f32) {
        let (len, rule, positions) = (self.pushed_len(), self.rule, self.pushed.keys());
        let Some(rows) = self.open.as_mut().map(OpenPass::rows_mut) else { return };
        for (index, (&position, sums)) in positions.iter().zip(self.sums.chunks_exact(len)).enumerate() {
            prefetch_row(rows, rule.row_len(), positions.get(index + AHEAD).map(|&later| later as usize));
            let row = &mut rows[position as usize * rule.row_len()..][..rule.row_len()];
            if self.is_geo { geo::add_move(&rule, row, sums) } else { rule.push(row, sums, scale) }
        }
    }

    pub fn discard(&mut self, ranks: Range<usize>) {
        self.staged[ranks].iter_mut().for_each(Rows::clear);
    }

    /// The save goes through a file, so that the table is not held up by a rank that reads slowly.
    pub fn save(&mut self, rank: usize, start: bool) -> Result<SaveTableReply> {
        if start {
            let mut file = tempfile::tempfile_in(&self.options.scratch_folder)
                .context("the server cannot make a temporary file")?;
            self.table()?.save(&mut file)?;
            file.rewind()?;
            self.saves.insert(rank, file);
        }
        let (file, mut data) = (self.saves.get(&rank).context("no save was started")?, Vec::new());
        if file.take(MAX_DATA_BYTES as u64).read_to_end(&mut data)? < MAX_DATA_BYTES {
            self.saves.remove(&rank);
        }
        Ok(SaveTableReply { data: data.into(), more: self.saves.contains_key(&rank) })
    }

    pub fn load(&mut self, data: &[u8], more: bool) -> Result<()> {
        let (mut writer, loader) = match self.loading.take() {
            Some(loading) => loading,
            None => {
                ensure!(
                    self.open.is_none() && self.next.done.is_empty(),
                    "cannot load while a pass is fed or open"
                );
                let (reader, writer) = std::io::pipe()?;
                let table = self.table.take().and_then(Arc::into_inner).context(NO_TABLE)?;
                let ServerOptions { shard, shards, .. } = *self.options;
                (writer, std::thread::Builder::new().spawn(move || table.load_shard(reader, shard, shards))?)
            }
        };
        // A loader that has failed has closed the pipe.
        if writer.write_all(data).is_ok() && more {
            self.loading = Some((writer, loader));
            return Ok(());
        }
        drop(writer);
        self.table = Some(Arc::new(finish(loader)?));
        Ok(())
    }
}
