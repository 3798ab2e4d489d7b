//! A model's named inputs. Rows carry the float ones side by side as their features, and the others as keys.

use std::ops::Range;

use anyhow::Result;
use oarlock_engine::{DType, Tensor};
use serde::{Deserialize, Serialize};

use super::Dataset;

/// One of a model's inputs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NamedInput {
    /// Its name in the model and in a safetensors file.
    pub name: String,
    /// The type of its elements.
    pub dtype: InputType,
    /// The shape of one row.
    pub dims: Vec<usize>,
}

/// The type of an input's elements.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InputType {
    /// 32-bit floats.
    Float32,
    /// 32-bit whole numbers.
    Int32,
    /// 64-bit whole numbers.
    Int64,
    /// Truth values.
    Bool,
}

impl NamedInput {
    /// The number of elements in one row.
    pub fn width(&self) -> usize {
        self.dims.iter().fold(1, |product, &size| product.saturating_mul(size))
    }

    /// Whether rows carry it among their features, rather than their keys.
    pub fn is_float(&self) -> bool {
        self.dtype == InputType::Float32
    }

    /// The engine's name for the type of its elements.
    pub fn engine_dtype(&self) -> DType {
        match self.dtype {
            InputType::Float32 => DType::F32,
            InputType::Int32 => DType::I32,
            InputType::Int64 => DType::I64,
            InputType::Bool => DType::Bool,
        }
    }
}

impl Dataset {
    /// Takes the features and keys apart into a tensor for each input.
    pub fn take_inputs(&mut self, inputs: &[NamedInput]) -> Result<Vec<Tensor>> {
        fn columns<T: Copy, U>(values: &[T], rows: usize, range: Range<usize>, map: fn(T) -> U) -> Vec<U> {
            let mut output = Vec::with_capacity(rows * range.len());
            for row in values.chunks_exact(values.len() / rows) {
                output.extend(row[range.clone()].iter().copied().map(map));
            }
            output
        }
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
}
