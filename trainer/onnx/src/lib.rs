//! ONNX models as Oarlock programs, and back.
//!
//! [`open`] reads a file and gives a [`Network`], which adds its forward pass to an engine's program. An
//! [`Export`] writes a network with its trained weights, or a graph that is put together with a [`Builder`].
//!
//! An import passes through these modules in turn. `file` reads the model, and `survey` checks all that
//! needs no shapes. `roles` decides which tensors train, and `torch` finds how PyTorch would train them.
//! Last, `lower` turns the nodes into the engine's ops.

mod builder;
mod closing;
mod editor;
mod export;
mod file;
mod graph;
mod ids;
mod import;
mod inputs;
mod limits;
mod lower;
mod network;
mod outputs;
mod problems;
mod proto;
mod randomness;
mod reading;
mod roles;
mod survey;
mod tensor;
#[cfg(test)]
mod tests;
mod torch;
mod weight;

pub use builder::Builder;
pub use export::{ColumnKind, DATA_FILE, Export, FILE};
pub use ids::{BadId, IdCheck};
pub use import::{Opened, open, open_to_compare};
pub use inputs::{Input, RowShape};
pub use network::{Footprint, Network};
pub use weight::{Role, Weight};
