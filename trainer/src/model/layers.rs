//! A stack of linear layers with ReLUs between them.

use anyhow::Result;
use oarlock_engine::{Init, Ops, Program, Var};
use serde::{Deserialize, Serialize};

use super::Weight;

const MOST_LAYERS: usize = 256;
const WIDEST_LAYER: usize = 65_536;

/// The widths of the hidden layers, written `256,128`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<usize>")]
pub struct HiddenLayers(Vec<usize>);

impl TryFrom<Vec<usize>> for HiddenLayers {
    type Error = String;

    fn try_from(widths: Vec<usize>) -> Result<Self, String> {
        if let Some(width) = widths.iter().find(|width| !(1..=WIDEST_LAYER).contains(width)) {
            return Err(format!("expected a layer width from 1 to {WIDEST_LAYER}, found {width}"));
        }
        if widths.len() > MOST_LAYERS {
            return Err(format!("expected at most {MOST_LAYERS} hidden layers, found {}", widths.len()));
        }
        Ok(Self(widths))
    }
}

impl Default for HiddenLayers {
    fn default() -> Self {
        Self(vec![256, 128])
    }
}

impl std::fmt::Display for HiddenLayers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
    }
}

impl HiddenLayers {
    pub fn parse(list: &str) -> Result<Self, String> {
        let width = |text: &str| {
            let expected = |_| format!("expected a layer width from 1 to {WIDEST_LAYER}, found {text:?}");
            text.trim().parse().map_err(expected)
        };
        list.split_terminator(',').map(width).collect::<Result<Vec<_>, _>>()?.try_into()
    }

    pub fn between(&self, inputs: usize, outputs: usize) -> Vec<Layer> {
        let widths = [&[inputs], self.0.as_slice(), &[outputs]].concat();
        // The ReLUs take the odd positions.
        let layer = |(pair, position): (&[usize], usize)| Layer {
            weight: format!("{position}.weight"),
            bias: format!("{position}.bias"),
            inputs: pair[0],
            outputs: pair[1],
        };
        widths.windows(2).zip((0..).step_by(2)).map(layer).collect()
    }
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
        let bias = Weight { name: self.bias, shape: vec![self.outputs], is_transposed: false };
        [Weight::matrix(self.weight, self.inputs, self.outputs), bias]
    }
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
