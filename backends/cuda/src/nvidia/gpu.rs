//! One GPU's primary context, and the kernels loaded in it. Both last as long as the process.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr;

use anyhow::{Context, Result};
use cudarc::driver::sys;

use super::machine::Properties;
use super::needs::check_gpu;
use super::{check, nvrtc};
use crate::driver::{Handle, MAX_WORDS, THREADS};
use crate::source::kernel_names;

/// Handles are kept as numbers, since the driver lets any thread use them.
pub(super) struct Gpu {
    context: usize,
    functions: HashMap<&'static str, usize>,
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<Self> {
        let Properties { name, device, capability, .. } = Properties::of(ordinal)?;
        check_gpu(&name, capability)?;
        let cubin = nvrtc::compile(capability)?;
        let (mut context, mut module, mut functions) = (ptr::null_mut(), ptr::null_mut(), HashMap::new());
        // SAFETY: every pointer is valid, and the image is a whole cubin.
        unsafe {
            check(sys::cuDevicePrimaryCtxRetain(&mut context, device))?;
            check(sys::cuCtxSetCurrent(context))?;
            check(sys::cuModuleLoadData(&mut module, cubin.as_ptr().cast()))
                .context("the driver refuses the compiled kernels; is it older than NVRTC?")?;
            // Asking for a function loads it now, and not in the middle of a step.
            for name in kernel_names() {
                let (mut function, symbol) = (ptr::null_mut(), CString::new(name)?);
                check(sys::cuModuleGetFunction(&mut function, module, symbol.as_ptr())).context(name)?;
                functions.insert(name, function as usize);
            }
        }
        Ok(Self { context: context as usize, functions })
    }

    /// Makes the context current on this thread.
    pub fn enter(&self) -> Result<&Self> {
        // SAFETY: the context is never released.
        check(unsafe { sys::cuCtxSetCurrent(self.context as _) }).map(|()| self)
    }

    /// # Safety
    ///
    /// As for `Driver::enqueue`.
    pub unsafe fn launch(&self, stream: Handle, name: &str, blocks: u32, words: &[u64]) -> Result<()> {
        let function = *self.functions.get(name).with_context(|| format!("there is no kernel `{name}`"))?;
        // The driver reads as many bytes as the kernel takes, whatever it is given.
        let mut padded = [0; MAX_WORDS];
        padded[..words.len()].copy_from_slice(words);
        let mut parameters = [padded.as_mut_ptr().cast()];
        let (parameters, stream, threads) = (parameters.as_mut_ptr(), stream.raw as _, THREADS as u32);
        // SAFETY: the kernel has one parameter, which the driver copies before it returns.
        let launched = unsafe {
            sys::cuLaunchKernel(
                function as _,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                parameters,
                ptr::null_mut(),
            )
        };
        check(launched).with_context(|| format!("cannot launch `{name}`"))
    }
}
