//! What NVIDIA's driver says of itself and of the GPUs.

use std::ffi::CStr;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::{self, CUdevice_attribute};

use super::needs::{Needs, Release};
use super::{check, found};

const OLDEST_DRIVER: Release = Release(12, 0);

/// A driver that has started.
pub(super) struct Machine {
    /// The newest CUDA that the driver supports.
    pub release: Release,
    pub gpu_count: usize,
}

impl Machine {
    pub fn get() -> Result<&'static Self> {
        static MACHINE: LazyLock<Result<Machine>> = LazyLock::new(Machine::start);
        found(&MACHINE)
    }

    fn start() -> Result<Self> {
        let (mut code, mut count) = (0, 0);
        // SAFETY: cudarc is called only once its library is known to load; the pointers are valid.
        unsafe {
            ensure!(
                sys::is_culib_present(),
                "the NVIDIA driver (libcuda.so.1) was not found. Install it with the system's package \
                 manager, or start the container with its GPUs"
            );
            check(sys::cuDriverGetVersion(&mut code)).context("the NVIDIA driver does not answer")?;
            let release = Release(code / 1000, code % 1000 / 10);
            ensure!(
                release >= OLDEST_DRIVER,
                "the NVIDIA driver is for CUDA {release}, but {OLDEST_DRIVER} or later is needed"
            );
            check(sys::cuInit(0)).context("the NVIDIA driver cannot start")?;
            check(sys::cuDeviceGetCount(&mut count))?;
            Ok(Self { release, gpu_count: count.try_into()? })
        }
    }

    /// Without a driver any release suits, since NVRTC compiles without one.
    pub fn needs() -> Needs {
        let Ok(machine) = Self::get() else { return Needs::default() };
        let gpus = (0..machine.gpu_count).filter_map(|gpu| Properties::of(gpu).ok());
        Needs::new(machine.release, gpus.map(|gpu| gpu.capability))
    }
}

/// What the driver says of a GPU.
pub(crate) struct Properties {
    pub name: String,
    pub capability: u32,
    pub memory_bytes: usize,
    pub(super) device: sys::CUdevice,
}

impl Properties {
    /// The driver must be initialised.
    pub fn of(ordinal: usize) -> Result<Self> {
        let (mut device, mut major, mut minor, mut memory_bytes, mut name) = (0, 0, 0, 0, [0u8; 256]);
        // SAFETY: every pointer is valid, and the name's last byte is left as NUL.
        unsafe {
            check(sys::cuDeviceGet(&mut device, ordinal.try_into()?))?;
            check(sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
            check(sys::cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
            for (value, attribute) in [
                (&mut major, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                (&mut minor, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
            ] {
                check(sys::cuDeviceGetAttribute(value, attribute, device))?;
            }
        }
        let name = CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned();
        Ok(Self { name, capability: (10 * major + minor) as u32, memory_bytes, device })
    }
}
