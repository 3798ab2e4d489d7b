//! Ops that move elements of any dtype without looking at them.

use anyhow::{Result, ensure};
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::{Attributes, DType};
use oarlock_ops::tensor::{Along, Height, Loop, TakeGrad, Walk, around};

use crate::ops::define::{F32, INTEGERS, checking_elements, define, input, output, per_element};
use crate::queue::{MAX_LOOPS, Queue};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "expand", DType::ALL, |request, queue| {
        let walk = Walk::broadcast(&request.outputs()[0], &request.inputs()[0]);
        Ok(per_element(queue, "read_strided", &[0], strided(request, &walk)?))
    })?;
    for op in ["slice", "transpose"] {
        define(kernels, op, DType::ALL, |request, queue| {
            let walk = Walk::view(request.op(), &request.outputs()[0], &request.inputs()[0])?;
            Ok(per_element(queue, "read_strided", &[0], strided(request, &walk)?))
        })?;
    }
    define(kernels, "unview", F32, |request, queue| {
        let rest = strided(request, &Walk::view(request.op(), &request.inputs()[0], &request.outputs()[0])?)?;
        Ok(Kernel::new(move |args| {
            let (part, whole) = (input(args, 0), output(args, 0));
            if part.count != whole.count {
                queue.zero(whole.address, whole.count * size_of::<f32>())?;
            }
            queue.for_each("write_strided", part.count, &[&part.words(), &[whole.address], &rest])
        }))
    })?;
    define(kernels, "concat", DType::ALL, concat)?;
    define(kernels, "select", DType::ALL, |request, queue| {
        Ok(per_element(queue, "select_elements", &[1, 2], vec![request.dtype().size() as u64]))
    })?;

    define(kernels, "wrap_ids", INTEGERS, |request, queue| {
        let (size, height) = (request.dtype().size() as u64, Height::of(request.op())?.height as u64);
        Ok(checking_elements(queue, "wrap_ids", 0, vec![size, height]))
    })?;
    define(kernels, "take", DType::ALL, |request, queue| take(request, queue, false))?;
    define(kernels, "take_grad", F32, |request, queue| take(request, queue, true))
}

/// A kernel's `Walk`.
pub(super) fn walk_words(walk: &Walk) -> Result<Vec<u64>> {
    let count = walk.loops.len();
    ensure!(count <= MAX_LOOPS, "the op needs {count} nested loops, but a CUDA kernel has {MAX_LOOPS}");
    let mut words = vec![walk.offset as u64, count as u64];
    words.extend(walk.loops.iter().flat_map(|each| [each.len as u64, each.stride as u64]));
    words.resize(2 + 2 * MAX_LOOPS, 0);
    Ok(words)
}

/// The end of a kernel's `Strided`.
fn strided(request: &KernelRequest<'_>, walk: &Walk) -> Result<Vec<u64>> {
    Ok([vec![request.dtype().size() as u64], walk_words(walk)?].concat())
}

fn concat(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    let dimension = Along::of(request.op())?.dimension;
    let width = |ty| around(ty, dimension).iter().product::<usize>();
    let (rows, mut offset) = (Loop { len: usize::MAX, stride: width(&request.outputs()[0]) as isize }, 0);
    let mut parts = Vec::new();
    for len in request.inputs().iter().map(width) {
        parts.push(strided(request, &Walk { offset, loops: vec![Loop { len, stride: 1 }, rows] })?);
        offset += len;
    }
    Ok(Kernel::new(move |args| {
        parts.iter().enumerate().try_for_each(|(index, rest)| {
            let part = input(args, index);
            queue.for_each("write_strided", part.count, &[&part.words(), &[output(args, 0).address], rest])
        })
    }))
}

fn take(request: &KernelRequest<'_>, queue: Queue, is_gradient: bool) -> Result<Kernel> {
    let [len, inner] = match is_gradient {
        true => around(&request.outputs()[0], TakeGrad::of(request.op())?.dimension),
        false => around(&request.inputs()[0], Along::of(request.op())?.dimension),
    };
    let sizes = [len, inner, request.dtype().size()].map(|size| size as u64);
    Ok(Kernel::new(move |args| {
        let (from, ids, to) = (input(args, 0), input(args, 1), output(args, 0));
        if is_gradient {
            queue.zero(to.address, to.count * size_of::<f32>())?;
        }
        let name = if is_gradient { "return_entries" } else { "take_entries" };
        queue.for_each(name, to.count, &[&to.words(), &[from.address], &ids.words(), &sizes, &queue.fault()])
    }))
}
