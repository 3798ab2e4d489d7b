//! A random sample of rows, and copies of them in which one column has another row's value.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use oarlock_data::{Dataset, FilledInput, Filling, Loss, Origin, Source};
use rand::seq::{SliceRandom, index};
use rand_chacha::ChaCha8Rng;

use crate::model::Model;

/// About how much of the data is in memory at once, beside the sample.
const WINDOW_BYTES: usize = 4 << 20;

/// All that a column of the user's file has become in a row. The default is no column, and moves nothing.
#[derive(Default)]
pub struct Column {
    pub name: String,
    features: Vec<usize>,
    slot: Option<usize>,
    unscaled: Range<usize>,
}

impl Column {
    /// The columns that lead to the model's predictions.
    pub fn all(model: &Model) -> Vec<Self> {
        let schema = &model.schema;
        let mut columns = Vec::from_iter(schema.read_columns().into_iter().map(|read| {
            let slot = match read.origin {
                Origin::Sparse(slot) if read.features.is_empty() => Some(slot),
                _ => None,
            };
            Self { name: read.name, features: read.features, slot, unscaled: 0..0 }
        }));
        let (predicting, mut end) = (predicting_inputs(model), 0);
        for FilledInput { input, filling } in schema.filled_inputs() {
            let Filling::Column(column) = *filling else { continue };
            let (name, unscaled) =
                (schema.column_name(column).unwrap_or(&input.name), end..end + input.width());
            end = unscaled.end;
            if !predicting.contains(&input.name) || Some(name) == schema.label_name() {
                continue;
            }
            match columns.iter_mut().find(|known| known.name == name && known.unscaled.is_empty()) {
                Some(known) => known.unscaled = unscaled,
                None => columns.push(Self { name: name.to_owned(), unscaled, ..Self::default() }),
            }
        }
        if end > 0 {
            let positions: HashMap<_, _> =
                (0..).map_while(|at| Some((schema.column_name(at)?, at))).collect();
            columns.sort_by_key(|column| positions.get(&*column.name).copied());
        }
        columns
    }
}

/// The names of an imported model's inputs, without the labels and weights that only its own loss reads.
fn predicting_inputs(model: &Model) -> Vec<String> {
    let names = |network: &oarlock_onnx::Network| network.inputs().iter().map(|it| it.name.clone()).collect();
    match model.network() {
        Some(network) if model.loss == Loss::Own => {
            let prediction = network.output_names().nth(1).and_then(|name| network.for_output(name).ok());
            prediction.as_ref().map(names).unwrap_or_default()
        }
        network => network.map(names).unwrap_or_default(),
    }
}

/// A trial pairs a row with another, the donor. The trials go through the rows in a random order, again and again,
/// each time with the donor one place further on. So no row is its own donor, and no pair comes twice.
pub struct Sample {
    rows: Dataset,
    order: Vec<usize>,
}

impl Sample {
    /// Draws up to `most` rows from all of the data, and drops those of weight 0.
    pub fn draw(data: &Source, most: usize, random: &mut ChaCha8Rng) -> Result<Self> {
        let mut chosen = index::sample(random, data.rows(), most.min(data.rows())).into_vec();
        chosen.sort_unstable();
        let (mut chosen, mut rows) = (chosen.into_iter().peekable(), Dataset::default());
        let window_rows = (WINDOW_BYTES / data.bytes_per_row()).max(1);
        for (first, window) in (0..).step_by(window_rows).zip(data.windows(window_rows)) {
            let window = window?;
            while let Some(row) = chosen.next_if(|&row| row < first + window.rows).map(|row| row - first) {
                if weight(&window, row) > 0.0 {
                    append(&mut rows, &window, [row, row], &Column::default());
                }
            }
        }
        let mut order = Vec::from_iter(0..rows.rows);
        order.shuffle(random);
        Ok(Self { rows, order })
    }

    pub fn rows(&self) -> usize {
        self.order.len()
    }

    pub fn has_weights(&self) -> bool {
        self.rows.weights.is_some()
    }

    /// The weight of the trial's row.
    pub fn weight(&self, trial: usize) -> f64 {
        weight(&self.rows, self.order[trial % self.rows()]).into()
    }

    /// For each trial, its row with the donor's value in that column.
    pub fn mixed<'a>(&self, trials: impl Iterator<Item = (&'a Column, usize)>) -> Dataset {
        let mut mixed = Dataset::default();
        for (column, trial) in trials {
            let pair = [trial, trial + 1 + trial / self.rows()].map(|at| self.order[at % self.rows()]);
            append(&mut mixed, &self.rows, pair, column);
        }
        mixed
    }
}

fn weight(data: &Dataset, row: usize) -> f32 {
    data.weights.as_ref().map_or(1.0, |weights| weights[row])
}

fn append(to: &mut Dataset, from: &Dataset, [row, donor]: [usize; 2], column: &Column) {
    fn copy<T: Copy>(to: &mut Vec<T>, own: &[T], donated: &[T], moved: impl Iterator<Item = usize>) {
        let start = to.len();
        to.extend_from_slice(own);
        moved.for_each(|at| to[start + at] = donated[at]);
    }
    let (width, slots) =
        (from.features.len() / from.rows, from.key_offsets.len().saturating_sub(1) / from.rows);
    let features = |row: usize| &from.features[row * width..][..width];
    copy(&mut to.features, features(row), features(donor), column.features.iter().copied());
    copy(&mut to.unscaled, from.unscaled_row(row), from.unscaled_row(donor), column.unscaled.clone());
    if slots > 0 && to.rows == 0 {
        to.key_offsets.push(0);
    }
    for slot in 0..slots {
        let cell = slots * if column.slot == Some(slot) { donor } else { row } + slot;
        to.keys.extend_from_slice(&from.keys[from.key_offsets[cell]..from.key_offsets[cell + 1]]);
        to.key_offsets.push(to.keys.len());
    }
    to.targets.extend(from.targets.get(row));
    if let Some(weights) = &from.weights {
        to.weights.get_or_insert_default().push(weights[row]);
    }
    to.rows += 1;
}
