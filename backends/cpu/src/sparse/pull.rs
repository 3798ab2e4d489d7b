//! Pulling a row of the working set for each occurrence of a key.

use anyhow::{Result, ensure};
use oarlock_backend::{Kernel, Kernels};
use oarlock_ops::sparse::layout_of;

use super::positions::check_positions;
use crate::define::{F32, define};
use crate::strided;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "pull_sparse", F32, |request| {
        let rule = layout_of(&request.inputs()[0])?;
        Ok(Kernel::new(move |args| {
            let (table, positions) = (args.growable_input(0), args.growable_input(1));
            check_positions(positions.values(), table)?;
            args.growable_output(0).shape_like(positions)?;
            for (out, &at) in
                strided::rows_mut(args.output(0), rule.pulled_len()).zip(positions.values::<i32>())
            {
                rule.pull(&table.values()[at as usize * rule.row_len()..], out);
            }
            Ok(())
        }))
    })?;
    define(kernels, "pull_sparse_grad", F32, |_| {
        Ok(Kernel::new(|args| {
            let (positions, grads) = (args.input::<i32>(1), args.input::<f32>(2));
            ensure!(args.growable_input(2).rows() == positions.len(), "expected a gradient for each key");
            let output = args.growable_output(0);
            output.resize(positions.len())?;
            let (ids, values) = output.parts_mut();
            ids.iter_mut().zip(positions).for_each(|(id, &position)| *id = position.into());
            values.copy_from_slice(grads);
            Ok(())
        }))
    })
}
