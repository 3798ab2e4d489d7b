//! A run of rows in the form that the model reads.

use std::ops::Range;

use anyhow::Result;
use oarlock_engine::Tensor;

use crate::columns::inputs::{InputType, NamedInput};
use crate::rows::raw::RawRows;

/// Consecutive rows, ready for the model.
#[derive(Clone, Default)]
pub struct Dataset {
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
    /// The columns that inputs take as they stand, row by row: the bits of each `f32` or `i64`.
    pub unscaled: Vec<u64>,
    /// What stands for each row's group, if it has one. Empty unless the data was opened with a group.
    pub groups: Vec<Option<u64>>,
}

/// How far a block has been copied.
#[derive(Default)]
pub(super) struct Position {
    pub row: usize,
    key: usize,
}

fn columns<T: Copy, U>(values: &[T], rows: usize, range: Range<usize>, map: fn(T) -> U) -> Vec<U> {
    let mut output = Vec::with_capacity(rows * range.len());
    for row in values.chunks_exact(values.len() / rows) {
        output.extend(row[range.clone()].iter().copied().map(map));
    }
    output
}

impl Dataset {
    /// Takes the features and keys apart into a tensor for each input.
    pub fn take_inputs(&mut self, inputs: &[NamedInput]) -> Result<Vec<Tensor>> {
        let (mut features, keys) = (std::mem::take(&mut self.features), std::mem::take(&mut self.keys));
        let (rows, mut next_feature, mut next_key) = (self.rows, 0, 0);
        let tensor = |input: &NamedInput| {
            let shape = [&[rows], &input.dims[..]].concat();
            let next = if input.is_float() { &mut next_feature } else { &mut next_key };
            let range = *next..*next + input.width();
            *next = range.end;
            match input.dtype {
                InputType::Float32 if features.len() == rows * range.len() => {
                    Tensor::new(shape, std::mem::take(&mut features))
                }
                InputType::Float32 => Tensor::new(shape, columns(&features, rows, range, |value| value)),
                InputType::Int64 => Tensor::new(shape, columns(&keys, rows, range, u64::cast_signed)),
                InputType::Int32 => Tensor::new(shape, columns(&keys, rows, range, |key| key as i32)),
                InputType::Bool => Tensor::new(shape, columns(&keys, rows, range, |key| key as u8)),
            }
        };
        inputs.iter().map(tensor).collect()
    }

    /// The tensor of an input that takes a column as it stands. Each row has `before` values ahead of its own.
    pub fn unscaled_input(&self, input: &NamedInput, before: usize) -> Result<Tensor> {
        let (values, rows, range) = (&self.unscaled, self.rows, before..before + input.width());
        let shape = [&[rows], &input.dims[..]].concat();
        match input.dtype {
            InputType::Float32 => {
                Tensor::new(shape, columns(values, rows, range, |it| f32::from_bits(it as u32)))
            }
            InputType::Int64 => Tensor::new(shape, columns(values, rows, range, u64::cast_signed)),
            InputType::Int32 => Tensor::new(shape, columns(values, rows, range, |it| it as i32)),
            InputType::Bool => Tensor::new(shape, columns(values, rows, range, |it| it as u8)),
        }
    }

    /// This row's part of [`unscaled`](Self::unscaled).
    pub fn unscaled_row(&self, row: usize) -> &[u64] {
        let width = self.unscaled.len() / self.rows;
        &self.unscaled[row * width..][..width]
    }

    /// Copies rows until the block ends or there are `full` of them.
    pub(super) fn fill_from(&mut self, block: &RawRows, at: &mut Position, full: usize) {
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
        let width = block.unscaled.len() / block.rows;
        self.unscaled.reserve_exact(wanted * width);
        self.unscaled.extend_from_slice(&block.unscaled[rows.start * width..rows.end * width]);
        self.groups.extend_from_slice(block.groups.get(rows.clone()).unwrap_or_default());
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
