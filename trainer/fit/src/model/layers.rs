//! A stack of linear layers with ReLUs between them.

use anyhow::Result;
use oarlock_engine::{Init, Ops, Program, Var};
use oarlock_onnx::{Role, Weight};

use crate::config::HiddenLayers;

/// The layers from `inputs` values, through the `hidden` ones, to `outputs` values.
pub fn between(hidden: &HiddenLayers, inputs: usize, outputs: usize) -> Vec<Layer> {
    let widths = [&[inputs], hidden.0.as_slice(), &[outputs]].concat();
    // The ReLUs take the odd positions.
    let layer = |(pair, position): (&[usize], usize)| Layer {
        weight: format!("{position}.weight"),
        bias: format!("{position}.bias"),
        inputs: pair[0],
        outputs: pair[1],
    };
    widths.windows(2).zip((0..).step_by(2)).map(layer).collect()
}

/// One linear layer, with the names that `torch.nn.Sequential` gives its parameters.
pub struct Layer {
    pub weight: String,
    pub bias: String,
    pub inputs: usize,
    pub outputs: usize,
}

impl Layer {
    pub fn weights(self) -> [Weight; 2] {
        let bias =
            Weight { name: self.bias, shape: vec![self.outputs], role: Role::Trained, transposed: false };
        [matrix(self.weight, self.inputs, self.outputs), bias]
    }
}

/// Files hold it as [out, in], as PyTorch does.
pub fn matrix(name: String, inputs: usize, outputs: usize) -> Weight {
    Weight { name, shape: vec![inputs, outputs], role: Role::Trained, transposed: true }
}

pub fn add_stack(program: &mut Program, mut value: Var, layers: &[Layer]) -> Result<Var> {
    for (index, layer) in layers.iter().enumerate() {
        if index > 0 {
            value = program.relu(value)?;
        }
        let weight = program.parameter(&layer.weight, [layer.inputs, layer.outputs], Init::GlorotUniform)?;
        let bias = program.parameter(&layer.bias, [layer.outputs], Init::Zeros)?;
        value = program.linear(value, weight, bias)?;
    }
    Ok(value)
}
