//! Pooling each innermost sequence to one row.

use anyhow::{Result, ensure};
use oarlock_backend::internal::Bound;
use oarlock_backend::{Kernel, KernelRequest, Kernels, Lod};
use oarlock_ir::Attributes;
use oarlock_ops::nn::SequencePool;

use crate::driver::Address;
use crate::inbox::Numbers;
use crate::ops::define::{F32, define, input, output};
use crate::queue::Queue;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "sequence_pool", F32, |request, queue| {
        let (mut pool, keeps_lod) = (Pool::new(request, queue)?, request.outputs()[0].is_growable());
        Ok(Kernel::new(move |args| {
            let lod = args.growable_input(0).lod();
            if keeps_lod {
                args.growable_output(0).set_lod(lod)?;
            }
            pool.launch("pool_sequences", input(args, 0).address, output(args, 0).address, lod)
        }))
    })?;
    define(kernels, "sequence_pool_grad", F32, |request, queue| {
        let mut pool = Pool::new(request, queue)?;
        Ok(Kernel::new(move |args| {
            let (grads, sequences) = (input(args, 0), args.growable_input(1));
            ensure!(
                grads.count == sequences.lod().innermost().len() * pool.width,
                "expected a row for each sequence"
            );
            args.growable_output(0).shape_like(sequences)?;
            pool.launch("spread_sequences", output(args, 0).address, grads.address, sequences.lod())
        }))
    })
}

struct Pool {
    queue: Queue,
    offsets: Numbers,
    bound: Bound,
    width: usize,
    mean: bool,
}

impl Pool {
    fn new(request: &KernelRequest<'_>, queue: Queue) -> Result<Self> {
        let (width, mean) = (request.inputs()[0].width(), SequencePool::of(request.op())?.mean);
        Ok(Self { queue, offsets: Numbers::default(), bound: Bound::default(), width, mean })
    }

    fn launch(&mut self, name: &'static str, entries: Address, pooled: Address, lod: &Lod) -> Result<()> {
        let sequences = lod.innermost().len();
        let sent =
            self.offsets.send(&self.queue, &[sequences], lod.levels().last().map_or(&[], |level| level))?;
        let words =
            [entries, pooled, sent, sent + size_of::<i64>() as u64, self.width as u64, self.mean.into()];
        self.queue.for_each(name, self.bound.cover(sequences) * self.width, &[&words])
    }
}
