//! The thin layer under the backend: NVIDIA's libraries implement it, and so does the simulator of
//! the tests. Each method is one or two library calls, with CUDA's meaning.

use anyhow::Result;
use oarlock_backend::Reduction;
use oarlock_ir::DType;

pub use crate::gemm::*;
pub use crate::handle::*;
pub use crate::launch::*;

/// The threads in a block of the standard kernels.
pub const THREADS: usize = 256;

/// The most words that a kernel's parameters may take.
pub const MAX_WORDS: usize = 320;

/// The scratch memory that cuBLAS asks for on Hopper.
pub const BLAS_WORKSPACE_BYTES: usize = 32 << 20;

/// What a [`Handle`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// Device memory.
    Memory,
    /// Page-locked host memory, which every GPU can address.
    Pinned,
    /// A stream that does not wait for the default stream.
    Stream,
    /// An event without timing.
    Event,
    /// A cuBLAS handle.
    Blas,
    /// An instantiated graph.
    Graph,
    /// One rank of an NCCL communicator.
    Communicator,
}

/// A GPU's memory, in bytes.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Room {
    pub free: usize,
    pub total: usize,
}

/// Work for a stream.
#[derive(Clone, Copy, Debug, Hash)]
#[allow(missing_docs)]
pub enum Command<'a> {
    /// Between any two of pinned memory and the GPUs' memories.
    Copy {
        from: Address,
        to: Address,
        bytes: usize,
    },
    Zero {
        to: Address,
        bytes: usize,
    },
    Kernel(Launch<'a>),
    /// The stream must be the one that the cuBLAS handle was made for.
    Gemm(Gemm),
    Record(Handle),
    Wait(Handle),
    Graph(Handle),
}

/// What every rank of an NCCL communicator must be given.
pub type NcclId = [u8; 128];

/// One of this process's ranks in an NCCL communicator.
#[derive(Clone, Copy, Debug)]
pub struct NcclMember {
    /// The ordinal of the rank's GPU.
    pub gpu: usize,
    /// Its number among all ranks of the communicator.
    pub rank: usize,
}

/// An NCCL collective. Roots are ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum NcclOp {
    AllReduce(Reduction),
    Reduce { reduction: Reduction, root: usize },
    Broadcast { root: usize },
    AllGather,
    ReduceScatter(Reduction),
}

/// One rank's part in a collective. `count` is what NCCL takes: the elements of one rank's share.
#[derive(Clone, Copy, Debug, Hash)]
#[allow(missing_docs)]
pub struct NcclCall {
    pub communicator: Handle,
    pub stream: Handle,
    pub op: NcclOp,
    pub send: Address,
    pub receive: Address,
    pub count: usize,
    pub dtype: DType,
}

/// The CUDA driver with NVRTC, cuBLAS and NCCL. Handles must be this driver's, live and of the
/// right kind.
///
/// # Safety
///
/// Allocations are distinct and aligned to 256 bytes, the host can use pinned ones directly, and
/// streams and events order work as CUDA's do.
pub unsafe trait Driver: Send + Sync + 'static {
    /// The number of GPUs.
    fn gpu_count(&self) -> usize;

    /// Makes a GPU ready, with its kernels. It comes before any other use of the GPU.
    fn open(&self, gpu: usize) -> Result<()>;

    /// Compiles a module for an open GPU, and gives its kernels in order. They last as long as the driver.
    /// No stream may be capturing.
    fn load(&self, gpu: usize, module: &Module) -> Result<Vec<Handle>>;

    /// How much memory an open GPU has.
    fn room(&self, gpu: usize) -> Result<Room>;

    /// Allocates device memory, whose contents are undefined. A full GPU gives an `OutOfMemory`.
    fn allocate(&self, gpu: usize, bytes: usize) -> Result<Handle>;

    /// Allocates pinned memory, whose contents are undefined.
    fn allocate_pinned(&self, gpu: usize, bytes: usize) -> Result<Handle>;

    /// Makes a stream.
    fn create_stream(&self, gpu: usize, is_urgent: bool) -> Result<Handle>;

    /// Makes an event, which only this GPU's streams may record.
    fn create_event(&self, gpu: usize) -> Result<Handle>;

    /// Makes a cuBLAS handle for a stream. It keeps `workspace`, which has [`BLAS_WORKSPACE_BYTES`].
    fn create_blas(&self, stream: Handle, workspace: Address, tf32: bool) -> Result<Handle>;

    /// Whether a product can be enqueued. A [plain](Gemm::is_plain) one always can.
    fn offers(&self, gemm: &Gemm) -> Result<bool>;

    /// Gives a resource back. For a communicator, it may wait for the other ranks.
    ///
    /// # Safety
    ///
    /// No enqueued work uses it, and it is not used again.
    unsafe fn release(&self, kind: Resource, handle: Handle);

    /// Adds work to a stream.
    ///
    /// # Safety
    ///
    /// A kernel's words are its parameters. Until the work is done, the memory that it touches is
    /// live and nothing conflicts with it.
    unsafe fn enqueue(&self, stream: Handle, command: Command<'_>) -> Result<()>;

    /// Whether a stream's work is done.
    fn is_idle(&self, stream: Handle) -> Result<bool>;

    /// Whether the work before an event's latest record, if it has one, is done.
    fn is_reached(&self, event: Handle) -> Result<bool>;

    /// From now on, this thread's work for the stream, and for streams that wait for it, is
    /// recorded and not run.
    fn begin_capture(&self, stream: Handle) -> Result<()>;

    /// Ends the capture, with or without an error, and instantiates the graph.
    fn end_capture(&self, stream: Handle) -> Result<Handle>;

    /// A new id, for one process to make and hand to the others.
    fn nccl_id(&self) -> Result<NcclId>;

    /// Starts to join a communicator of `size` ranks, as each of `members`. The others may be in other
    /// processes. The handles take calls once they are [ready](Self::nccl_is_ready).
    fn nccl_join(&self, id: &NcclId, size: usize, members: &[NcclMember]) -> Result<Vec<Handle>>;

    /// Starts to enqueue calls as one group. They are on their streams once their communicators are
    /// [ready](Self::nccl_is_ready) again.
    ///
    /// # Safety
    ///
    /// As for `enqueue`.
    unsafe fn nccl_group(&self, calls: &[NcclCall]) -> Result<()>;

    /// Whether a communicator has joined and has enqueued its last group, or else its asynchronous failure.
    fn nccl_is_ready(&self, communicator: Handle) -> Result<bool>;

    /// Makes the communicators' pending work give up, and releases them.
    ///
    /// # Safety
    ///
    /// They are not used again.
    unsafe fn nccl_abort(&self, communicators: &[Handle]);
}
