//! The seam at which tests put simulated GPUs in the place of NVIDIA's libraries. It is not API.

use std::sync::Arc;

use anyhow::Result;

pub use crate::collectives::connect;
pub use crate::driver::*;
use crate::nvidia;
pub use crate::nvidia::nvrtc::{compile, compile_once};
pub use crate::open::open_in_job;
pub use crate::shortage::OutOfMemory;
pub use crate::source::{kernel_names, standard_module};

/// NVIDIA's driver, or why it cannot be used.
///
/// # Safety
///
/// Its methods are given only handles that it made, that are live and of the right kind, and memory
/// of the size that they ask for.
pub unsafe fn nvidia() -> Result<Arc<dyn Driver>> {
    nvidia::driver()
}
