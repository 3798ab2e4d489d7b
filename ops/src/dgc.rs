//! Deep gradient compression (Lin et al., 2018): a place sends only the largest elements of its
//! momentum's running total, and keeps the rest until they have grown.
//!
//! What it sends is selected rows of one element each, so their number can change from step to step.

use anyhow::{Result, bail, ensure};
use oarlock_backend::{Kernel, KernelRequest};
use oarlock_cpu::vectorized;
use oarlock_ir::{DType, Layout, Op, OpSchema, Output, ShapeContext, VarType};

use crate::Registry;
use crate::gate::{verdict, verdict_type};
use crate::math::flush;
use crate::registry::F32;

/// The attributes of `dgc_select`.
#[derive(Clone, Debug)]
pub struct Selection {
    /// SGD's momentum.
    pub momentum: f32,
    /// This place's part of the weight decay.
    pub weight_decay: f32,
    dense_updates: usize,
    ramp_updates: usize,
    /// How many elements to send, for each stage of the ramp.
    counts: Vec<usize>,
}

impl Selection {
    /// Reads an op's attributes.
    pub fn of(op: &Op) -> Result<Self> {
        let counts =
            op.ints("counts")?.iter().map(|&count| count.try_into()).collect::<Result<Vec<_>, _>>()?;
        ensure!(!counts.is_empty() && !counts.contains(&0), "`counts` must list positive numbers");
        Ok(Self {
            momentum: op.float("momentum")? as f32,
            weight_decay: op.float("weight_decay")? as f32,
            dense_updates: op.count("dense_updates")?,
            ramp_updates: op.count("ramp_updates")?,
            counts,
        })
    }

    /// How many of `len` elements update `number`, from 1, sends. `None` while updates are dense:
    /// then all are sent, and their momentum is kept.
    pub fn count(&self, number: usize, len: usize) -> Option<usize> {
        let (since, last) = (number.checked_sub(self.dense_updates + 1)?, self.counts.len() - 1);
        let stage = since.saturating_mul(last).checked_div(self.ramp_updates).unwrap_or(last);
        Some(self.counts[stage.min(last)].min(len))
    }
}

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    registry.define(OpSchema::new("dgc_select", select_shape), F32, select_kernel)?;
    registry.define(OpSchema::new("dgc_apply", apply_shape), F32, |_| {
        Ok(Kernel::new(|args| {
            let (sent, rate) = (args.growable_input(1), args.input::<f32>(2)[0]);
            let weights = args.output::<f32>(0);
            for (&index, value) in sent.ids().iter().zip(sent.values::<f32>()) {
                weights[index as usize] = flush(weights[index as usize] - rate * value);
            }
            Ok(())
        }))
    })
}

fn sent_type(parameter: &VarType) -> Result<VarType> {
    let is_parameter = parameter.dtype() == DType::F32 && parameter.layout() == Layout::Fixed;
    ensure!(is_parameter && parameter.width() > 0, "{parameter} is no parameter");
    Ok(VarType::new(DType::F32, Layout::SelectedRows { height: parameter.width() }, [0; 0]))
}

/// The inputs are the velocity, the unsent total, the gradient, the parameter and the verdict.
fn select_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [values @ .., verdict] = cx.exactly::<5>()?;
    if values.iter().any(|ty| *ty != values[0]) || *verdict != verdict_type() {
        bail!("expected a velocity, a total, a gradient and a parameter of one type, then a verdict");
    }
    Selection::of(cx.op())?;
    Ok(vec![Output::InPlace(0), Output::InPlace(1), Output::New(sent_type(&values[0])?)])
}

/// The inputs are the parameter, what all places sent, through `merge_rows`, and the learning rate.
fn apply_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [parameter, sent, rate] = cx.exactly()?;
    let is_valid = *sent == sent_type(parameter)? && *rate == VarType::fixed(DType::F32, []);
    ensure!(is_valid, "expected a parameter, some of its elements as selected rows, and a rate");
    Ok(vec![Output::InPlace(0)])
}

fn select_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let (selection, len) = (Selection::of(request.op())?, request.inputs()[0].width());
    let (mut magnitudes, mut chosen) = (vec![0; len], Vec::<(i64, f32)>::new());
    Ok(Kernel::new(move |args| {
        let (grads, weights, verdict) = (args.input::<f32>(2), args.input::<f32>(3), args.input::<f64>(4));
        chosen.clear();
        if verdict[verdict::APPLY] != 0.0 {
            let [velocities, totals] = args.outputs::<f32, 2>([0, 1]);
            let (Selection { momentum, weight_decay, .. }, factor) =
                (&selection, verdict[verdict::FACTOR] as f32);
            vectorized(
                #[inline(always)]
                || {
                    let states = velocities.iter_mut().zip(&mut *totals).zip(&mut magnitudes);
                    for (((velocity, total), magnitude), (grad, weight)) in
                        states.zip(grads.iter().zip(weights))
                    {
                        *velocity = flush(momentum * *velocity + (grad * factor + weight_decay * weight));
                        *total = flush(*total + *velocity);
                        *magnitude = total.abs().to_bits();
                    }
                },
            );
            let count = selection.count(verdict[verdict::UPDATES] as usize, len);
            take_largest(totals, &mut magnitudes, count.unwrap_or(len), &mut chosen);
            if count.is_some() {
                // Momentum that has been sent late would push in a stale direction.
                chosen.iter().for_each(|&(index, _)| velocities[index as usize] = 0.0);
            }
        }
        let sent = args.growable_output(2);
        sent.resize(chosen.len())?;
        let (ids, values) = sent.parts_mut::<f32>();
        ids.iter_mut().zip(values).zip(&chosen).for_each(|((id, value), &pair)| (*id, *value) = pair);
        Ok(())
    }))
}

/// Moves the `count` totals of largest magnitude to `chosen`, in order; of equals, the first ones.
/// Without their sign, floats order as their bits do.
fn take_largest(totals: &mut [f32], magnitudes: &mut [u32], count: usize, chosen: &mut Vec<(i64, f32)>) {
    let (_, &mut least, larger) = magnitudes.select_nth_unstable(totals.len() - count);
    let mut ties = 1 + larger.iter().filter(|&&magnitude| magnitude == least).count();
    for (index, total) in totals.iter_mut().enumerate() {
        let magnitude = total.abs().to_bits();
        if magnitude > least || (magnitude == least && ties > 0) {
            ties -= usize::from(magnitude == least);
            chosen.push((index as i64, std::mem::take(total)));
        }
    }
}
