//! Looking rows up by id, and the selected rows that are the lookup's gradient.

use anyhow::Result;
use oarlock_backend::{Growable, Kernel, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::tensor::{Height, row_width};

use super::merge_rows;
use super::take::{check_ids, take_kernel};
use crate::define::{F32, define};
use crate::strided;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "embedding", F32, |request| {
        let (height, width) = (request.inputs()[0].dims()[0], row_width(&request.inputs()[0]));
        Ok(take_kernel::<u32>(height, width))
    })?;
    define(kernels, "embedding_grad", F32, |request| {
        let height = Height::of(request.op())?.height;
        Ok(Kernel::new(move |args| {
            let (grads, ids) = (args.input::<f32>(0), check_ids(args.input(1), height)?);
            let output = args.growable_output(0);
            output.resize(ids.len())?;
            let (row_ids, values) = output.parts_mut();
            row_ids.copy_from_slice(ids);
            values.copy_from_slice(grads);
            Ok(())
        }))
    })?;
    define(kernels, "merge_rows", F32, |_| Ok(merge_rows::kernel()))?;
    define(kernels, "to_dense", F32, |_| {
        Ok(Kernel::new(|args| {
            let rows = args.growable_input(0);
            args.output::<f32>(0).fill(0.0);
            scatter_add(rows, args.output(0));
            Ok(())
        }))
    })
}

pub(crate) fn scatter_add(rows: &Growable, dense: &mut [f32]) {
    let width = rows.var_type().width();
    for (row, &id) in strided::rows(rows.values(), width).zip(rows.ids()) {
        strided::add_to(&mut dense[id as usize * width..][..width], row);
    }
}
