//! The click model: a linear part and a network, over pooled slots and dense columns.

use anyhow::Result;
use oarlock_engine::{DType, Init, Ops, Program, Var, VarType};
use serde::{Deserialize, Serialize};

use super::embeddings::Embeddings;
use super::layers::{self, Layer, add_stack};
use super::{FEATURES, Model, SLOTS};
use crate::config::HiddenLayers;

/// The dense columns' weights in the linear part.
pub const LINEAR_WEIGHT: &str = "linear.weight";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ctr {
    pub hidden: HiddenLayers,
    #[serde(flatten)]
    pub table: Embeddings,
}

impl Ctr {
    /// The network reads the pooled slots, then the dense columns.
    pub fn layers(&self, model: &Model) -> Vec<Layer> {
        layers::between(
            &self.hidden,
            model.schema.slots() * self.table.pooled_width() + model.schema.width(),
            model.outputs(),
        )
    }

    pub(super) fn add_logits(&self, model: &Model, program: &mut Program, trains: bool) -> Result<Var> {
        let (slots, dense) = (model.schema.slots(), model.schema.width());
        let (mut joined, mut linear_terms) = (Vec::new(), Vec::new());
        let table = self.table.declare(program, trains)?;
        if slots > 0 {
            let pooled = self.table.pull(program, &table, SLOTS, slots)?;
            // One weight per key cannot speak for several classes, so there only the network reads it.
            if model.outputs() == 1 {
                let column = self.table.embed_w_column() as i64;
                let weights = program.slice(pooled, 2, column, column + 1, 1)?;
                linear_terms.push(program.reduce_sum(weights, &[1], false)?);
            }
            joined.push(program.reshape(pooled, &[slots * self.table.pooled_width()])?);
        }
        if dense > 0 {
            let features = program.input(FEATURES, VarType::rows(DType::F32, [dense]))?;
            let weight = program.parameter(LINEAR_WEIGHT, [dense, model.outputs()], Init::Zeros)?;
            linear_terms.push(program.matmul(features, weight)?);
            joined.push(features);
        }
        let input = if let [only] = joined[..] { only } else { program.concat(&joined, 1)? };
        let network = add_stack(program, input, &self.layers(model))?;
        linear_terms.into_iter().try_fold(network, |sum, term| program.add(sum, term))
    }
}
