//! Adding gradients up, dense or sparse, and clearing the totals.

use anyhow::Result;
use oarlock_backend::{Args, Kernel, KernelRequest, Kernels};
use oarlock_ir::{DType, VarType};

use crate::driver::Address;
use crate::ops::define::{FLOATS, define, input, output};
use crate::ops::tensor::{ID_BYTES, Sorter};
use crate::queue::{Entry, Queue};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "accumulate", FLOATS, |request, queue| Ok(accumulate(request, queue, 0)))?;
    // A fence: a fault must stop it. For selected rows the engine sees to that, on the host.
    define(kernels, "grad_merge_accumulate", FLOATS, |request, queue| {
        let raised = queue.gpus.faults.raised();
        Ok(accumulate(request, queue, raised))
    })?;
    define(kernels, "clear", DType::ALL, |request, queue| {
        let types = request.inputs().to_vec();
        Ok(Kernel::new(move |args| {
            for index in (0..types.len()).filter(|&index| types[index].is_sparse()) {
                args.growable_output(index).resize(0)?;
            }
            let entries = types.iter().enumerate().map(|(index, ty)| {
                let total = output(args, index);
                Entry { tensors: [total.address, 0, 0, 0], count: total.count * ty.dtype().size() }
            });
            queue.for_table("clear_bytes", entries, |_| [])
        }))
    })
}

/// The inputs are pairs: a total, and what to add to it.
fn accumulate(request: &KernelRequest<'_>, queue: Queue, raised: Address) -> Kernel {
    let pairs: Vec<[VarType; 2]> = request.inputs().as_chunks().0.to_vec();
    let mut sorter = Sorter::default();
    Kernel::new(move |args| {
        for (name, dtype) in [("accumulate_f32", DType::F32), ("accumulate_f64", DType::F64)] {
            let dense = (0..pairs.len())
                .filter(|&pair| pairs[pair][1].dtype() == dtype && !pairs[pair][1].is_sparse());
            let entries = dense.map(|pair| {
                let (total, term) = (output(args, pair), input(args, 2 * pair + 1));
                Entry { tensors: [total.address, term.address, 0, 0], count: total.count.min(term.count) }
            });
            queue.for_table(name, entries, |_| [raised])?;
        }
        for (pair, [total, _]) in pairs.iter().enumerate().filter(|(_, [_, term])| term.is_sparse()) {
            if total.is_sparse() {
                append(&queue, args, pair)?;
            } else {
                sorter.scatter_add(&queue, args.growable_input(2 * pair + 1), output(args, pair))?;
            }
        }
        Ok(())
    })
}

fn append(queue: &Queue, args: &mut Args<'_>, pair: usize) -> Result<()> {
    let term = args.growable_input(2 * pair + 1);
    let total = args.growable_output(pair);
    let (start, row_bytes) = (total.rows(), term.var_type().width() * term.var_type().dtype().size());
    total.resize(start + term.rows())?;
    [
        (term.values_address(), total.values_address(), row_bytes),
        (term.ids_address(), total.ids_address(), ID_BYTES),
    ]
    .into_iter()
    .try_for_each(|(from, to, unit)| {
        queue.copy_nearby(from as Address, to as Address + (start * unit) as u64, term.rows() * unit)
    })
}
