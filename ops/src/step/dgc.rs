//! Deep gradient compression (Lin et al., 2018): a place sends only the largest elements of its
//! momentum's running total, and keeps the rest until they have grown.
//!
//! What it sends is selected rows of one element each, so their number can change from step to step.

use anyhow::{Result, bail, ensure};
use oarlock_ir::{DType, Layout, OpSchema, Output, Property, Schemas, ShapeContext, VarType, attributes};

use super::gate::verdict_type;
use crate::plain::plain;

attributes! {
    /// The attributes of `dgc_select`.
    pub struct Selection {
        /// SGD's momentum.
        pub momentum: f64,
        /// This place's part of the weight decay.
        pub weight_decay: f64,
        /// How many updates send everything, before the ramp.
        pub dense_updates: usize,
        /// How many updates the ramp takes.
        pub ramp_updates: usize,
        /// How many elements to send, for each stage of the ramp.
        pub counts: Vec<usize>,
    }
}

impl Selection {
    /// How many of `len` elements update `number`, from 1, sends. `None` while updates are dense:
    /// then all are sent, and their momentum is kept.
    pub fn count(&self, number: usize, len: usize) -> Option<usize> {
        Some(self.counts[self.stage(number)?].min(len))
    }

    /// The most elements that update `number`, or any after it, sends.
    pub fn most_from(&self, number: usize, len: usize) -> usize {
        let number = number.max(1);
        self.stage(number)
            .and_then(|stage| self.counts[stage..].iter().max())
            .map_or(len, |&most| most.min(len))
    }

    fn stage(&self, number: usize) -> Option<usize> {
        let (since, last) = (number.checked_sub(self.dense_updates + 1)?, self.counts.len() - 1);
        Some(since.saturating_mul(last).checked_div(self.ramp_updates).unwrap_or(last).min(last))
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    schemas.add(OpSchema::typed("dgc_select", select_shape))?;
    schemas.add(plain("dgc_apply", apply_shape).with_property(Property::Pure))
}

fn sent_type(parameter: &VarType) -> Result<VarType> {
    let is_parameter = parameter.dtype() == DType::F32 && parameter.layout() == Layout::Fixed;
    ensure!(is_parameter && parameter.width() > 0, "{parameter} is no parameter");
    Ok(VarType::new(DType::F32, Layout::SelectedRows { height: parameter.width() }, [0; 0]))
}

/// The inputs are the velocity, the unsent total, the gradient, the parameter and the verdict.
fn select_shape(cx: &ShapeContext<'_>, Selection { counts, .. }: Selection) -> Result<Vec<Output>> {
    let [values @ .., verdict] = cx.exactly::<5>()?;
    if values.iter().any(|ty| *ty != values[0]) || *verdict != verdict_type() {
        bail!("expected a velocity, a total, a gradient and a parameter of one type, then a verdict");
    }
    ensure!(!counts.is_empty() && !counts.contains(&0), "`counts` must list positive numbers");
    Ok(vec![Output::InPlace(0), Output::InPlace(1), Output::New(sent_type(&values[0])?)])
}

/// The inputs are the parameter, what all places sent, through `merge_rows`, and the learning rate.
fn apply_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [parameter, sent, rate] = cx.exactly()?;
    let is_valid = *sent == sent_type(parameter)? && *rate == VarType::fixed(DType::F32, []);
    ensure!(is_valid, "expected a parameter, some of its elements as selected rows, and a rate");
    Ok(vec![Output::InPlace(0)])
}
