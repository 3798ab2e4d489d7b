//! What a model may ask for. `docs/onnx.md` lists these.

use std::ops::RangeInclusive;

pub const OPSETS: RangeInclusive<i64> = 13..=29;
/// Protocol Buffers' own limit. Larger models keep their tensors in other files.
pub const FILE_BYTES: u64 = i32::MAX as u64;
/// The size of a model without its weights, which is the part that a run's description holds.
pub const GRAPH_BYTES: usize = 128 << 20;
/// The protobuf fields of a file. One of two bytes can take a hundred times that in memory.
pub const FIELDS: usize = 2_000_000;
/// Messages within messages. A branch of an `If` takes three.
pub const NESTING: usize = 32;
pub const NODES: usize = 20_000;
/// The engine's ops that a graph becomes. One node can take many.
pub const OPS: usize = 100_000;
pub const RANK: usize = 8;
/// The elements of one tensor, or of one row of it.
pub const ELEMENTS: usize = 1 << 32;
/// The elements of a constant that is computed during the import. A larger one is left to the engine.
pub const FOLDED_ELEMENTS: usize = 1 << 20;
/// A larger tensor that does not train is stored with the weights, rather than in the run's description.
pub const CONSTANT_ELEMENTS: usize = 1 << 16;
/// The elements of all the constants that are computed during the import.
pub const FOLDED_TOTAL: usize = 1 << 24;
