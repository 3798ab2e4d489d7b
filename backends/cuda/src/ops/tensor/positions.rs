//! Ops that go by positions along an axis: gathers and scatters of elements, sorting, and running sums.

use anyhow::Result;
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::{Attributes, DType};
use oarlock_ops::tensor::{Along, Argsort, Cumsum, PUT_ALONG, Picks, PutAlong, TAKE_ALONG, around};

use super::arithmetic::code;
use crate::ops::define::{define, input, output, per_element};
use crate::queue::Queue;

/// Up to this many positions are found one after another. For more, each entry finds its own rank.
const FEW_POSITIONS: usize = 8;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, TAKE_ALONG, DType::ALL, |request, queue| {
        let (_, sizes) = picks(request, Along::of(request.op())?.dimension);
        Ok(Kernel::new(move |args| {
            let (part, read) = (output(args, 0), [input(args, 0).address, input(args, 1).address]);
            queue.for_each("take_along", part.count, &[&part.words(), &read, &sizes, &queue.fault()])
        }))
    })?;
    define(kernels, PUT_ALONG, DType::ALL, |request, queue| {
        let PutAlong { dimension, rule } = PutAlong::of(request.op())?;
        let ((picks, sizes), how) = (picks(request, dimension), [code(request.dtype())?, rule as u64]);
        Ok(Kernel::new(move |args| {
            let (whole, ids, part) = (output(args, 0), input(args, 1), input(args, 2));
            let lines = part.count / picks.count.max(1);
            let operands = [whole.address, lines as u64, part.address, ids.address];
            queue.for_each("put_along", lines, &[&operands, &sizes, &how, &queue.fault()])
        }))
    })?;
    define(kernels, Argsort::KIND, Argsort::DTYPES, argsort)?;
    define(kernels, Cumsum::KIND, Cumsum::DTYPES, |request, queue| {
        let Cumsum { dimension, reverse } = Cumsum::of(request.op())?;
        let [len, inner] = around(&request.inputs()[0], dimension).map(|size| size as u64);
        Ok(per_element(queue, "running_sums", &[], vec![len, inner, reverse.into(), code(request.dtype())?]))
    })
}

/// The op's layout, and the same as a kernel's `Picks` and the size of an element.
fn picks(request: &KernelRequest<'_>, dimension: usize) -> (Picks, [u64; 5]) {
    let picks @ Picks { len, count, columns, run } =
        Picks::new(&request.inputs()[0], &request.inputs()[1], dimension);
    (picks, [len, count, columns, run, request.dtype().size()].map(|size| size as u64))
}

fn argsort(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let Argsort { dimension, count, descending } = Argsort::of(request.op())?;
    let [len, inner] = around(&request.inputs()[0], dimension);
    let flip = if descending { u64::MAX } else { 0 };
    let rest = [len as u64, inner as u64, count as u64, code(request.dtype())?, flip];
    Ok(Kernel::new(move |args| {
        let (values, positions) = (input(args, 0), output(args, 0));
        let (name, threads) = match count {
            ..=FEW_POSITIONS => ("select_first", positions.count / count.max(1)),
            _ => ("rank_entries", values.count),
        };
        queue.for_each(name, threads, &[&[positions.address, threads as u64, values.address], &rest])
    }))
}
