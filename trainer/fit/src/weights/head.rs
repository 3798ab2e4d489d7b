//! The last layer of an `mlp` that predicts a scaled amount.
//!
//! The weights file has this layer in the label's own units, so that it means what any other weights do,
//! in PyTorch and for `--init`. An `f32` cannot always hold that exactly, so the layer as it was trained
//! travels in the file's metadata, and predictions use that.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use oarlock_data::Spread;
use oarlock_engine::{Runtime, Tensor};

use crate::model::{Layer, Model};

pub struct Head {
    layer: Layer,
    spread: Spread,
}

impl Head {
    /// A `ctr` model has none, as its table adds to the output too.
    pub fn of(model: &Model) -> Option<Self> {
        let spread = model.schema.amount_spread().filter(|_| model.ctr().is_none())?;
        Some(Self { layer: model.linear_layers().pop()?, spread })
    }

    /// Puts the layer among `tensors` into the label's units, and gives it as it was, as text.
    pub fn restore_units(&self, tensors: &mut [(String, Tensor)]) -> Result<String> {
        let mut trained = Vec::new();
        for (name, offset) in [(&self.layer.weight, 0.0), (&self.layer.bias, self.spread.mean)] {
            let (_, tensor) =
                tensors.iter_mut().find(|(own, _)| own == name).context("a layer is missing")?;
            let values = tensor.as_slice::<f32>()?;
            trained.extend(values.iter().flat_map(|value| value.to_le_bytes()));
            let restored =
                values.iter().map(|&value| (offset + self.spread.deviation * f64::from(value)) as f32);
            *tensor = Tensor::new(tensor.shape(), restored.collect())?;
        }
        Ok(BASE64_STANDARD.encode(trained))
    }

    /// Sets the layer from the text that [`restore_units`](Self::restore_units) gave.
    pub fn set_as_trained(&self, text: &str, runtime: &mut Runtime) -> Result<()> {
        let bytes = BASE64_STANDARD.decode(text)?;
        let mut weights: Vec<_> = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        let bias = weights.pop().context("the metadata lacks the last layer as it was trained")?;
        runtime.set_parameter(&self.layer.weight, &Tensor::new([self.layer.inputs, 1], weights)?)?;
        runtime.set_parameter(&self.layer.bias, &Tensor::vector(vec![bias]))
    }
}
