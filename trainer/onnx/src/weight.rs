//! The tensors of a model whose values a runtime holds, and what training does to each.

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

/// An initializer whose values the runtime holds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Weight {
    /// The initializer's name, which is also that of the program's variable.
    pub name: String,
    /// As the engine holds it.
    pub shape: Vec<usize>,
    /// What training does to it.
    pub role: Role,
    /// Whether the engine holds this [out, in] matrix as [in, out], which it multiplies faster.
    pub transposed: bool,
}
