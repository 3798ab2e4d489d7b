//! Copying a place's rows into, and out of, a value that holds all rows of the batch.

use anyhow::Result;
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::{Attributes, DType, VarType};
use oarlock_ops::comm::WholeBatch;

use crate::ops::define::{define, input, output};
use crate::queue::Queue;

const NUMBERS: &[DType] = &[DType::F32, DType::I32, DType::I64];
/// The kernels copy words of this size, whatever the dtype.
const WORD_BYTES: usize = 4;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, WholeBatch::PLACE, NUMBERS, |request, queue| {
        kernel(request, queue, "place_rows", &request.inputs()[0])
    })?;
    define(kernels, WholeBatch::OWN, NUMBERS, |request, queue| {
        kernel(request, queue, "own_rows", &request.outputs()[0])
    })
}

/// `own` is the type of the operand that has the place's rows.
fn kernel(request: &KernelRequest<'_>, queue: Queue, name: &'static str, own: &VarType) -> Result<Kernel> {
    let (batch, words_each) = (WholeBatch::of(request.op())?, own.dtype().size() / WORD_BYTES);
    let sizes = [batch.position()?, request.rows(), batch.rows, own.width() * words_each].map(|it| it as u64);
    Ok(Kernel::new(move |args| {
        let (to, from, counts) = (output(args, 0), input(args, 0), input(args, 1));
        let words = to.count * words_each;
        let operands = [to.address, words as u64, from.address];
        queue.for_each(name, words, &[&operands, &counts.words(), &sizes, &queue.fault()])
    }))
}
