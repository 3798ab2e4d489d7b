//! Adding a family's kernels to the CPU's set.

use anyhow::Result;
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::{DType, Device};

pub(crate) const F32: &[DType] = &[DType::F32];
pub(crate) const F64: &[DType] = &[DType::F64];
pub(crate) const I64: &[DType] = &[DType::I64];
pub(crate) const FLOATS: &[DType] = &[DType::F32, DType::F64];
pub(crate) const INTEGERS: &[DType] = &[DType::I32, DType::I64];

/// Adds one CPU kernel of an op for all of `dtypes`.
pub(crate) fn define(
    kernels: &mut Kernels,
    op: &str,
    dtypes: &[DType],
    factory: impl Fn(&KernelRequest<'_>) -> Result<Kernel> + Clone + Send + Sync + 'static,
) -> Result<()> {
    dtypes.iter().try_for_each(|&dtype| kernels.add(op, Device::CPU, dtype, factory.clone()))
}
