//! What the kernels of all ops are made with: their registration, and their operands as addresses.

use anyhow::Result;
use oarlock_backend::internal::Ticket;
use oarlock_backend::{Args, Kernel, KernelRequest, Kernels};
use oarlock_ir::DType;
use smallvec::SmallVec;

use crate::context::CudaContext;
use crate::driver::Address;
use crate::queue::{Queue, Slice};
use crate::{KIND, guard};

pub(super) const F32: &[DType] = &[DType::F32];
pub(super) const F64: &[DType] = &[DType::F64];
pub(super) const INTEGERS: &[DType] = &[DType::I32, DType::I64];
pub(super) const FLOATS: &[DType] = &[DType::F32, DType::F64];

/// Adds the kernels of one family of ops.
pub(super) type Register = fn(&mut Kernels) -> Result<()>;

/// Adds a kernel whose factory gets the place's compute stream. The kernel must see all of its op's
/// operands, and may trust their types.
pub(super) fn define(
    kernels: &mut Kernels,
    op: &str,
    dtypes: &[DType],
    factory: impl Fn(&KernelRequest<'_>, Queue) -> Result<Kernel> + Copy + Send + Sync + 'static,
) -> Result<()> {
    dtypes.iter().try_for_each(|&dtype| {
        kernels.add(op, KIND, dtype, move |request| {
            let kernel = factory(request, CudaContext::of(request.context())?.queue.clone())?;
            // SAFETY: a kernel here enqueues work within the operands that its op's shape rule describes,
            // given growable values that the guard accepts. It checks the ids that it finds in them.
            let vouch = |part| unsafe { Ticket::from(request).vouch_for(part, guard::for_kernel(request)) };
            Ok(Kernel::from_parts(kernel.into_parts().map(vouch)))
        })
    })
}

pub(crate) fn input(args: &Args<'_>, index: usize) -> Slice {
    let (address, count) = args.input_address(index);
    Slice { address: address as Address, count }
}

pub(crate) fn output(args: &Args<'_>, index: usize) -> Slice {
    let (address, count) = args.output_address(index);
    Slice { address: address as Address, count }
}

/// A kernel with a thread for each element of the first output. Its parameters are that output and
/// its size, the addresses of `inputs`, and `rest`.
pub(super) fn per_element(
    queue: Queue,
    name: &'static str,
    inputs: &'static [usize],
    rest: Vec<u64>,
) -> Kernel {
    Kernel::new(move |args| {
        let values = output(args, 0);
        let addresses: SmallVec<[_; 4]> = inputs.iter().map(|&index| optional_input(args, index)).collect();
        queue.for_each(name, values.count, &[&values.words(), &addresses, &rest])
    })
}

/// As [`per_element`], for a kernel that reads one input and may find bad data in it. Its parameters end
/// with a `Fault`.
pub(super) fn checking_elements(queue: Queue, name: &'static str, index: usize, rest: Vec<u64>) -> Kernel {
    Kernel::new(move |args| {
        let (values, read) = (output(args, 0), [input(args, index).address]);
        queue.for_each(name, values.count, &[&values.words(), &read, &rest, &queue.fault()])
    })
}

/// The address of an optional last input, or null.
pub(super) fn optional_input(args: &Args<'_>, index: usize) -> Address {
    if index < args.input_count() { input(args, index).address } else { 0 }
}
