//! The [`Driver`] of real GPUs. It calls NVIDIA's libraries, through cudarc's raw bindings.

pub(crate) mod blas;
mod blas_lt;
mod cache;
mod gpu;
mod libraries;
mod machine;
pub(crate) mod nccl;
mod needs;
pub(crate) mod nvrtc;

use std::ptr;
use std::sync::{Arc, LazyLock, OnceLock};

use anyhow::{Context, Result, anyhow, bail};
use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUresult};

use self::gpu::Gpu;
use self::machine::Machine;
pub(crate) use self::machine::Properties;
use self::nccl::Nccl;
pub(crate) use self::needs::check_gpu;
use crate::driver::{
    Address, Command, Driver, Gemm, Handle, Module, NcclCall, NcclId, NcclMember, Resource, Room,
};
use crate::shortage::OutOfMemory;

/// Gives the outcome of something that a process tries once.
fn found<T>(outcome: &Result<T>) -> Result<&T> {
    outcome.as_ref().map_err(|error| anyhow!("{error:#}"))
}

fn check(result: CUresult) -> Result<()> {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let error = DriverError(result);
    let text = error.error_string().map_or("no description".into(), |text| text.to_string_lossy());
    bail!("{text} ({result:?})")
}

fn is_done(result: CUresult) -> Result<bool> {
    if result == CUresult::CUDA_ERROR_NOT_READY { Ok(false) } else { check(result).map(|()| true) }
}

/// NVIDIA's driver, or why it cannot be used.
pub(crate) fn driver() -> Result<Arc<dyn Driver>> {
    Ok(Nvidia::get().context("cannot use CUDA")?)
}

pub(crate) struct Nvidia {
    /// The newest CUDA that the driver supports.
    pub version: String,
    gpus: Arc<[OnceLock<Gpu>]>,
}

impl Nvidia {
    pub fn get() -> Result<Arc<Self>> {
        static DRIVER: LazyLock<Result<Arc<Nvidia>>> = LazyLock::new(|| Nvidia::start().map(Arc::new));
        found(&DRIVER).cloned()
    }

    fn start() -> Result<Self> {
        let Machine { release, gpu_count } = Machine::get()?;
        Ok(Self { version: release.to_string(), gpus: (0..*gpu_count).map(|_| OnceLock::new()).collect() })
    }

    fn enter(&self, gpu: usize) -> Result<&Gpu> {
        self.gpus.get(gpu).and_then(OnceLock::get).with_context(|| format!("cuda:{gpu} is not open"))?.enter()
    }

    /// Has `create` fill in a new object, with the GPU's context current.
    fn create<T>(&self, gpu: usize, create: impl FnOnce(&mut *mut T) -> CUresult) -> Result<Handle> {
        self.enter(gpu)?;
        let mut raw = ptr::null_mut();
        check(create(&mut raw)).map(|()| Handle { gpu, raw: raw as u64 })
    }
}

// SAFETY: these are CUDA's own allocations, streams and events. With unified addressing, which every
// 64-bit Linux driver has, pinned memory has one address for the host and all GPUs.
unsafe impl Driver for Nvidia {
    fn gpu_count(&self) -> usize {
        self.gpus.len()
    }

    fn open(&self, gpu: usize) -> Result<()> {
        let slot = self.gpus.get(gpu).with_context(|| format!("there is no cuda:{gpu}"))?;
        if slot.get().is_none() {
            let _ = slot.set(Gpu::open(gpu)?);
        }
        Ok(())
    }

    fn load(&self, gpu: usize, module: &Module) -> Result<Vec<Handle>> {
        Ok(self.enter(gpu)?.load(module)?.into_iter().map(|raw| Handle { gpu, raw }).collect())
    }

    fn room(&self, gpu: usize) -> Result<Room> {
        self.enter(gpu)?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are valid.
        check(unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) }).map(|()| Room { free, total })
    }

    fn allocate(&self, gpu: usize, bytes: usize) -> Result<Handle> {
        self.enter(gpu)?;
        let mut raw = 0;
        // SAFETY: the pointer is valid.
        let result = unsafe { sys::cuMemAlloc_v2(&mut raw, bytes) };
        if result == CUresult::CUDA_ERROR_OUT_OF_MEMORY
            && let Ok(Room { free, total }) = self.room(gpu)
        {
            bail!(OutOfMemory { needed: bytes, free, total });
        }
        check(result).map(|()| Handle { gpu, raw })
    }

    fn allocate_pinned(&self, gpu: usize, bytes: usize) -> Result<Handle> {
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the pointer is valid.
        self.create(gpu, |raw| unsafe { sys::cuMemHostAlloc(raw, bytes, flags) })
    }

    fn create_stream(&self, gpu: usize, is_urgent: bool) -> Result<Handle> {
        // Lower numbers run first, and the driver clamps them to its range.
        let (flags, priority) = (sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32, -i32::from(is_urgent));
        // SAFETY: the pointer is valid.
        self.create(gpu, |raw| unsafe { sys::cuStreamCreateWithPriority(raw, flags, priority) })
    }

    fn create_event(&self, gpu: usize) -> Result<Handle> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the pointer is valid.
        self.create(gpu, |raw| unsafe { sys::cuEventCreate(raw, flags) })
    }

    fn create_blas(&self, stream: Handle, workspace: Address, tf32: bool) -> Result<Handle> {
        self.enter(stream.gpu)?;
        blas::create(stream, workspace, tf32)
    }

    fn offers(&self, gemm: &Gemm) -> Result<bool> {
        self.enter(gemm.blas.handle.gpu)?;
        Ok(gemm.is_plain() || blas_lt::offers(gemm)?)
    }

    unsafe fn release(&self, kind: Resource, handle: Handle) {
        if self.enter(handle.gpu).is_err() {
            return;
        }
        // SAFETY: the caller gives up a live handle of this kind. A failure only leaks it.
        unsafe {
            match kind {
                Resource::Memory => _ = sys::cuMemFree_v2(handle.raw),
                Resource::Pinned => _ = sys::cuMemFreeHost(handle.raw as _),
                Resource::Stream => _ = sys::cuStreamDestroy_v2(handle.raw as _),
                Resource::Event => _ = sys::cuEventDestroy_v2(handle.raw as _),
                Resource::Graph => _ = sys::cuGraphExecDestroy(handle.raw as _),
                Resource::Blas => blas::destroy(handle),
                Resource::Communicator => _ = Nccl::get().map(|nccl| nccl.destroy(handle)),
            }
        }
    }

    unsafe fn enqueue(&self, stream: Handle, command: Command<'_>) -> Result<()> {
        let (gpu, raw) = (self.enter(stream.gpu)?, stream.raw as sys::CUstream);
        // SAFETY: the caller vouches for the handles and the memory.
        unsafe {
            match command {
                Command::Copy { from, to, bytes } => check(sys::cuMemcpyAsync(to, from, bytes, raw)),
                Command::Zero { to, bytes } => check(sys::cuMemsetD8Async(to, 0, bytes, raw)),
                Command::Kernel(launch) => gpu.launch(stream, launch),
                Command::Gemm(gemm) if gemm.is_plain() => blas::gemm(gemm),
                Command::Gemm(gemm) => blas_lt::multiply(stream, &gemm),
                Command::Record(event) => check(sys::cuEventRecord(event.raw as _, raw)),
                Command::Wait(event) => check(sys::cuStreamWaitEvent(raw, event.raw as _, 0)),
                Command::Graph(graph) => check(sys::cuGraphLaunch(graph.raw as _, raw)),
            }
        }
    }

    fn is_idle(&self, stream: Handle) -> Result<bool> {
        self.enter(stream.gpu)?;
        // SAFETY: the stream is live.
        is_done(unsafe { sys::cuStreamQuery(stream.raw as _) })
    }

    fn is_reached(&self, event: Handle) -> Result<bool> {
        self.enter(event.gpu)?;
        // SAFETY: the event is live.
        is_done(unsafe { sys::cuEventQuery(event.raw as _) })
    }

    fn begin_capture(&self, stream: Handle) -> Result<()> {
        self.enter(stream.gpu)?;
        // Other threads of the embedding program may go on using CUDA.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is live.
        check(unsafe { sys::cuStreamBeginCapture_v2(stream.raw as _, mode) })
    }

    fn end_capture(&self, stream: Handle) -> Result<Handle> {
        // SAFETY: the stream is live; an instantiated graph does not need the one that it came from.
        unsafe {
            let graph = self.create(stream.gpu, |raw| sys::cuStreamEndCapture(stream.raw as _, raw))?.raw;
            let instance =
                self.create(stream.gpu, |raw| sys::cuGraphInstantiateWithFlags(raw, graph as _, 0));
            sys::cuGraphDestroy(graph as _);
            instance
        }
    }

    fn nccl_id(&self) -> Result<NcclId> {
        Nccl::get()?.new_id()
    }

    fn nccl_join(&self, id: &NcclId, size: usize, members: &[NcclMember]) -> Result<Vec<Handle>> {
        Nccl::get()?.join(*id, size, members, |gpu| self.enter(gpu).map(drop))
    }

    unsafe fn nccl_group(&self, calls: &[NcclCall]) -> Result<()> {
        let Some(first) = calls.first() else { return Ok(()) };
        // NCCL switches to each communicator's GPU itself.
        self.enter(first.stream.gpu)?;
        // SAFETY: the caller's promise.
        unsafe { Nccl::get()?.group(calls) }
    }

    fn nccl_is_ready(&self, communicator: Handle) -> Result<bool> {
        Nccl::get()?.is_ready(communicator)
    }

    unsafe fn nccl_abort(&self, communicators: &[Handle]) {
        // SAFETY: the caller's promise.
        let _ = Nccl::get().map(|nccl| unsafe { nccl.abort(communicators) });
    }
}
