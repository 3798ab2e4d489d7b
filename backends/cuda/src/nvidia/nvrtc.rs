//! Compiles the kernels to machine code, so that the driver need not understand NVRTC's PTX.

use std::ffi::CString;
use std::ptr;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use cudarc::nvrtc::sys;

use super::libraries::Wanted;
use super::{Found, found};
use crate::seam::KERNEL_SOURCE;

const NVRTC: Wanted = Wanted {
    title: "NVRTC",
    toolkit_file: Some("libnvrtc.so"),
    files: &["libnvrtc.so.13", "libnvrtc.so.12"],
    companion: Some("libnvrtc-builtins.so."),
    wheel: "nvidia-cuda-nvrtc==13.0.*",
};

/// Loads the library.
pub(crate) fn version() -> Result<String> {
    static VERSION: LazyLock<Found<String>> = LazyLock::new(|| {
        NVRTC.load()?;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the library is loaded under a name that cudarc tries, and both pointers are valid.
        check(unsafe { sys::nvrtcVersion(&mut major, &mut minor) })?;
        ensure!(major >= 12, "NVRTC {major}.{minor} is too old: 12.0 or later is needed");
        Ok(format!("{major}.{minor}"))
    });
    found(&VERSION).cloned()
}

fn check(result: sys::nvrtcResult) -> Result<()> {
    ensure!(result == sys::nvrtcResult::NVRTC_SUCCESS, "NVRTC failed with {result:?}");
    Ok(())
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is live, and this is its last use.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

/// The kernels as a cubin.
pub(crate) fn compile(capability: u32) -> Result<Vec<u8>> {
    let version = version()?;
    let source = CString::new(KERNEL_SOURCE)?;
    let architecture = CString::new(format!("--gpu-architecture=sm_{capability}"))?;
    let options = [architecture.as_ptr(), c"--std=c++17".as_ptr(), c"--generate-line-info".as_ptr()];
    let (mut raw, mut size, name) = (ptr::null_mut(), 0, c"oarlock.cu".as_ptr());
    // SAFETY: the strings end in NUL and outlive the calls; each buffer has the size just reported.
    unsafe {
        check(sys::nvrtcCreateProgram(&mut raw, source.as_ptr(), name, 0, ptr::null(), ptr::null()))?;
        let program = Program(raw);
        if let Err(error) = check(sys::nvrtcCompileProgram(program.0, options.len() as i32, options.as_ptr()))
        {
            check(sys::nvrtcGetProgramLogSize(program.0, &mut size))?;
            let mut log = vec![0u8; size + 1];
            check(sys::nvrtcGetProgramLog(program.0, log.as_mut_ptr().cast()))?;
            let log = String::from_utf8_lossy(&log);
            bail!(
                "NVRTC {version} cannot compile the kernels for sm_{capability}: {error}\n{}",
                log.trim_end_matches(['\0', '\n'])
            );
        }
        check(sys::nvrtcGetCUBINSize(program.0, &mut size))?;
        let mut cubin = vec![0u8; size];
        check(sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast())).context("no machine code")?;
        Ok(cubin)
    }
}
