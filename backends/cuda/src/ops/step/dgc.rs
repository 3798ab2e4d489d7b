//! Gradient compression sends only the largest elements. A radix search on the GPU finds them, and the host
//! waits only for the verdict, which decides how many there are.

use std::sync::Arc;

use anyhow::{Result, ensure};
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::step::{Selection, verdict};

use crate::driver::{Address, THREADS};
use crate::ops::define::{F32, define, input, output};
use crate::queue::{Queue, Scratch};

/// The size of a `Radix`.
const RADIX_BYTES: usize = 16 + 8 * THREADS;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "dgc_select", F32, select)?;
    define(kernels, "dgc_apply", F32, |_, queue| {
        Ok(Kernel::new(move |args| {
            let (ids, values) = (args.growable_input(1).ids_address() as Address, input(args, 1));
            let (weights, rate) = (output(args, 0).words(), [input(args, 2).address]);
            queue.for_each(
                "apply_sent",
                values.count,
                &[&weights, &[ids], &values.words(), &rate, &queue.fault()],
            )
        }))
    })
}

fn select(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let (selection, len) = (Selection::of(request.op())?, request.inputs()[0].width());
    ensure!(u32::try_from(len).is_ok(), "a gradient of {len} elements is too large to compress");
    let settings = [selection.momentum, selection.weight_decay].map(f64::to_bits);
    let (memory, mut scratch) = (Arc::clone(request.context().memory()), Scratch::default());
    Ok(Kernel::new(move |args| {
        // The host keeps each value's number of rows, which here follows from the verdict.
        let mut found = [0f64; verdict::LEN];
        // SAFETY: the input is a verdict, of this size.
        unsafe { memory.download(input(args, 4).address as _, bytemuck::cast_slice_mut(&mut found)) }?;
        let [apply, factor, number] =
            [verdict::APPLY, verdict::FACTOR, verdict::UPDATES].map(|field| found[field]);
        args.growable_output(2).resize(0)?;
        if apply == 0.0 {
            return Ok(());
        }
        let [velocities, totals] = [output(args, 0), output(args, 1)];
        let operands =
            [velocities.address, totals.address, input(args, 2).address, input(args, 3).address, len as u64];
        queue.for_each("correct_momentum", len, &[&operands, &settings, &[factor.to_bits()]])?;

        let (count, radix) = (selection.count(number as usize, len), scratch.reserve(&queue, RADIX_BYTES)?);
        let wanted = count.unwrap_or(len);
        queue.zero(radix, RADIX_BYTES)?;
        for shift in (0..8).rev().map(|byte| 8 * byte) {
            let digit: [&[u64]; 2] = [&totals.words(), &[radix, shift, wanted as u64]];
            queue.for_each("count_digits", len.div_ceil(8), &digit)?;
            queue.launch("pick_digit", 1, &digit)?;
        }

        let sent = args.growable_output(2);
        sent.resize(wanted)?;
        let (blocks, forgotten) =
            (len.div_ceil(THREADS).min(THREADS), count.map_or(0, |_| velocities.address));
        let each = len.div_ceil(blocks * THREADS) as u64;
        let rest = [radix, each, forgotten, sent.ids_address() as Address, sent.values_address() as Address];
        ["count_chosen", "take_chosen"]
            .into_iter()
            .try_for_each(|name| queue.launch(name, blocks, &[&totals.words(), &rest]))
    }))
}
