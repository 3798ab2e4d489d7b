//! Pooling each innermost sequence to one row.

use std::sync::Arc;

use anyhow::{Result, ensure};
use oarlock_backend::{Kernel, KernelRequest, Kernels, Lod, Memory};

use super::{F32, define, input, output};
use crate::queue::{Queue, Scratch};
use crate::seam::Address;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "sequence_pool", F32, |request, queue| {
        let (mut pool, keeps_lod) = (Pool::new(request, queue)?, request.outputs()[0].is_growable());
        Ok(Kernel::new(move |args| {
            let lod = args.growable_input(0).lod();
            if keeps_lod {
                args.growable_output(0).set_lod(lod)?;
            }
            pool.launch("pool_sequences", [input(args, 0).address, output(args, 0).address], lod)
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
            pool.launch("spread_sequences", [output(args, 0).address, grads.address], sequences.lod())
        }))
    })
}

struct Pool {
    queue: Queue,
    memory: Arc<dyn Memory>,
    offsets: Scratch,
    width: usize,
    mean: bool,
}

impl Pool {
    fn new(request: &KernelRequest<'_>, queue: Queue) -> Result<Self> {
        let (width, mean) = (request.inputs()[0].width(), request.op().flag("mean")?);
        Ok(Self {
            queue,
            memory: Arc::clone(request.context().memory()),
            offsets: Scratch::default(),
            width,
            mean,
        })
    }

    /// `operands` are the entries and the pooled rows.
    fn launch(&mut self, name: &'static str, operands: [Address; 2], lod: &Lod) -> Result<()> {
        let bytes: &[u8] = lod.levels().last().map_or(&[], |level| bytemuck::cast_slice(level));
        let (offsets, sequences) = (self.offsets.reserve(&self.queue, bytes.len())?, lod.innermost().len());
        // SAFETY: the scratch has this size, and only this kernel's stream uses it.
        unsafe { self.memory.upload(offsets as _, bytes.len(), &mut |to| to.copy_from_slice(bytes)) }?;
        let rest = [offsets, sequences as u64, self.width as u64, self.mean.into()];
        self.queue.for_each(name, sequences * self.width, &[&operands, &rest])
    }
}
