//! Pooling each innermost sequence to one row. An empty sequence pools to zeros.

use anyhow::{Result, ensure};
use oarlock_backend::{Kernel, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::nn::SequencePool;

use crate::define::{F32, define};
use crate::strided;
use crate::tensor::sums::add_rows;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "sequence_pool", F32, |request| {
        let (mean, width) = (SequencePool::of(request.op())?.mean, request.inputs()[0].width());
        let keeps_lod = request.outputs()[0].is_growable();
        Ok(Kernel::new(move |args| {
            let sequences = args.growable_input(0);
            if keeps_lod {
                args.growable_output(0).set_lod(sequences.lod())?;
            }
            for (row, entries) in strided::rows_mut(args.output(0), width).zip(sequences.lod().innermost()) {
                row.fill(0.0);
                add_rows(&sequences.values()[entries.start * width..entries.end * width], row);
                if mean && !entries.is_empty() {
                    row.iter_mut().for_each(|sum| *sum /= entries.len() as f32);
                }
            }
            Ok(())
        }))
    })?;
    define(kernels, "sequence_pool_grad", F32, |request| {
        let (mean, width) = (SequencePool::of(request.op())?.mean, request.inputs()[0].width());
        Ok(Kernel::new(move |args| {
            let (grads, sequences) = (args.input::<f32>(0), args.growable_input(1));
            ensure!(
                grads.len() == sequences.lod().innermost().len() * width,
                "expected a row for each sequence"
            );
            args.growable_output(0).shape_like(sequences)?;
            let spread = args.output::<f32>(0);
            for (grad, entries) in strided::rows(grads, width).zip(sequences.lod().innermost()) {
                let divisor = if mean { entries.len() as f32 } else { 1.0 };
                for row in strided::rows_mut(&mut spread[entries.start * width..entries.end * width], width) {
                    row.iter_mut().zip(grad).for_each(|(out, grad)| *out = grad / divisor);
                }
            }
            Ok(())
        }))
    })
}
