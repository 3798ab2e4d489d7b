//! Rows as the tensors that a model's program is fed.

use anyhow::Result;
use oarlock_data::{Dataset, Loss};
use oarlock_engine::{Feed, Lod, PassKeys, Resident, Tensor};

use super::tabular::MEMBER_WEIGHTS;
use super::{COUNTS, FEATURES, LABEL, Model, ROW_WEIGHT, SLOTS, filling, imported};

pub struct Inputs {
    fed: Vec<(String, Tensor)>,
    /// Fed too, but a GPU may keep them.
    resident: Vec<(String, Resident)>,
    /// The positions of all the keys, for a model that is fed them in several parts.
    whole_slots: Option<Tensor>,
}

impl Inputs {
    /// What the logits need. The rows' keys are added to `keys`.
    pub fn for_logits(model: &Model, data: &mut Dataset, keys: &mut PassKeys) -> Result<Self> {
        let (schema, rows) = (&model.schema, data.rows);
        filling::cut_histories(schema, data);
        let positions = (schema.slots() > 0).then(|| keys.add(&data.keys)).transpose()?;
        let mut fed = match model.network() {
            Some(network) => imported::feed(network, schema, data, positions.as_deref())?,
            None if schema.width() == 0 => Vec::new(),
            None => {
                let features = std::mem::take(&mut data.features);
                vec![(FEATURES.into(), Tensor::new([rows, schema.width()], features)?)]
            }
        };
        let in_slots = |positions| {
            let starts = (0..=rows).map(|row| row * schema.slots()).collect();
            Tensor::vector(positions).with_lod(Lod::new(vec![starts, std::mem::take(&mut data.key_offsets)])?)
        };
        let mut whole_slots = positions.map(in_slots).transpose()?;
        fed.extend(whole_slots.take_if(|_| model.network().is_none()).map(|slots| (SLOTS.into(), slots)));
        Ok(Self { fed, resident: Vec::new(), whole_slots })
    }

    pub fn for_training(model: &Model, mut data: Dataset, keys: &mut PassKeys) -> Result<Self> {
        let mut inputs = Self::for_logits(model, &mut data, keys)?.fed;
        if model.schema.slots() > 0 {
            inputs.push((COUNTS.into(), counts(model, &data)?));
        }
        if let Some((tabular, _)) = model.tabular() {
            inputs.push((MEMBER_WEIGHTS.into(), tabular.member_weights(&data)?));
        }
        let labels = match model.loss {
            Loss::CrossEntropy => {
                Some(Tensor::vector(data.targets.iter().map(|&class| class as i64).collect()))
            }
            Loss::Bce | Loss::Mse => Some(Tensor::vector(data.targets)),
            _ => None,
        };
        inputs.extend(labels.map(|labels| (LABEL.into(), labels)));
        inputs.extend(data.weights.map(|weights| (ROW_WEIGHT.into(), Tensor::vector(weights))));
        Ok(Self { fed: inputs, resident: Vec::new(), whole_slots: None })
    }

    /// Lets a GPU keep these rows, which have no slots and are to be trained on several times.
    pub fn make_resident(&mut self) {
        self.resident.extend(self.fed.drain(..).map(|(name, tensor)| (name, Resident::new(tensor))));
    }

    /// The positions of the rows' keys, if the model has a table.
    pub fn slots(&self) -> Option<&Tensor> {
        let fed = self.fed.iter().find_map(|(name, tensor)| (name == SLOTS).then_some(tensor));
        fed.or(self.whole_slots.as_ref())
    }

    pub fn feed(&self) -> Feed<'_> {
        let feed = self.fed.iter().fold(Feed::new(), |feed, (name, tensor)| feed.with(name, tensor));
        self.resident.iter().fold(feed, |feed, (name, data)| feed.with_resident(name, data))
    }
}

/// A row of weight 2 counts as two shows. Only a label of two classes has clicks.
fn counts(model: &Model, data: &Dataset) -> Result<Tensor> {
    let has_clicks = model.schema.has_clicks();
    let of_row = |(row, &target): (usize, &f32)| {
        let weight = data.weights.as_ref().map_or(1.0, |weights| weights[row]);
        [weight, if has_clicks { weight * target.clamp(0.0, 1.0) } else { 0.0 }]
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
    let unscaled = rows.iter().flat_map(|&row| data.unscaled_row(row)).copied().collect();
    Dataset { rows: rows.len(), features, targets, weights, keys, key_offsets, unscaled, groups: Vec::new() }
}
