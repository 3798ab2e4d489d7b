//! Top-k gradient compression: choosing the elements to send, and applying those of all places.

use anyhow::Result;
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::scalar::{Real, flush};
use oarlock_ops::step::{Selection, verdict};

use crate::define::{F32, define};
use crate::simd::vectorized;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "dgc_select", F32, select_kernel)?;
    define(kernels, "dgc_apply", F32, |_| {
        Ok(Kernel::new(|args| {
            let (sent, rate) = (args.growable_input(1), args.input::<f32>(2)[0]);
            let weights = args.output::<f32>(0);
            for (&index, value) in sent.ids().iter().zip(sent.values::<f32>()) {
                weights[index as usize] = flush(Real(weights[index as usize] - rate * value)).0;
            }
            Ok(())
        }))
    })
}

fn select_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let (selection, len) = (Selection::of(request.op())?, request.inputs()[0].width());
    let (mut magnitudes, mut chosen) = (vec![0; len], Vec::<(i64, f32)>::new());
    Ok(Kernel::new(move |args| {
        let (grads, weights, verdict) = (args.input::<f32>(2), args.input::<f32>(3), args.input::<f64>(4));
        chosen.clear();
        if verdict[verdict::APPLY] != 0.0 {
            let [velocities, totals] = args.outputs::<f32, 2>([0, 1]);
            let (momentum, weight_decay) = (selection.momentum as f32, selection.weight_decay as f32);
            let factor = verdict[verdict::FACTOR] as f32;
            vectorized(
                #[inline(always)]
                || {
                    let states = velocities.iter_mut().zip(&mut *totals).zip(&mut magnitudes);
                    for (((velocity, total), magnitude), (grad, weight)) in
                        states.zip(grads.iter().zip(weights))
                    {
                        *velocity =
                            flush(Real(momentum * *velocity + (grad * factor + weight_decay * weight))).0;
                        *total = flush(Real(*total + *velocity)).0;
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
