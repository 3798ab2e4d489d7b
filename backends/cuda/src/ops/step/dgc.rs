//! Gradient compression sends only the largest elements. The GPU works out from the verdict how many are
//! due, and finds them by a radix search. The host sizes the result for the most that can still be due.

use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::step::{Selection, verdict};

use crate::driver::{Address, THREADS};
use crate::inbox::Numbers;
use crate::memory::Pinned;
use crate::ops::define::{F32, define, input, output};
use crate::queue::{Queue, Scratch};

/// The size of a `Radix`.
const RADIX_BYTES: usize = 32 + 8 * THREADS;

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

/// A number that the verdict's count of updates has reached, learnt without waiting for the GPU.
struct Progress {
    /// Each run leaves its count here.
    seen: Pinned,
    /// The places' count of large uploads, when the verdict was last read itself.
    uploads: Option<u64>,
    /// What the rehearsal of the coming run went by, which the run must too.
    rehearsed: Option<usize>,
}

impl Progress {
    fn at_least(&mut self, queue: &Queue, verdict: Address) -> Result<usize> {
        let (gpus, is_rehearsal) = (&queue.gpus, queue.gpus.rehearsals.is_on());
        if let Some(number) = self.rehearsed.take().filter(|_| !is_rehearsal) {
            return Ok(number);
        }
        // The count only rises, unless the host sets the verdict.
        let uploads = Some(gpus.large_uploads.load(Ordering::Relaxed));
        if self.uploads != uploads {
            let updates = verdict + (verdict::UPDATES * size_of::<f64>()) as u64;
            gpus.drain(queue.lane)?;
            self.seen.download(&Queue::transfer(gpus, queue.place), updates, &mut [0; size_of::<f64>()])?;
            self.uploads = uploads;
        }
        let number = f64::from_bits(self.seen.words()[0].load(Ordering::Relaxed)) as usize;
        self.rehearsed = is_rehearsal.then_some(number);
        Ok(number)
    }
}

fn select(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let (selection, len) = (Selection::of(request.op())?, request.inputs()[0].width());
    ensure!(u32::try_from(len).is_ok(), "a gradient of {len} elements is too large to compress");
    let settings = [selection.momentum, selection.weight_decay].map(f64::to_bits);
    let mut progress =
        Progress { seen: Pinned::new(&queue, size_of::<f64>())?, uploads: None, rehearsed: None };
    let (mut counts, mut scratch) = (Numbers::default(), Scratch::default());
    Ok(Kernel::new(move |args| {
        let ([velocities, totals], verdict) = ([output(args, 0), output(args, 1)], input(args, 4).address);
        let operands =
            [velocities.address, totals.address, input(args, 2).address, input(args, 3).address, len as u64];
        let bound = selection.most_from(progress.at_least(&queue, verdict)?, len);
        let (sent, radix) = (args.growable_output(2), scratch.reserve(&queue, RADIX_BYTES)?);
        sent.resize(0).and_then(|()| sent.resize(bound))?;

        let Selection { dense_updates, ramp_updates, .. } = selection;
        let sizes = [selection.counts.len(), dense_updates, ramp_updates, len, bound].map(|size| size as u64);
        let first = [radix, verdict, counts.send(&queue, &selection.counts, &[])?];
        queue.launch("begin_selection", 1, &[&first, &sizes, &[progress.seen.address()], &queue.fault()])?;
        queue.for_each("correct_momentum", len, &[&operands, &settings, &[verdict]])?;
        for shift in (0..8).rev().map(|byte| 8 * byte) {
            let digit: [&[u64]; 2] = [&totals.words(), &[radix, shift]];
            queue.for_each("count_digits", len.div_ceil(8), &digit)?;
            queue.launch("pick_digit", 1, &digit)?;
        }

        let blocks = len.div_ceil(THREADS).min(THREADS);
        let (each, [ids, values]) =
            (len.div_ceil(blocks * THREADS), [sent.ids_address(), sent.values_address()]);
        let rest = [radix, each as u64, velocities.address, ids as Address, values as Address, bound as u64];
        ["count_chosen", "take_chosen"]
            .into_iter()
            .try_for_each(|name| queue.launch(name, blocks, &[&totals.words(), &rest]))
    }))
}
