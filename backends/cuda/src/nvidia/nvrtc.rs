//! Compiles the kernels to machine code, so that the driver need not understand NVRTC's PTX.

use std::ffi::{CString, c_char, c_int};
use std::ptr;

use anyhow::{Context, Result, bail, ensure};
use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};
use libloading::Library;

use super::cache::Cache;
use super::libraries::{Wanted, cache_folder, functions};
use super::needs::{Needs, Release, Wheel};

const NVRTC: Wanted = Wanted {
    title: "NVRTC",
    files: &["libnvrtc.so.13", "libnvrtc.so.12"],
    companion: Some("libnvrtc-builtins.so."),
    wheel: Wheel::OfToolkit("nvidia-cuda-nvrtc"),
    check: check_copy,
};

type Text = *const c_char;

functions! {
    Nvrtc from NVRTC, "12.1";
    version = "nvrtcVersion" (*mut c_int, *mut c_int) -> nvrtcResult;
    create = "nvrtcCreateProgram" (*mut nvrtcProgram, Text, Text, c_int, *const Text, *const Text) -> nvrtcResult;
    compile = "nvrtcCompileProgram" (nvrtcProgram, c_int, *const Text) -> nvrtcResult;
    destroy = "nvrtcDestroyProgram" (*mut nvrtcProgram) -> nvrtcResult;
    log_size = "nvrtcGetProgramLogSize" (nvrtcProgram, *mut usize) -> nvrtcResult;
    log = "nvrtcGetProgramLog" (nvrtcProgram, *mut c_char) -> nvrtcResult;
    cubin_size = "nvrtcGetCUBINSize" (nvrtcProgram, *mut usize) -> nvrtcResult;
    cubin = "nvrtcGetCUBIN" (nvrtcProgram, *mut c_char) -> nvrtcResult;
}

/// NVRTC lists the GPUs that it compiles for, which settles the matter for those newer than this code.
fn check_copy(library: &Library, needs: &Needs) -> Result<()> {
    type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> nvrtcResult;
    type Query = unsafe extern "C" fn(*mut c_int) -> nvrtcResult;
    let (mut release, mut count) = (Release(0, 0), 0);
    // SAFETY: the types are those of `nvrtc.h`, and the list has the length just reported.
    let known = unsafe {
        check(library.get::<Version>("nvrtcVersion")?(&mut release.0, &mut release.1))?;
        needs.check(release)?;
        check(library.get::<Query>("nvrtcGetNumSupportedArchs")?(&mut count))?;
        let mut known = vec![0; count.try_into()?];
        check(library.get::<Query>("nvrtcGetSupportedArchs")?(known.as_mut_ptr()))?;
        known
    };
    for &gpu in needs.capabilities() {
        ensure!(known.contains(&gpu.try_into()?), "it is for CUDA {release}, which does not know sm_{gpu}");
    }
    Ok(())
}

/// Loads the library.
pub(crate) fn version() -> Result<String> {
    let (api, mut major, mut minor) = (Nvrtc::get()?, 0, 0);
    // SAFETY: both pointers are valid.
    check(unsafe { (api.version)(&mut major, &mut minor) })?;
    Ok(format!("{major}.{minor}"))
}

fn check(result: nvrtcResult) -> Result<()> {
    ensure!(result == nvrtcResult::NVRTC_SUCCESS, "NVRTC failed with {result:?}");
    Ok(())
}

struct Program(nvrtcProgram, &'static Nvrtc);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is live, and this is its last use.
        unsafe { (self.1.destroy)(&mut self.0) };
    }
}

fn options(capability: u32) -> [String; 3] {
    [format!("--gpu-architecture=sm_{capability}"), "--std=c++17".into(), "--generate-line-info".into()]
}

/// Like [`compile`], through the user's cache.
pub fn compile_once(source: &str, capability: u32) -> Result<Vec<u8>> {
    let key = format!("NVRTC {} {}\n{source}", version()?, options(capability).join(" "));
    match cache_folder().and_then(|folder| Cache::open(folder.join("kernels"))) {
        Some(cache) => cache.get(&key, || compile(source, capability)),
        None => compile(source, capability),
    }
}

/// A module's source as a cubin, for a compute capability such as 90. It needs no GPU.
pub fn compile(source: &str, capability: u32) -> Result<Vec<u8>> {
    let (api, version) = (Nvrtc::get()?, version()?);
    let source = CString::new(source).context("the source holds a NUL")?;
    let options = options(capability).into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let options: Vec<Text> = options.iter().map(|option| option.as_ptr()).collect();
    let (mut raw, mut size, name) = (ptr::null_mut(), 0, c"oarlock.cu".as_ptr());
    // SAFETY: the strings end in NUL and outlive the calls; each buffer has the size just reported.
    unsafe {
        check((api.create)(&mut raw, source.as_ptr(), name, 0, ptr::null(), ptr::null()))?;
        let program = Program(raw, api);
        if let Err(error) = check((api.compile)(program.0, options.len() as i32, options.as_ptr())) {
            check((api.log_size)(program.0, &mut size))?;
            let mut log = vec![0u8; size + 1];
            check((api.log)(program.0, log.as_mut_ptr().cast()))?;
            let log = String::from_utf8_lossy(&log);
            bail!(
                "NVRTC {version} cannot compile the kernels for sm_{capability}: {error}\n{}",
                log.trim_end_matches(['\0', '\n'])
            );
        }
        check((api.cubin_size)(program.0, &mut size))?;
        let mut cubin = vec![0u8; size];
        check((api.cubin)(program.0, cubin.as_mut_ptr().cast())).context("no machine code")?;
        Ok(cubin)
    }
}
