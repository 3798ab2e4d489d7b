//! One GPU's primary context, and the kernels loaded in it. Both last as long as the process.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use cudarc::driver::sys;

use super::machine::Properties;
use super::needs::check_gpu;
use super::{check, nvrtc};
use crate::driver::{Function, Handle, Launch, MAX_WORDS, Module};
use crate::source::{kernel_names, standard_module};

/// Handles are kept as numbers, since the driver lets any thread use them.
pub(super) struct Gpu {
    context: usize,
    capability: u32,
    standard: HashMap<&'static str, u64>,
    /// By source. Modules are never unloaded, so a later runtime must not load the same one again.
    modules: Mutex<HashMap<String, usize>>,
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<Self> {
        let Properties { name, device, capability, .. } = Properties::of(ordinal)?;
        check_gpu(&name, capability)?;
        let mut context = ptr::null_mut();
        // SAFETY: the pointer is valid.
        check(unsafe { sys::cuDevicePrimaryCtxRetain(&mut context, device) })?;
        let gpu = Self {
            context: context as usize,
            capability,
            standard: HashMap::new(),
            modules: Mutex::default(),
        };
        let functions = gpu.enter()?.load(standard_module())?;
        Ok(Self { standard: kernel_names().zip(functions).collect(), ..gpu })
    }

    /// The context must be current.
    pub fn load(&self, Module { source, kernels }: &Module) -> Result<Vec<u64>> {
        let mut modules = self.modules.lock().unwrap_or_else(PoisonError::into_inner);
        if !modules.contains_key(source) {
            let (cubin, mut module) = (nvrtc::compile_once(source, self.capability)?, ptr::null_mut());
            // SAFETY: the pointer is valid, and the image is a whole cubin.
            check(unsafe { sys::cuModuleLoadData(&mut module, cubin.as_ptr().cast()) })
                .context("the driver refuses the compiled kernels; is it older than NVRTC?")?;
            modules.insert(source.clone(), module as usize);
        }
        // Asking for a function loads it now, and not in the middle of a capture.
        let function = |name: &String| {
            let (mut function, symbol) = (ptr::null_mut(), CString::new(name.as_str())?);
            // SAFETY: the module is live, and both pointers are valid.
            check(unsafe { sys::cuModuleGetFunction(&mut function, modules[source] as _, symbol.as_ptr()) })
                .with_context(|| format!("there is no kernel `{name}`"))?;
            Ok(function as u64)
        };
        kernels.iter().map(function).collect()
    }

    /// Makes the context current on this thread.
    pub fn enter(&self) -> Result<&Self> {
        // SAFETY: the context is never released.
        check(unsafe { sys::cuCtxSetCurrent(self.context as _) }).map(|()| self)
    }

    /// # Safety
    ///
    /// As for `Driver::enqueue`.
    pub unsafe fn launch(&self, stream: Handle, launch: Launch<'_>) -> Result<()> {
        let Launch { function, blocks, threads, shared_bytes, words } = launch;
        let (name, function) = match function {
            Function::Standard(name) => (name, self.standard.get(name).copied()),
            Function::Loaded(handle) => ("the op's kernel", Some(handle.raw)),
        };
        let function = function.with_context(|| format!("there is no kernel `{name}`"))?;
        // The driver reads as many bytes as the kernel takes, whatever it is given.
        let mut padded = [0; MAX_WORDS];
        padded[..words.len()].copy_from_slice(words);
        let mut parameters = [padded.as_mut_ptr().cast()];
        let (parameters, stream) = (parameters.as_mut_ptr(), stream.raw as _);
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
                shared_bytes,
                stream,
                parameters,
                ptr::null_mut(),
            )
        };
        check(launched).with_context(|| format!("cannot launch `{name}`"))
    }
}
