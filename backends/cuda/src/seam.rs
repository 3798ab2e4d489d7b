//! The seam at which tests put simulated GPUs in the place of NVIDIA's libraries. It is not API.

use std::sync::Arc;

use anyhow::Result;
use oarlock_backend::Devices;
use oarlock_rendezvous::Job;

use crate::collectives::{NcclBuilder, NcclContext};
pub use crate::driver::*;
use crate::nvidia::{self, nvrtc};
use crate::settings::Cuda;
pub use crate::source::{kernel_names, kernel_source};

/// NVIDIA's driver, or why it cannot be used.
///
/// # Safety
///
/// Its methods are given only handles that it made, that are live and of the right kind, and memory
/// of the size that they ask for.
pub unsafe fn nvidia() -> Result<Arc<dyn Driver>> {
    nvidia::driver()
}

/// Compiles the kernels with NVRTC for a compute capability such as 90. It needs no GPU.
pub fn compile_kernels(capability: u32) -> Result<Vec<u8>> {
    nvrtc::compile(capability)
}

/// [`Cuda::open_in_job`], on any driver.
pub fn open_in_job(cuda: Cuda, job: Arc<Job>, driver: Arc<dyn Driver>) -> Result<Devices> {
    cuda.open_in_job_on(job, driver)
}

/// [`NcclBuilder::connect`], on any driver.
pub fn connect(builder: NcclBuilder, driver: Arc<dyn Driver>) -> Result<NcclContext> {
    builder.connect_on(driver)
}
