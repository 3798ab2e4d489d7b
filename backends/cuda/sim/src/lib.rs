//! Simulated GPUs under the CUDA backend's seam, for tests on machines that have none.
//!
//! Kernels are the backend's own source, compiled for the host. Streams do nothing until the host
//! waits, and then run in a random order that respects only their events.
#![allow(unsafe_code)]

mod compiled;
mod heap;
mod products;
mod streams;
mod work;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use oarlock_cuda::seam::{
    Address, Command, Driver, Gemm, Handle, Module, NcclCall, NcclId, NcclMember, Resource, Room,
};

use crate::compiled::Call;
use crate::streams::{Op, Streams};
use crate::work::Work;

/// What a stream is for. The backend makes each place's three in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Role {
    Compute,
    Communication,
    Transfer,
}

/// What the backend has asked of the simulator so far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Counts {
    /// Kernels that were launched or captured, by name.
    pub kernels: BTreeMap<&'static str, usize>,
    /// The number of matrices in each call of cuBLAS that was made or captured.
    pub products: Vec<usize>,
    /// Those of the calls that had an epilogue.
    pub epilogues: usize,
    /// Those of the calls that had bf16 factors.
    pub bf16_products: usize,
    /// The modules that were loaded, apart from the standard one.
    pub modules: Vec<Module>,
    /// Copies and fills that were enqueued or captured.
    pub copies: usize,
    /// Launches of graphs.
    pub replays: usize,
    /// NCCL's collectives that were called or captured, without their arguments.
    pub nccl_ops: BTreeSet<String>,
    /// NCCL's groups that ran while their GPU was free to start another, which can deadlock a real one.
    pub unordered_groups: usize,
    /// Allocations of device and pinned memory.
    pub allocations: usize,
    /// Resources that were made and not yet released.
    pub live: usize,
    /// Copies that were enqueued on a transfer stream while a compute stream was busy.
    pub overlapped_copies: usize,
    /// The bytes of the copies from pinned memory that were enqueued or captured.
    pub sent_bytes: usize,
    /// How often a host thread had to wait for unfinished work.
    pub waits: usize,
    /// Graphs that were captured.
    pub captures: usize,
    /// What was enqueued outside a graph: NCCL groups, and kernels and products but those of a transfer stream.
    pub loose_launches: usize,
}

impl Counts {
    /// Kernels, calls of cuBLAS, copies and fills together.
    pub fn launches(&self) -> usize {
        self.kernels.values().sum::<usize>() + self.products.len() + self.copies
    }
}

/// Some simulated GPUs.
pub struct Simulator {
    gpus: usize,
    streams: Mutex<Streams>,
}

impl Simulator {
    /// `seed` decides the order in which streams run.
    pub fn new(gpus: usize, seed: u64) -> Arc<Self> {
        Arc::new(Self { gpus, streams: Mutex::new(Streams::new(seed)) })
    }

    /// Drops every wait of a stream of the first role for an event of the second.
    pub fn ignore_waits(&self, waiter: Role, signaller: Role) {
        self.lock().ignored_wait = Some((waiter, signaller));
    }

    /// Keeps NCCL's collectives from finishing until they are aborted.
    pub fn hang_nccl(&self) {
        self.lock().nccl_hangs = true;
    }

    /// Keeps NCCL from joining its ranks and from putting calls on streams, as a silent peer does.
    pub fn stall_nccl(&self) {
        self.lock().nccl_stalls = true;
    }

    /// Whether destroying a communicator blocks, as it may when a peer has gone.
    pub fn block_nccl_destroy(&self, blocks: bool) {
        self.lock().nccl_destroy_blocks = blocks;
    }

    /// Has each GPU work only while a host thread waits for that very GPU. Hosts are then always ahead.
    pub fn run_only_when_awaited(&self) {
        self.lock().runs_only_when_awaited = true;
    }

    /// Has cuBLAS offer only plain products, as it may on an old GPU.
    pub fn offer_only_plain_products(&self) {
        self.lock().has_only_plain_products = true;
    }

    /// Sets the size of each GPU's memory.
    pub fn limit_memory(&self, bytes: usize) {
        self.lock().heap.limit = Some(bytes);
    }

    /// Has the GPUs be full after this many more allocations, or with `None` never.
    pub fn limit_allocations(&self, count: Option<usize>) {
        self.lock().heap.allocations_left = count;
    }

    /// What has been asked so far.
    pub fn counts(&self) -> Counts {
        self.lock().counts.clone()
    }

    fn lock(&self) -> MutexGuard<'_, Streams> {
        self.streams.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn create(&self, gpu: usize, make: impl FnOnce(&mut Streams) -> Result<u64>) -> Result<Handle> {
        let mut streams = self.lock();
        let raw = make(&mut streams)?;
        streams.counts.live += 1;
        Ok(Handle { gpu, raw })
    }

    fn allocate_in(&self, gpu: usize, is_pinned: bool, bytes: usize) -> Result<Handle> {
        self.create(gpu, |streams| {
            streams.check_not_capturing("an allocation")?;
            streams.counts.allocations += 1;
            streams.heap.allocate((!is_pinned).then_some(gpu), bytes)
        })
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        // A write past an allocation shows only when that is freed, which may be after every query.
        let failure = self.lock().failure.take().filter(|_| !std::thread::panicking());
        assert!(failure.is_none(), "the simulated GPU failed: {failure:?}");
    }
}

// SAFETY: allocations come from the global allocator, aligned to 256 bytes; each stream runs in
// order, and passes a wait only after its record, unless a test has asked to break that.
unsafe impl Driver for Simulator {
    fn gpu_count(&self) -> usize {
        self.gpus
    }

    fn open(&self, _: usize) -> Result<()> {
        compiled::load_standard()
    }

    fn load(&self, gpu: usize, module: &Module) -> Result<Vec<Handle>> {
        let kernels = compiled::load(module)?;
        let mut streams = self.lock();
        streams.check_not_capturing("a module was loaded")?;
        streams.counts.modules.push(module.clone());
        Ok(kernels.into_iter().map(|raw| Handle { gpu, raw }).collect())
    }

    fn room(&self, gpu: usize) -> Result<Room> {
        Ok(self.lock().heap.room(Some(gpu)))
    }

    fn allocate(&self, gpu: usize, bytes: usize) -> Result<Handle> {
        self.allocate_in(gpu, false, bytes)
    }

    fn allocate_pinned(&self, gpu: usize, bytes: usize) -> Result<Handle> {
        self.allocate_in(gpu, true, bytes)
    }

    fn create_stream(&self, gpu: usize, _: bool) -> Result<Handle> {
        self.create(gpu, |streams| {
            let made = streams.streams_made.entry(gpu).or_default();
            let role = std::mem::replace(made, *made + 1) % 3;
            let raw = streams.new_number();
            streams.roles.insert(raw, [Role::Compute, Role::Communication, Role::Transfer][role]);
            Ok(raw)
        })
    }

    fn create_event(&self, gpu: usize) -> Result<Handle> {
        self.create(gpu, |streams| Ok(streams.new_number()))
    }

    fn create_blas(&self, stream: Handle, _: Address, _: bool) -> Result<Handle> {
        self.create(stream.gpu, |_| Ok(stream.raw))
    }

    fn offers(&self, gemm: &Gemm) -> Result<bool> {
        Ok(gemm.is_plain() || !self.lock().has_only_plain_products)
    }

    unsafe fn release(&self, kind: Resource, handle: Handle) {
        while kind == Resource::Communicator && self.lock().nccl_destroy_blocks {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        let mut streams = self.lock();
        streams.counts.live -= 1;
        let released = match kind {
            Resource::Memory | Resource::Pinned => streams.heap.free(handle.raw),
            Resource::Graph => Ok(_ = streams.graphs.remove(&handle.raw)),
            _ => Ok(()),
        };
        if let Err(error) = released.and(streams.check_not_capturing("a release")) {
            streams.failure.get_or_insert(format!("{error:#}"));
        }
    }

    unsafe fn enqueue(&self, stream: Handle, command: Command<'_>) -> Result<()> {
        let mut streams = self.lock();
        let work = match command {
            Command::Record(event) => return streams.record(stream, event),
            Command::Wait(event) => return streams.wait(stream, event),
            Command::Graph(graph) => {
                streams.counts.replays += 1;
                return streams.launch_graph(stream, graph);
            }
            Command::Copy { from, to, bytes } => {
                let overlaps = streams.roles[&stream.raw] == Role::Transfer && streams.has_work_left();
                streams.counts.overlapped_copies += usize::from(overlaps);
                streams.counts.sent_bytes += if streams.heap.is_pinned(from) { bytes } else { 0 };
                Work::Copy { from, to, bytes }
            }
            Command::Zero { to, bytes } => Work::Zero { to, bytes },
            Command::Kernel(launch) => {
                let call = Call::new(stream.gpu, launch)?;
                *streams.counts.kernels.entry(call.name()).or_default() += 1;
                Work::Kernel(call)
            }
            Command::Gemm(gemm) => {
                ensure!(gemm.blas.handle == stream, "the cuBLAS handle is another stream's");
                ensure!(
                    gemm.is_plain() || !streams.has_only_plain_products,
                    "cuBLAS does not offer {gemm:?}"
                );
                streams.counts.products.push(gemm.count.try_into()?);
                streams.counts.epilogues += usize::from(gemm.epilogue != Default::default());
                streams.counts.bf16_products += usize::from(gemm.dtype == oarlock_ir::DType::BF16);
                Work::Gemm(gemm)
            }
        };
        streams.counts.copies += usize::from(matches!(work, Work::Copy { .. } | Work::Zero { .. }));
        streams.push(stream, Op::Work(work))
    }

    fn is_idle(&self, stream: Handle) -> Result<bool> {
        self.lock().is_idle(stream)
    }

    fn is_reached(&self, event: Handle) -> Result<bool> {
        self.lock().is_reached(event)
    }

    fn begin_capture(&self, stream: Handle) -> Result<()> {
        self.lock().begin_capture(stream)
    }

    fn end_capture(&self, stream: Handle) -> Result<Handle> {
        self.create(stream.gpu, |streams| streams.end_capture(stream))
    }

    fn nccl_id(&self) -> Result<NcclId> {
        let mut id = [0; 128];
        id[..8].copy_from_slice(&self.lock().new_number().to_ne_bytes());
        Ok(id)
    }

    fn nccl_join(&self, id: &NcclId, size: usize, members: &[NcclMember]) -> Result<Vec<Handle>> {
        let clique = u64::from_ne_bytes(id.as_chunks().0[0]);
        let join = |&NcclMember { gpu, rank }: &NcclMember| {
            ensure!(members.iter().filter(|member| member.gpu == gpu).count() == 1, "duplicate GPU");
            self.create(gpu, |streams| {
                let raw = streams.new_number();
                streams.ranks.insert(raw, (clique, rank, size));
                Ok(raw)
            })
        };
        members.iter().map(join).collect()
    }

    unsafe fn nccl_group(&self, calls: &[NcclCall]) -> Result<()> {
        let (mut streams, mut by_rank) = (self.lock(), HashMap::<Handle, Vec<NcclCall>>::new());
        ensure!(!streams.is_aborted(calls), "the communicator was aborted");
        for call in calls {
            ensure!(call.communicator.gpu == call.stream.gpu, "the stream is on another GPU than the rank");
            ensure!(streams.ready.contains(&call.communicator.raw), "the communicator is not ready");
            streams
                .counts
                .nccl_ops
                .insert(format!("{:?}", call.op).chars().take_while(|c| c.is_alphabetic()).collect());
            by_rank.entry(call.communicator).or_default().push(*call);
        }
        for (communicator, calls) in by_rank {
            ensure!(
                calls.iter().all(|call| call.stream == calls[0].stream),
                "a rank's group has two streams"
            );
            streams.ready.remove(&communicator.raw);
            streams.unlaunched.insert(communicator.raw, calls);
        }
        Ok(())
    }

    /// A group reaches its stream as late as NCCL allows: when the host learns that it has.
    fn nccl_is_ready(&self, communicator: Handle) -> Result<bool> {
        let mut streams = self.lock();
        let (clique, _, size) = streams.ranks[&communicator.raw];
        if streams.nccl_stalls || streams.ranks.values().filter(|rank| rank.0 == clique).count() < size {
            return Ok(false);
        }
        if let Some(calls) = streams.unlaunched.remove(&communicator.raw) {
            streams.push_group(calls)?;
        }
        streams.ready.insert(communicator.raw);
        Ok(true)
    }

    unsafe fn nccl_abort(&self, communicators: &[Handle]) {
        let mut streams = self.lock();
        let cliques: Vec<_> = communicators.iter().map(|it| streams.ranks[&it.raw].0).collect();
        streams.aborted.extend(cliques);
        streams.counts.live -= communicators.len();
    }
}
