//! Rows as the tensors that a model's program is fed.

use anyhow::Result;
use oarlock_data::{Dataset, Loss};
use oarlock_engine::{Feed, Lod, PassKeys, Tensor};

use super::{COUNTS, FEATURES, LABEL, Model, ROW_WEIGHT, SLOTS, imported};

pub struct Inputs(Vec<(String, Tensor)>);

impl Inputs {
    /// What the logits need. The rows' keys are added to `keys`.
    pub fn for_logits(model: &Model, data: &mut Dataset, keys: &mut PassKeys) -> Result<Self> {
        if let Some(network) = model.network() {
            return imported::feed(network, data).map(Self);
        }
        let (mut inputs, width, slots) = (Vec::new(), model.schema.width(), model.schema.slots());
        if width > 0 {
            inputs.push((
                FEATURES.into(),
                Tensor::new([data.rows, width], std::mem::take(&mut data.features))?,
            ));
        }
        if slots > 0 {
            let rows = (0..=data.rows).map(|row| row * slots).collect();
            let lod = Lod::new(vec![rows, std::mem::take(&mut data.key_offsets)])?;
            inputs.push((SLOTS.into(), Tensor::vector(keys.add(&data.keys)?).with_lod(lod)?));
        }
        Ok(Self(inputs))
    }

    pub fn for_training(model: &Model, mut data: Dataset, keys: &mut PassKeys) -> Result<Self> {
        let Self(mut inputs) = Self::for_logits(model, &mut data, keys)?;
        if model.schema.slots() > 0 {
            inputs.push((COUNTS.into(), counts(model, &data)?));
        }
        let labels = match model.loss {
            Loss::CrossEntropy => Tensor::vector(data.targets.iter().map(|&class| class as i64).collect()),
            Loss::Bce | Loss::Mse => Tensor::vector(data.targets),
        };
        inputs.push((LABEL.into(), labels));
        inputs.extend(data.weights.map(|weights| (ROW_WEIGHT.into(), Tensor::vector(weights))));
        Ok(Self(inputs))
    }

    /// The positions of the rows' keys, if the model has a table.
    pub fn slots(&self) -> Option<&Tensor> {
        self.0.iter().find_map(|(name, tensor)| (name == SLOTS).then_some(tensor))
    }

    pub fn feed(&self) -> Feed<'_> {
        self.0.iter().fold(Feed::new(), |feed, (name, tensor)| feed.with(name, tensor))
    }
}

/// A row of weight 2 counts as two shows. Only a label of two classes has clicks.
fn counts(model: &Model, data: &Dataset) -> Result<Tensor> {
    let has_clicks = model.schema.class_names().len() == 2;
    let of_row = |(row, &target): (usize, &f32)| {
        let weight = data.weights.as_ref().map_or(1.0, |weights| weights[row]);
        [weight, if has_clicks { weight * target } else { 0.0 }]
    };
    Tensor::new([data.rows, 2], data.targets.iter().enumerate().flat_map(of_row).collect())
}

/// These rows of `data`, in this order.
pub fn gather(model: &Model, data: &Dataset, rows: &[usize]) -> Dataset {
    let (width, slots) = (model.schema.width(), model.schema.slots());
    let pick = |values: &[f32]| rows.iter().map(|&row| values[row]).collect();
    let mut features = Vec::with_capacity(rows.len() * width);
    let mut keys = Vec::with_capacity(rows.len() * data.keys.len().div_ceil(data.rows));
    let mut key_offsets = Vec::with_capacity(rows.len() * slots + 1);
    key_offsets.push(0);
    for &row in rows {
        features.extend_from_slice(&data.features[row * width..][..width]);
        let (offsets, start) = (&data.key_offsets[row * slots..][..=slots], keys.len());
        key_offsets.extend(offsets[1..].iter().map(|end| start + (end - offsets[0])));
        keys.extend_from_slice(&data.keys[offsets[0]..offsets[slots]]);
    }
    let (targets, weights) = (pick(&data.targets), data.weights.as_deref().map(pick));
    Dataset { rows: rows.len(), features, targets, weights, keys, key_offsets }
}
