//! Going through a data set in batches, to run a model forward.

use std::ops::Range;

use anyhow::Result;
use oarlock_data::{Dataset, Source};
use oarlock_engine::{Executable, Feed, PassKeys, Program, Runtime, Tensor};

use crate::model::{Inputs, Model, TABLE, history_places};
use crate::ranks::own_share;
use crate::sparse::Store;
use crate::unknown_keys::UnknownKeys;

/// About how much parsed data is in memory at once.
const WINDOW_BYTES: usize = 16 << 20;

/// Consecutive rows, which all ranks run together.
pub struct Batch<'a> {
    /// This rank's share of them.
    pub feed: Feed<'a>,
    /// The weights of the window's rows, which may be added to the feed.
    pub weights: Option<&'a Tensor>,
    pub window: &'a Dataset,
    /// Where they are in the window.
    pub rows: Range<usize>,
    /// The number of the window's first row in the data, counted from 1.
    pub first: usize,
}

/// Visits the data in batches of `batch` rows, with their keys' rows of the table in the runtime. A program that
/// has the table must have been compiled.
pub fn for_each_batch(
    model: &Model,
    runtime: &mut Runtime,
    store: Option<&Store>,
    data: &Source,
    batch: usize,
    mut visit: impl FnMut(&mut Runtime, Batch<'_>) -> Result<()>,
) -> Result<UnknownKeys> {
    let mut unknown = match model.tabular() {
        Some(_) => UnknownKeys::counted(data.key_counts()),
        None => UnknownKeys::new(&model.schema.slot_names()),
    };
    let (world, mut keys, batch) = (runtime.world(), PassKeys::new(), batch.clamp(1, data.rows().max(1)));
    let row_bytes = data.bytes_per_row() + size_of::<usize>() * history_places(&model.schema);
    let window_rows = (WINDOW_BYTES / row_bytes).max(1).next_multiple_of(batch);
    for (first, window) in (1..).step_by(window_rows).zip(data.windows(window_rows)) {
        let mut window = window?;
        keys.clear();
        let inputs = Inputs::for_logits(model, &mut window, &mut keys)?;
        if let Some(store) = store {
            runtime.read_pass(TABLE, store.table(), &keys)?;
            inputs.slots().into_iter().try_for_each(|slots| unknown.add(slots, &store.contains(&keys)?))?;
        }
        let weights = window.weights.clone().map(Tensor::vector);
        for start in (0..window.rows).step_by(batch) {
            data.cancel().check()?;
            let rows = start..window.rows.min(start + batch);
            let feed = inputs.feed().range(own_share(rows.clone(), world));
            visit(runtime, Batch { feed, weights: weights.as_ref(), window: &window, rows, first })?;
        }
    }
    Ok(unknown)
}

/// A forward pass, which is compiled again for another size of batch if the model's rows meet.
#[derive(Default)]
pub struct BySize(Option<(usize, Executable)>);

impl BySize {
    /// `add` builds the program.
    pub fn get(
        &mut self,
        model: &Model,
        runtime: &mut Runtime,
        rows: usize,
        add: impl FnOnce(&Model, &mut Program) -> Result<()>,
    ) -> Result<&Executable> {
        let compiled = match self.0.take().filter(|(size, _)| *size == rows || !model.rows_meet()) {
            Some(compiled) => compiled,
            None => {
                let mut program = runtime.program();
                add(&model.for_batch(rows), &mut program)?;
                (rows, runtime.compile(&program)?)
            }
        };
        Ok(&self.0.insert(compiled).1)
    }
}
