//! Readying rows beside the training: one thread reads the next window, another shuffles it, cuts it
//! into passes and feeds their keys to the table.
//!
//! Where ranks have each read a share, the second thread asks for the other ranks' rows. The training thread
//! exchanges them between passes, so that all ranks do so at the same step, and none is left waiting when they stop.

use std::iter;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, Scope};

use anyhow::{Context, Result};
use oarlock_data::{AllGather, Dataset, Loss, Mixed, Scattered, Source};
use oarlock_engine::{Feed, PassKeys, SparseTable};

use super::shuffle::Shuffler;
use crate::course::{Course, Stretch};
use crate::model::{Inputs, Model, gather, history_places};
use crate::ranks::{RowExchange, wait_for_readers};

/// The keys of a pass, repeats included, unless the user says otherwise. More would save few
/// lookups, and the working set would fall out of the caches.
const PASS_KEYS: usize = 1 << 20;
/// Beside its `embedx`: the working set, the numbering of the keys, and the table's staging.
const PASS_BYTES_PER_KEY: u64 = 232;
const READER_FAILED: &str = "the thread that reads the data has failed";

/// Rows that train with no change of working set: whole updates.
pub struct Pass {
    inputs: Arc<Inputs>,
    order: Option<Vec<usize>>,
    /// Positions in `order`, or in the inputs if there is none.
    pub rows: Range<usize>,
    pub keys: PassKeys,
}

impl Pass {
    /// These rows of a window, in their `order` if they have one.
    fn dense(window: &Arc<Inputs>, order: Option<Vec<usize>>, rows: Range<usize>) -> Self {
        let rows = if order.is_some() { 0..rows.len() } else { rows };
        Self { inputs: Arc::clone(window), order, rows, keys: PassKeys::new() }
    }

    pub fn feed(&self, rows: Range<usize>) -> Feed<'_> {
        match &self.order {
            Some(order) => self.inputs.feed().select(&order[rows]),
            None => self.inputs.feed().range(rows),
        }
    }
}

/// What decides the passes.
#[derive(Clone, Copy)]
pub struct Feeder<'a> {
    pub model: &'a Model,
    pub course: Course,
    pub table: Option<&'a dyn SparseTable>,
    /// `None` for file order.
    pub shuffle_seed: Option<u64>,
    pub pass_rows: Option<usize>,
    pub table_memory: Option<u64>,
    /// The table can be saved only between passes, so one ends at every multiple of this step.
    pub checkpoint_steps: Option<usize>,
}

/// A window as the model takes it.
enum Rows {
    Dense(Arc<Inputs>),
    /// Each pass copies its own rows, and numbers their keys.
    Sparse(Dataset),
    /// The same, with rows that each pass fetches from the ranks that hold them.
    Scattered(Scattered),
}

struct Window {
    /// Where it lies in its epoch.
    span: Range<usize>,
    rows: Rows,
    shuffler: Option<Shuffler>,
}

/// What the reading thread gives.
enum Read {
    Window(Window),
    /// This rank's rows of the window that starts here.
    Share(usize, Dataset),
}

/// What the training thread is given.
enum Ready {
    Pass(Pass),
    /// This rank's rows, and where those of all ranks go.
    Exchange(Vec<u8>, SyncSender<Vec<Vec<u8>>>),
}

/// The passes, in order. Dropping this ends the threads.
pub struct Passes {
    ready: Receiver<Result<Ready>>,
    begun: SyncSender<()>,
    exchange: Option<RowExchange>,
}

impl Passes {
    pub fn next(&self) -> Result<Pass> {
        loop {
            match self.ready.recv().context(READER_FAILED)?? {
                Ready::Pass(pass) => return Ok(pass),
                Ready::Exchange(own, reply) => {
                    let exchange = self.exchange.as_ref().context("the ranks are not connected for rows")?;
                    reply.send(exchange(&own)?).context(READER_FAILED)?;
                }
            }
        }
    }

    /// Whether [`next`](Self::next) may wait for other ranks.
    pub fn exchanges_rows(&self) -> bool {
        self.exchange.is_some()
    }

    /// The table may now be fed the next pass.
    pub fn has_begun(&self) {
        // After its last pass the feeder has left.
        let _ = self.begun.try_send(());
    }
}

impl<'a> Feeder<'a> {
    /// Starts after `steps` updates. It returns when the first window has been read. Data that ranks have read in
    /// shares needs an `exchange`.
    pub fn start(
        self,
        scope: &'a Scope<'a, '_>,
        data: Source,
        steps: usize,
        exchange: Option<RowExchange>,
    ) -> Result<Passes> {
        let (to_cutter, later) = sync_channel(0);
        let ((to_trainer, ready), (begun, may_feed)) = (sync_channel(0), sync_channel(1));
        let (peers, bytes_per_row) = (data.peers().cloned(), data.bytes_per_row());
        thread::Builder::new().name("oarlock-read".into()).spawn_scoped(scope, move || {
            if let Err(error) = self.read(data, steps, &to_cutter) {
                let _ = to_cutter.send(Err(error));
            }
        })?;
        let first = later.recv().context(READER_FAILED)?;
        // Another rank may have more rows to mix.
        wait_for_readers(peers.as_ref())?;
        begun.send(())?;
        let rank = peers.map_or(0, |peers| peers.rank());
        thread::Builder::new().name("oarlock-feed".into()).spawn_scoped(scope, move || {
            let all_gather = &|own| {
                let (reply, all) = sync_channel(1);
                let asked = to_trainer.send(Ok(Ready::Exchange(own, reply))).ok();
                asked.and_then(|()| all.recv().ok()).context("the training has ended")
            };
            let windows = iter::once(first).chain(later).map(|read| match read? {
                Read::Window(window) => Ok(window),
                Read::Share(start, own) => self.scattered_window(
                    start,
                    Scattered::new(own, rank, bytes_per_row, all_gather)?,
                    all_gather,
                ),
            });
            if let Err(error) = self.cut(windows, steps, &to_trainer, &may_feed, all_gather) {
                let _ = to_trainer.send(Err(error));
            }
        })?;
        Ok(Passes { ready, begun, exchange })
    }

    /// A window that has all rows is sent only once.
    fn read(self, data: Source, mut steps: usize, output: &SyncSender<Result<Read>>) -> Result<()> {
        let Course { rows, window_rows, update_rows, total_steps, .. } = self.course;
        let is_shared = data.peers().is_some();
        let is_taken = |start, own| {
            let read =
                if is_shared { Read::Share(start, own) } else { Read::Window(self.window(start, own)?) };
            anyhow::Ok(output.send(Ok(read)).is_ok())
        };
        let end_of = |start: usize| rows.min(start + window_rows);
        if window_rows == rows {
            return is_taken(0, data.into_own_rows()?).map(drop);
        }
        if let Some(seed) = self.shuffle_seed.filter(|_| self.course.mixes_windows) {
            let mixed = Mixed::new(data, window_rows, seed)?;
            while steps < total_steps {
                let Stretch { epoch, start: first, .. } = self.course.after(steps);
                let start = first - first % window_rows;
                steps += (end_of(start) - first).div_ceil(update_rows);
                if !is_taken(start, mixed.window(epoch, first / window_rows)?)? {
                    break;
                }
            }
            return Ok(());
        }
        loop {
            for (start, window) in (0..).step_by(window_rows).zip(data.own_windows(window_rows)) {
                let (window, first) = (window?, self.course.after(steps).start);
                if first < end_of(start) {
                    steps += (end_of(start) - first).div_ceil(update_rows);
                    if !is_taken(start, window)? || steps >= total_steps {
                        return Ok(());
                    }
                }
            }
        }
    }

    fn shuffler(self, start: usize, targets: &[f32]) -> Option<Shuffler> {
        let class_of = |&target: &f32| {
            if matches!(self.model.loss, Loss::Mse | Loss::Own) { 0 } else { target.round() as usize }
        };
        (self.shuffle_seed)
            .map(|seed| Shuffler::new(seed.wrapping_add((start as u64) << 32), targets.iter().map(class_of)))
    }

    /// A dense model may train on a window many times, so it gets all the rows at once.
    fn scattered_window(self, start: usize, rows: Scattered, all_gather: AllGather<'_>) -> Result<Window> {
        let length = rows.targets.len();
        if self.model.schema.slots() == 0 {
            return self.window(start, rows.fetch(&Vec::from_iter(0..length), all_gather)?);
        }
        let shuffler = self.shuffler(start, &rows.targets);
        Ok(Window { span: start..start + length, rows: Rows::Scattered(rows), shuffler })
    }

    fn window(self, start: usize, data: Dataset) -> Result<Window> {
        let (shuffler, span) = (self.shuffler(start, &data.targets), start..start + data.rows);
        let rows = match self.model.schema.slots() {
            0 => {
                let mut inputs = Inputs::for_training(self.model, data, &mut PassKeys::new())?;
                // Rows that train only once would take as long to send whole as they do batch by batch.
                let Course { rows, window_rows, total_steps, .. } = self.course;
                if window_rows == rows && total_steps > self.course.steps_per_epoch() {
                    inputs.make_resident();
                }
                Rows::Dense(Arc::new(inputs))
            }
            _ => Rows::Sparse(data),
        };
        Ok(Window { span, rows, shuffler })
    }

    fn cut(
        self,
        mut windows: impl Iterator<Item = Result<Window>>,
        mut steps: usize,
        output: &SyncSender<Result<Ready>>,
        may_feed: &Receiver<()>,
        all_gather: AllGather<'_>,
    ) -> Result<()> {
        let (Course { update_rows, total_steps, .. }, mut distinct_keys) = (self.course, 0);
        let is_taken = |pass| output.send(Ok(Ready::Pass(pass))).is_ok();
        let (mut window, mut waiting) = (windows.next().context(READER_FAILED)??, None);
        loop {
            let Stretch { epoch, start: first, .. } = self.course.after(steps);
            let (mut start, length) = (first - window.span.start, window.span.len());
            let order = window.shuffler.as_ref().map(|shuffler| shuffler.order(epoch));
            let pass_steps = self.pass_steps(&window.rows);
            while start < length {
                let to_checkpoint = self.checkpoint_steps.map_or(usize::MAX, |every| every - steps % every);
                let most = (pass_steps - start / update_rows % pass_steps).min(total_steps - steps);
                let count = if self.table.is_some() { most.min(to_checkpoint) } else { most };
                let rows = start..length.min(start.saturating_add(count.saturating_mul(update_rows)));
                (start, steps) = (rows.end, steps + rows.len().div_ceil(update_rows));
                let order = order.as_ref().map(|order| order[rows.clone()].to_vec());
                let positions = |order: Option<_>| order.unwrap_or_else(|| Vec::from_iter(rows.clone()));
                let pass = match &window.rows {
                    Rows::Dense(inputs) => Pass::dense(inputs, order, rows),
                    Rows::Sparse(data) => {
                        self.sparse_pass(gather(self.model, data, &positions(order)), distinct_keys)?
                    }
                    Rows::Scattered(data) => {
                        let fetched = data.fetch(&positions(order), all_gather)?;
                        if waiting.take().is_some_and(|pass| !is_taken(pass)) {
                            return Ok(());
                        }
                        self.sparse_pass(fetched, distinct_keys)?
                    }
                };
                distinct_keys = pass.keys.keys().len();
                if let Some(table) = self.table {
                    let Ok(()) = may_feed.recv() else { return Ok(()) };
                    table.feed_pass(&pass.keys, None)?;
                }
                if matches!(window.rows, Rows::Scattered(_)) && steps < total_steps {
                    // The next pass's rows come first, so that it can be made ready while this one trains.
                    waiting = Some(pass);
                } else if !is_taken(pass) || steps == total_steps {
                    return Ok(());
                }
            }
            if length < self.course.rows {
                drop(window);
                window = windows.next().context(READER_FAILED)??;
            }
        }
    }

    /// Numbers the keys of rows that are in their order, with room for `capacity` different ones.
    fn sparse_pass(self, data: Dataset, capacity: usize) -> Result<Pass> {
        let (rows, mut keys) = (0..data.rows, PassKeys::with_capacity(capacity));
        let inputs = Arc::new(Inputs::for_training(self.model, data, &mut keys)?);
        Ok(Pass { inputs, order: None, rows, keys })
    }

    fn pass_steps(self, rows: &Rows) -> usize {
        let keys_per_row = match rows {
            Rows::Dense(_) => return usize::MAX,
            Rows::Sparse(data) => data.keys.len().div_ceil(data.rows),
            Rows::Scattered(data) => data.keys.div_ceil(data.targets.len()),
        };
        // A pass must fit the table's limit, and leave room for the keys that are worth keeping.
        let limit = self.model.table().and_then(|table| table.table_max_keys);
        // What a pass needs beside the table's budget stays below that budget.
        let bytes_per_key =
            self.model.table().map_or(1, |table| 4 * u64::from(table.width) + PASS_BYTES_PER_KEY);
        let affordable = self.table_memory.map(|bytes| (bytes / bytes_per_key) as usize);
        let keys =
            [limit.map(|limit| limit / 2), affordable].into_iter().flatten().fold(PASS_KEYS, usize::min);
        let keys_per_row = keys_per_row.max(history_places(&self.model.schema));
        match self.pass_rows {
            Some(rows) => rows.div_ceil(self.course.update_rows),
            None => (keys / keys_per_row.max(1) / self.course.update_rows).max(1),
        }
    }
}
