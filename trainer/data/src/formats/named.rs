//! A model's named inputs. Rows carry the float ones side by side as their features, and the others as keys.

use serde::{Deserialize, Serialize};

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
}
