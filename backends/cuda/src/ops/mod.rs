//! The kernels of the standard ops. Each fills in the parameters of its namesake in `kernels/`.

mod accumulate;
mod arithmetic;
mod compression;
mod dropout;
mod elementwise;
mod gate;
mod loss;
mod matmul;
mod movement;
mod normalization;
mod sequence;
mod sparse;
mod sums;
mod table;
mod update;

use anyhow::Result;
use oarlock_backend::{Args, Kernel, KernelRequest, Kernels};
use oarlock_ir::{DType, Layout, VarType};
use smallvec::SmallVec;

pub(crate) use self::sparse::ID_BYTES;
use crate::KIND;
use crate::context::CudaContext;
use crate::queue::{Queue, Slice};
use crate::seam::Address;

const F32: &[DType] = &[DType::F32];
const F64: &[DType] = &[DType::F64];
const INTEGERS: &[DType] = &[DType::I32, DType::I64];
const FLOATS: &[DType] = &[DType::F32, DType::F64];

pub(crate) fn kernels() -> Result<Kernels> {
    let families = [
        accumulate::register,
        arithmetic::register,
        compression::register,
        dropout::register,
        elementwise::register,
        gate::register,
        loss::register,
        matmul::register,
        movement::register,
        normalization::register,
        sequence::register,
        sparse::register,
        sums::register,
        table::register,
        update::register,
    ];
    let mut kernels = Kernels::default();
    families.iter().try_for_each(|register| register(&mut kernels)).map(|()| kernels)
}

/// Adds a kernel whose factory gets the place's compute stream.
fn define(
    kernels: &mut Kernels,
    op: &str,
    dtypes: &[DType],
    factory: impl Fn(&KernelRequest<'_>, Queue) -> Result<Kernel> + Copy + Send + Sync + 'static,
) -> Result<()> {
    dtypes.iter().try_for_each(|&dtype| {
        kernels.add(op, KIND, dtype, move |request| {
            factory(request, CudaContext::of(request.context())?.queue.clone())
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
fn per_element(queue: Queue, name: &'static str, inputs: &'static [usize], rest: Vec<u64>) -> Kernel {
    Kernel::new(move |args| {
        let values = output(args, 0);
        let addresses: SmallVec<[_; 4]> = inputs.iter().map(|&index| optional_input(args, index)).collect();
        queue.for_each(name, values.count, &[&values.words(), &addresses, &rest])
    })
}

/// The address of an optional last input, or null.
fn optional_input(args: &Args<'_>, index: usize) -> Address {
    if index < args.input_count() { input(args, index).address } else { 0 }
}

/// The number of elements after axis 0.
fn row_width(ty: &VarType) -> usize {
    ty.dims().iter().skip(usize::from(ty.layout() == Layout::Fixed)).product()
}
