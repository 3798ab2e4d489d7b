//! Readying rows beside the training: one thread reads the next window, another shuffles it, cuts it
//! into passes and feeds their keys to the table.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, Scope};

use anyhow::{Context, Result};
use oarlock_data::{Dataset, Loss, Mixed, Source};
use oarlock_engine::{Feed, PassKeys, SparseTable};

use super::shuffle::Shuffler;
use crate::course::{Course, Stretch};
use crate::model::{Inputs, Model, gather, history_places};

/// The keys of a pass, repeats included, unless the user says otherwise. More would save few
/// lookups, and the working set would fall out of the caches.
const PASS_KEYS: usize = 1 << 20;
/// Beside its `embedx`: the working set, the numbering of the keys, and the table's staging.
const PASS_BYTES_PER_KEY: u64 = 232;

/// Rows that train with no change of working set: whole updates.
pub struct Pass {
    inputs: Arc<Inputs>,
    order: Option<Vec<usize>>,
    /// Positions in `order`, or in the inputs if there is none.
    pub rows: Range<usize>,
    pub keys: PassKeys,
}

impl Pass {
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
}

struct Window {
    /// Where it lies in its epoch.
    span: Range<usize>,
    rows: Rows,
    shuffler: Option<Shuffler>,
}

/// The passes, in order. Dropping this ends the threads.
pub struct Passes {
    ready: Receiver<Result<Pass>>,
    begun: SyncSender<()>,
}

impl Passes {
    pub fn next(&self) -> Result<Pass> {
        self.ready.recv().context("the thread that reads the data has failed")?
    }

    /// The table may now be fed the next pass.
    pub fn has_begun(&self) {
        // After its last pass the feeder has left.
        let _ = self.begun.try_send(());
    }
}

impl<'a> Feeder<'a> {
    /// Starts after `steps` updates. It returns when the first window has been read.
    pub fn start(self, scope: &'a Scope<'a, '_>, data: Source, steps: usize) -> Result<Passes> {
        let (to_cutter, windows) = sync_channel(0);
        let ((to_trainer, ready), (begun, may_feed)) = (sync_channel(0), sync_channel(1));
        thread::Builder::new().name("oarlock-read".into()).spawn_scoped(scope, move || {
            if let Err(error) = self.read(data, steps, &to_cutter) {
                let _ = to_cutter.send(Err(error));
            }
        })?;
        let first = windows.recv().context("the thread that reads the data has failed")?;
        begun.send(())?;
        thread::Builder::new().name("oarlock-feed".into()).spawn_scoped(scope, move || {
            if let Err(error) = self.cut([first].into_iter().chain(windows), steps, &to_trainer, &may_feed) {
                let _ = to_trainer.send(Err(error));
            }
        })?;
        Ok(Passes { ready, begun })
    }

    fn read(self, data: Source, mut steps: usize, output: &SyncSender<Result<Arc<Window>>>) -> Result<()> {
        let Course { rows, window_rows, update_rows, total_steps, .. } = self.course;
        if window_rows == rows {
            let whole = Arc::new(self.window(0, data.into_whole()?)?);
            while output.send(Ok(Arc::clone(&whole))).is_ok() {}
            return Ok(());
        }
        if let Some(seed) = self.shuffle_seed.filter(|_| self.course.mixes_windows) {
            let mixed = Mixed::new(data, window_rows, seed)?;
            while steps < total_steps {
                let Stretch { epoch, start: first, .. } = self.course.after(steps);
                let (window, start) =
                    (mixed.window(epoch, first / window_rows)?, first - first % window_rows);
                steps += (start + window.rows - first).div_ceil(update_rows);
                if output.send(Ok(Arc::new(self.window(start, window)?))).is_err() {
                    break;
                }
            }
            return Ok(());
        }
        loop {
            for (start, window) in (0..).step_by(window_rows).zip(data.windows(window_rows)) {
                let (window, first) = (window?, self.course.after(steps).start);
                if first < start + window.rows {
                    steps += (start + window.rows - first).div_ceil(update_rows);
                    if output.send(Ok(Arc::new(self.window(start, window)?))).is_err() || steps >= total_steps
                    {
                        return Ok(());
                    }
                }
            }
        }
    }

    fn window(self, start: usize, data: Dataset) -> Result<Window> {
        let class_of = |&target: &f32| {
            if matches!(self.model.loss, Loss::Mse | Loss::Own) { 0 } else { target.round() as usize }
        };
        let shuffler = (self.shuffle_seed).map(|seed| {
            Shuffler::new(seed.wrapping_add((start as u64) << 32), data.targets.iter().map(class_of))
        });
        let span = start..start + data.rows;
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
        windows: impl Iterator<Item = Result<Arc<Window>>>,
        mut steps: usize,
        output: &SyncSender<Result<Pass>>,
        may_feed: &Receiver<()>,
    ) -> Result<()> {
        let (Course { update_rows, total_steps, .. }, mut distinct_keys) = (self.course, 0);
        for window in windows {
            let (window, Stretch { epoch, start: first, .. }) = (window?, self.course.after(steps));
            let (mut start, length) = (first - window.span.start, window.span.len());
            let order = window.shuffler.as_ref().map(|shuffler| shuffler.order(epoch));
            let pass_steps = self.pass_steps(&window.rows);
            while start < length {
                let to_checkpoint = self.checkpoint_steps.map_or(usize::MAX, |every| every - steps % every);
                let most = (pass_steps - start / update_rows % pass_steps).min(total_steps - steps);
                let count = if self.table.is_some() { most.min(to_checkpoint) } else { most };
                let rows = start..length.min(start.saturating_add(count.saturating_mul(update_rows)));
                (start, steps) = (rows.end, steps + rows.len().div_ceil(update_rows));
                let pass = self.pass(&window.rows, order.as_deref(), rows, distinct_keys)?;
                distinct_keys = pass.keys.keys().len();
                if let Some(table) = self.table {
                    let Ok(()) = may_feed.recv() else { return Ok(()) };
                    table.feed_pass(&pass.keys, None)?;
                }
                if output.send(Ok(pass)).is_err() || steps == total_steps {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn pass_steps(self, rows: &Rows) -> usize {
        let Rows::Sparse(data) = rows else { return usize::MAX };
        // A pass must fit the table's limit, and leave room for the keys that are worth keeping.
        let limit = self.model.table().and_then(|table| table.table_max_keys);
        // What a pass needs beside the table's budget stays below that budget.
        let bytes_per_key =
            self.model.table().map_or(1, |table| 4 * u64::from(table.width) + PASS_BYTES_PER_KEY);
        let affordable = self.table_memory.map(|bytes| (bytes / bytes_per_key) as usize);
        let keys =
            [limit.map(|limit| limit / 2), affordable].into_iter().flatten().fold(PASS_KEYS, usize::min);
        let keys_per_row = data.keys.len().div_ceil(data.rows).max(history_places(&self.model.schema));
        match self.pass_rows {
            Some(rows) => rows.div_ceil(self.course.update_rows),
            None => (keys / keys_per_row.max(1) / self.course.update_rows).max(1),
        }
    }

    fn pass(
        self,
        window: &Rows,
        order: Option<&[usize]>,
        rows: Range<usize>,
        capacity: usize,
    ) -> Result<Pass> {
        let order = order.map(|order| order[rows.clone()].to_vec());
        let mut keys = PassKeys::with_capacity(capacity);
        Ok(match window {
            Rows::Dense(inputs) => {
                let rows = if order.is_some() { 0..rows.len() } else { rows };
                Pass { inputs: Arc::clone(inputs), order, rows, keys }
            }
            Rows::Sparse(data) => {
                let own = gather(self.model, data, &order.unwrap_or_else(|| rows.clone().collect()));
                let inputs = Arc::new(Inputs::for_training(self.model, own, &mut keys)?);
                Pass { inputs, order: None, rows: 0..rows.len(), keys }
            }
        })
    }
}
