//! Turning show and click into features, and putting each row's counts in their place on the way back.

use anyhow::Result;
use oarlock_backend::{Kernel, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::sparse::{COUNTS, Cvm};

use crate::define::{F32, define};
use crate::strided;

/// The logarithms of the shows and of the click rate, each count raised by one.
#[inline(always)]
pub(super) fn count_features(show: f32, click: f32) -> [f32; COUNTS] {
    [show.ln_1p(), click.ln_1p() - show.ln_1p()]
}

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "cvm", F32, |request| {
        let (width, dropped) = (request.inputs()[0].width(), Cvm::of(request.op())?.dropped());
        Ok(Kernel::new(move |args| {
            let entries = strided::rows(args.input::<f32>(0), width);
            for (out, entry) in strided::rows_mut(args.output(0), width - dropped).zip(entries) {
                out.copy_from_slice(&entry[dropped..]);
                if dropped == 0 {
                    out[..COUNTS].copy_from_slice(&count_features(entry[0], entry[1]));
                }
            }
            Ok(())
        }))
    })?;
    define(kernels, "cvm_grad", F32, |request| {
        let (width, dropped) = (request.outputs()[0].width(), Cvm::of(request.op())?.dropped());
        let has_sequences = request.inputs()[0].is_growable();
        Ok(Kernel::new(move |args| {
            let lod = has_sequences.then(|| args.growable_input(0).lod());
            let (grads, counts) = (args.input::<f32>(0), args.input::<f32>(1));
            let output = args.output::<f32>(0);
            for (row, counts) in strided::rows(counts, COUNTS).enumerate() {
                for entry in lod.map_or(row..row + 1, |lod| lod.rows_of(row..row + 1)) {
                    let out = &mut output[entry * width..][..width];
                    out[dropped..].copy_from_slice(&grads[entry * (width - dropped)..][..width - dropped]);
                    out[..COUNTS].copy_from_slice(counts);
                }
            }
            Ok(())
        }))
    })
}
