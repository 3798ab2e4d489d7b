//! Adding gradients up, dense or sparse, and clearing the totals.

use anyhow::{Result, ensure};
use oarlock_backend::{Args, Kernel, KernelRequest, Kernels};
use oarlock_ir::{DType, VarType};
use oarlock_ops::step::COPY_TOTALS;

use crate::driver::Address;
use crate::inbox::Numbers;
use crate::ops::define::{FLOATS, define, input, output};
use crate::ops::tensor::{ID_BYTES, Sorter};
use crate::queue::{Entry, Queue};

/// Totals are copied in words of this size.
const WORD_BYTES: usize = 4;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "accumulate", FLOATS, |request, queue| Ok(accumulate(request, queue, 0)))?;
    // A fence: a fault must stop it. Selected rows are only appended to, and the engine sets their size back.
    define(kernels, "grad_merge_accumulate", FLOATS, |request, queue| {
        let raised = queue.gpus.faults.raised();
        Ok(accumulate(request, queue, raised))
    })?;
    define(kernels, COPY_TOTALS, FLOATS, copy_totals)?;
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
            queue.for_table("clear_bytes", entries, |_| [queue.gpus.faults.raised()])
        }))
    })
}

/// The inputs are pairs: a total, and what to add to it.
fn accumulate(request: &KernelRequest<'_>, queue: Queue, raised: Address) -> Kernel {
    let pairs: Vec<[VarType; 2]> = request.inputs().as_chunks().0.to_vec();
    let mut sorter = Sorter::default();
    let mut starts: Vec<Numbers> = pairs.iter().map(|_| Numbers::default()).collect();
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
                append(&queue, args, pair, &mut starts[pair])?;
            } else {
                sorter.scatter_add(&queue, args.growable_input(2 * pair + 1), output(args, pair), raised)?;
            }
        }
        Ok(())
    })
}

/// Where the rows go is read from device memory, so that one graph serves every step of a group.
fn append(queue: &Queue, args: &mut Args<'_>, pair: usize, start: &mut Numbers) -> Result<()> {
    let term = args.growable_input(2 * pair + 1);
    let total = args.growable_output(pair);
    let start = start.send(queue, &[total.rows()], &[])?;
    total.resize(total.rows() + term.rows())?;
    let words = term.var_type().width() * term.var_type().dtype().size() / WORD_BYTES;
    let operands = [total.ids_address(), total.values_address(), term.ids_address(), term.values_address()];
    let rest = [start, term.rows() as u64, words as u64];
    queue.for_each(
        "append_rows",
        term.rows() * words.max(1),
        &[&operands.map(|address| address as Address), &rest],
    )
}

fn copy_totals(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let (types, mut entries) = (request.inputs().to_vec(), Vec::new());
    ensure!(types.iter().all(|ty| FLOATS.contains(&ty.dtype())), "totals are f32 or f64");
    Ok(Kernel::new(move |args| {
        entries.clear();
        let mut add = |to, from, bytes: usize| {
            entries.push(Entry { tensors: [to, from, 0, 0], count: bytes / WORD_BYTES })
        };
        for (index, ty) in types.iter().enumerate() {
            if ty.is_growable() {
                let (total, copy) = (args.growable_input(index), args.growable_output(index));
                copy.resize(0).and_then(|()| copy.shape_like(total))?;
                let ids = if ty.is_sparse() { total.rows() } else { 0 };
                add(copy.ids_address() as Address, total.ids_address() as Address, ids * ID_BYTES);
            }
            let total = input(args, index);
            add(output(args, index).address, total.address, total.count * ty.dtype().size());
        }
        queue.for_table("copy_totals", entries.drain(..), |_| [])
    }))
}
