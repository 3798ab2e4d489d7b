//! The multilayer perceptron, and its program.

use std::str::FromStr;

use anyhow::Result;
use clap::ValueEnum;
use oarlock_engine::{DType, Init, Ops, Program, Var, VarType};
use serde::{Deserialize, Serialize};

use crate::data::Schema;

/// The program's variables that are fed or fetched.
pub const FEATURES: &str = "x";
pub const LABEL: &str = "label";
pub const ROW_WEIGHT: &str = "row_weight";
pub const LOGITS: &str = "logits";

const MOST_LAYERS: usize = 256;
const WIDEST_LAYER: usize = 65_536;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    CrossEntropy,
    Bce,
    Mse,
}

/// The widths of an `mlp`'s hidden layers, written `mlp:256,128`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HiddenLayers(Vec<usize>);

impl FromStr for HiddenLayers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let list =
            text.strip_prefix("mlp:").ok_or("expected mlp: and the hidden widths, as in mlp:256,128")?;
        let width = |text: &str| {
            let width = text.trim().parse().ok().filter(|width| (1..=WIDEST_LAYER).contains(width));
            width.ok_or_else(|| format!("expected a layer width from 1 to {WIDEST_LAYER}, found {text:?}"))
        };
        let widths = list.split_terminator(',').map(width).collect::<Result<Vec<_>, _>>()?;
        if widths.len() > MOST_LAYERS {
            return Err(format!("expected at most {MOST_LAYERS} hidden layers, found {}", widths.len()));
        }
        Ok(Self(widths))
    }
}

impl TryFrom<String> for HiddenLayers {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HiddenLayers> for String {
    fn from(layers: HiddenLayers) -> Self {
        format!("mlp:{}", layers.0.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
    }
}

/// Everything about a model but its weights.
#[derive(Serialize, Deserialize)]
pub struct Model {
    pub layers: HiddenLayers,
    pub loss: Loss,
    #[serde(flatten)]
    pub schema: Schema,
}

/// One linear layer, with the names that `torch.nn.Sequential` gives its parameters.
pub struct Layer {
    pub weight: String,
    pub bias: String,
    pub inputs: usize,
    pub outputs: usize,
}

impl Model {
    /// Logits per row.
    pub fn outputs(&self) -> usize {
        match self.loss {
            Loss::CrossEntropy => self.schema.class_names().len(),
            Loss::Bce | Loss::Mse => 1,
        }
    }

    /// Whether the parts agree, as those of an edited file may not.
    pub fn is_consistent(&self) -> bool {
        let classes = self.schema.class_names().len();
        self.schema.is_consistent()
            && match self.loss {
                Loss::CrossEntropy => classes >= 2,
                Loss::Bce => classes == 2,
                Loss::Mse => classes == 0,
            }
    }

    pub fn linear_layers(&self) -> Vec<Layer> {
        let widths = [&[self.schema.width()], self.layers.0.as_slice(), &[self.outputs()]].concat();
        // The ReLUs take the odd positions.
        let layer = |(pair, position): (&[usize], usize)| Layer {
            weight: format!("{position}.weight"),
            bias: format!("{position}.bias"),
            inputs: pair[0],
            outputs: pair[1],
        };
        widths.windows(2).zip((0..).step_by(2)).map(layer).collect()
    }

    pub fn parameter_count(&self) -> usize {
        self.linear_layers().iter().map(|layer| (layer.inputs + 1) * layer.outputs).sum()
    }

    /// Adds the way from [`FEATURES`] to [`LOGITS`].
    pub fn add_logits(&self, program: &mut Program) -> Result<Var> {
        let mut value = program.input(FEATURES, VarType::rows(DType::F32, [self.schema.width()]))?;
        for (index, layer) in self.linear_layers().iter().enumerate() {
            if index > 0 {
                value = program.relu(value)?;
            }
            let weight =
                program.parameter(&layer.weight, [layer.inputs, layer.outputs], Init::GlorotUniform)?;
            let bias = program.parameter(&layer.bias, [layer.outputs], Init::Zeros)?;
            value = program.linear(value, weight, bias)?;
        }
        program.name(value, LOGITS)?;
        Ok(value)
    }

    /// Adds [`LABEL`] and each row's loss.
    pub fn add_loss(&self, program: &mut Program, logits: Var) -> Result<Var> {
        let dtype = if self.loss == Loss::CrossEntropy { DType::I64 } else { DType::F32 };
        let label = program.input(LABEL, VarType::rows(dtype, []))?;
        match self.loss {
            Loss::CrossEntropy => program.cross_entropy(logits, label),
            Loss::Bce => program.binary_cross_entropy(logits, label),
            Loss::Mse => program.squared_error(logits, label),
        }
    }
}
