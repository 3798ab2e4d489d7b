//! The tensors of a model whose values a runtime holds, and what training does to each.

use anyhow::Result;
use oarlock_engine::{Runtime, Tensor};
use serde::{Deserialize, Serialize};

/// What training does to a weight.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// The optimizer updates it.
    Trained,
    /// Named by `--freeze`.
    Frozen,
    /// A running mean or variance.
    Statistic,
    /// A buffer of the module. Runs of format 1 have none: their buffers train.
    Buffer,
}

/// A tensor whose values the runtime holds: an initializer, or a parameter of a built-in model.
#[derive(Clone, Serialize, Deserialize)]
pub struct Weight {
    /// Its name in files, which is also that of the program's variable.
    pub name: String,
    /// As the engine holds it.
    pub shape: Vec<usize>,
    /// What training does to it.
    pub role: Role,
    /// Whether the engine holds this [out, in] matrix as [in, out], which it multiplies faster.
    pub transposed: bool,
}

impl Weight {
    /// Its shape as files have it.
    pub fn stored_shape(&self) -> Vec<usize> {
        if self.transposed { self.shape.iter().rev().copied().collect() } else { self.shape.clone() }
    }

    /// Gives it values that are laid out as files have them.
    pub fn set(&self, runtime: &mut Runtime, values: Vec<f32>) -> Result<()> {
        let values = if self.transposed { transposed(&values, self.shape[0]) } else { values };
        runtime.set_parameter(&self.name, &Tensor::new(&self.shape, values)?)
    }

    /// Its values, laid out as files have them.
    pub fn get(&self, runtime: &Runtime) -> Result<Tensor> {
        let held = runtime.parameter(&self.name)?;
        if !self.transposed {
            return Ok(held);
        }
        Tensor::new(self.stored_shape(), transposed(held.as_slice()?, self.shape[1]))
    }
}

fn transposed(matrix: &[f32], columns: usize) -> Vec<f32> {
    (0..columns).flat_map(|column| matrix[column..].iter().step_by(columns).copied()).collect()
}
