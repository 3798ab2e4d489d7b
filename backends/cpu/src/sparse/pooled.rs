//! Pull, pooling and CVM over all slots in one op, which never writes a row for each key.

use anyhow::Result;
use oarlock_backend::{Kernel, KernelRequest, Kernels, Lod};
use oarlock_ir::Attributes;
use oarlock_ops::sparse::{COUNTS, Pooled, SparseRule, layout_of};

use super::cvm::count_features;
use super::positions::{LOOKAHEAD, Merger, check_positions};
use crate::define::{F32, define};
use crate::{prefetch, strided};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "pull_pooled", F32, forward)?;
    define(kernels, "pull_pooled_grad", F32, backward)
}

#[derive(Clone, Copy)]
struct Settings {
    width: usize,
    pooled: Pooled,
}

impl Settings {
    fn of(request: &KernelRequest<'_>) -> Result<Self> {
        Ok(Self { width: layout_of(&request.inputs()[0])?.width, pooled: Pooled::of(request.op())? })
    }

    /// Where `embed_w` stands among a slot's pooled values.
    #[inline(always)]
    fn lead(self) -> usize {
        if self.pooled.use_counts { COUNTS } else { 0 }
    }

    #[inline(always)]
    fn pool(self, table: &[f32], positions: &[i32], lod: &Lod, output: &mut [f32]) {
        let rule = SparseRule::new(self.width);
        let row = |position: i32| &table[position as usize * rule.row_len()..][..rule.row_len()];
        output.fill(0.0);
        for (out, keys) in strided::rows_mut(output, self.lead() + 1 + self.width).zip(lod.innermost()) {
            let (features, weights) = out.split_at_mut(self.lead());
            let (embed_w, embedx) = weights[..1 + self.width].split_at_mut(1);
            let (mut show, mut click) = (0.0, 0.0);
            for key in keys.clone() {
                if let Some(&later) = positions.get(key + LOOKAHEAD) {
                    prefetch::fetch_lines(row(later));
                }
                let row = row(positions[key]);
                (show, click) = (show + row[0], click + row[1]);
                embed_w[0] += row[COUNTS];
                let present = f32::from(rule.has_embedx(row));
                strided::combine_run(embedx, &row[SparseRule::LEADING..][..self.width], |sum, x| {
                    sum + x * present
                });
            }
            if self.pooled.mean && keys.len() > 1 {
                weights.iter_mut().chain([&mut show, &mut click]).for_each(|sum| *sum /= keys.len() as f32);
            }
            if self.pooled.use_counts {
                features.copy_from_slice(&count_features(show, click));
            }
        }
    }

    /// Adds each slot's gradient, and its row's counts, to the sums of its keys.
    #[inline(always)]
    fn spread(self, counts: &[f32], grads: &[f32], numbers: &[u32], lod: &Lod, sums: &mut [f32]) {
        let pushed = SparseRule::new(self.width).pulled_len();
        let mut slots = strided::rows(grads, self.lead() + 1 + self.width).zip(lod.innermost());
        sums.fill(0.0);
        for counts in strided::rows(counts, COUNTS) {
            for (grad, keys) in slots.by_ref().take(self.pooled.slots) {
                let grad = &grad[self.lead()..][..1 + self.width];
                let share = if self.pooled.mean { 1.0 / keys.len() as f32 } else { 1.0 };
                for key in keys {
                    if let Some(&later) = numbers.get(key + LOOKAHEAD) {
                        prefetch::fetch_lines(&sums[later as usize * pushed..][..pushed]);
                    }
                    let number = numbers[key];
                    let (shows, weights) = sums[number as usize * pushed..][..pushed].split_at_mut(COUNTS);
                    strided::add_to(shows, counts);
                    strided::combine_run(weights, grad, |sum, grad| sum + grad * share);
                }
            }
        }
    }
}

fn forward(request: &KernelRequest<'_>) -> Result<Kernel> {
    let settings = Settings::of(request)?;
    Ok(Kernel::new(move |args| {
        let (table, keys) = (args.growable_input(0), args.growable_input(1));
        settings.pooled.check_slots(keys.lod()).and_then(|()| check_positions(keys.values(), table))?;
        let (table, positions, output) = (table.values(), keys.values(), args.output(0));
        strided::with_short_len(
            settings.width,
            #[inline(always)]
            |width| Settings { width, ..settings }.pool(table, positions, keys.lod(), output),
        );
        Ok(())
    }))
}

/// Each place merges its own repeats, which leaves less to exchange.
fn backward(request: &KernelRequest<'_>) -> Result<Kernel> {
    let (settings, mut merger) = (Settings::of(request)?, Merger::default());
    Ok(Kernel::new(move |args| {
        let (table, keys) = (args.growable_input(0), args.growable_input(1));
        settings.pooled.check_slots(keys.lod()).and_then(|()| check_positions(keys.values(), table))?;
        merger.assign(keys.values::<i32>(), table.rows());
        let (counts, grads) = (args.input(2), args.input(3));
        let output = args.growable_output(0);
        output.resize(merger.distinct.len())?;
        let (ids, sums) = output.parts_mut();
        ids.iter_mut().zip(&merger.distinct).for_each(|(id, &position)| *id = position.into());
        let numbers = &merger.numbers;
        strided::with_short_len(
            settings.width,
            #[inline(always)]
            |width| Settings { width, ..settings }.spread(counts, grads, numbers, keys.lod(), sums),
        );
        Ok(())
    }))
}
