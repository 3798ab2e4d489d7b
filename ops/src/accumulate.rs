//! Adding gradients up, dense or sparse, and clearing the totals.

use anyhow::{Result, ensure};
use oarlock_backend::{Args, Kernel, KernelRequest};
use oarlock_cpu::vectorized;
use oarlock_ir::{DType, Layout, OpSchema, Output, ShapeContext, VarType};

use crate::embedding::scatter_add;
use crate::{Registry, math};

const FLOATS: &[DType] = &[DType::F32, DType::F64];

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    registry.define(OpSchema::new("accumulate", shape).row_wise(), FLOATS, kernel)?;
    // The totals of gradient merge outlive the step, so they change only once nothing can fail.
    registry.define(OpSchema::new("grad_merge_accumulate", shape).fence(), FLOATS, kernel)?;

    let clear = OpSchema::new("clear", |cx| Ok((0..cx.inputs().len()).map(Output::InPlace).collect()));
    registry.define(clear, DType::ALL, |request| {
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

/// Whether `rows` are selected rows of a tensor of type `whole`.
pub(crate) fn is_selection_of(rows: &VarType, whole: &VarType) -> bool {
    let Layout::SelectedRows { height } = rows.layout() else { return false };
    *whole == VarType::fixed(rows.dtype(), [&[height], rows.dims()].concat())
}

/// The inputs are pairs: a total, and what to add to it.
fn shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let (pairs, odd) = cx.inputs().as_chunks();
    ensure!(odd.is_empty(), "expected pairs of a total and a term, found {} inputs", cx.inputs().len());
    for [total, term] in pairs {
        let scatters = total.dtype() == DType::F32 && is_selection_of(term, total);
        ensure!(
            FLOATS.contains(&total.dtype()) && (total == term || scatters),
            "cannot add {term} to {total}"
        );
    }
    Ok((0..pairs.len()).map(|pair| Output::InPlace(2 * pair)).collect())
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

fn add_dense<T: oarlock_backend::Element + std::ops::AddAssign>(
    args: &mut Args<'_>,
    pair: usize,
) -> Result<()> {
    let term = args.input::<T>(2 * pair + 1);
    let total = args.output::<T>(pair);
    vectorized(
        #[inline(always)]
        move || math::add_to(total, term),
    );
    Ok(())
}
