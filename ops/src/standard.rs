//! The set of standard ops, and how their names keep clear of those that users choose.

use anyhow::Result;
use oarlock_ir::Schemas;

use crate::{comm, nn, sparse, step, tensor};

/// What the name of every new standard op starts with. No other op's name may.
///
/// The first release's ops have bare names, such as `matmul`. Another bare name could be one that a
/// user has registered already, or has written in a graph's text.
pub const STANDARD_PREFIX: &str = "oarlock.";

/// The schemas of all standard ops.
pub fn schemas() -> Result<Schemas> {
    let mut schemas = Schemas::default();
    let families =
        [tensor::FAMILIES, step::FAMILIES, nn::FAMILIES, sparse::FAMILIES, comm::FAMILIES].concat();
    families.iter().try_for_each(|register| register(&mut schemas)).map(|()| schemas)
}
