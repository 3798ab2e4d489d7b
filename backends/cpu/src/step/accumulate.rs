//! Adding gradients up, dense or sparse, and clearing the totals.

use anyhow::Result;
use oarlock_backend::{Args, Element, Kernel, KernelRequest, Kernels};
use oarlock_ir::{DType, VarType};

use crate::define::{FLOATS, define};
use crate::simd::vectorized;
use crate::strided;
use crate::tensor::embedding::scatter_add;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "accumulate", FLOATS, kernel)?;
    define(kernels, "grad_merge_accumulate", FLOATS, kernel)?;
    define(kernels, "clear", DType::ALL, |request| {
        let sparse: Vec<bool> = request.inputs().iter().map(VarType::is_sparse).collect();
        Ok(Kernel::new(move |args| {
            for (index, &sparse) in sparse.iter().enumerate() {
                if sparse {
                    args.growable_output(index).resize(0)?;
                } else {
                    args.output_bytes(index).fill(0);
                }
            }
            Ok(())
        }))
    })
}

fn kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    type Add = fn(&mut Args<'_>, usize) -> Result<()>;
    let choose = |[total, term]: &[VarType; 2]| -> Add {
        match (total.is_sparse(), term.is_sparse(), total.dtype()) {
            (true, ..) => |args, pair| {
                let term = args.growable_input(2 * pair + 1);
                args.growable_output(pair).extend_from(term)
            },
            (false, true, _) => |args, pair| {
                scatter_add(args.growable_input(2 * pair + 1), args.output(pair));
                Ok(())
            },
            (false, false, DType::F64) => add_dense::<f64>,
            (false, false, _) => add_dense::<f32>,
        }
    };
    let adds: Vec<Add> = request.inputs().as_chunks().0.iter().map(choose).collect();
    Ok(Kernel::new(move |args| adds.iter().enumerate().try_for_each(|(pair, add)| add(args, pair))))
}

fn add_dense<T: Element + std::ops::AddAssign>(args: &mut Args<'_>, pair: usize) -> Result<()> {
    let term = args.input::<T>(2 * pair + 1);
    let total = args.output::<T>(pair);
    vectorized(
        #[inline(always)]
        move || strided::add_to(total, term),
    );
    Ok(())
}
