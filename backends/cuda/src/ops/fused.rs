//! Launches the kernel that is printed for a fused op.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use oarlock_backend::{Buffer, Kernel, KernelRequest, Kernels};
use oarlock_ir::{Attributes, DType, Schemas};
use oarlock_ops::fused::{Fused, Passes};
use smallvec::SmallVec;

use super::define::{Register, define, input, output};
use crate::context::CudaContext;
use crate::driver::{Address, Command, Function, Launch, MAX_WORDS, THREADS};
use crate::fused::{Schedule, print};
use crate::gpus::lock;
use crate::queue::{FAN, MAX_BLOCKS, Queue};
use crate::workspace::Workspace;

pub(super) const FAMILIES: &[Register] = &[register];

/// Tiles are made smaller until there are this many, which is two for each multiprocessor of a large GPU.
const ENOUGH_BLOCKS: usize = 256;
/// Where each block has memory of its own, there are at most this many.
const MOST_BLOCKS_WITH_MEMORY: usize = 1024;
/// What all blocks together may have of that.
const MOST_WORKSPACE_BYTES: usize = 256 << 20;

fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, Fused::KIND, DType::ALL, kernel)
}

fn kernel(request: &KernelRequest<'_>, queue: Queue) -> Result<Kernel> {
    static SCHEMAS: LazyLock<Schemas> =
        LazyLock::new(|| oarlock_ops::schemas().expect("standard ops have distinct names"));
    let schedule = Schedule::new(Passes::of(&Fused::of(request.op())?, &SCHEMAS, request.inputs())?);
    let (printed, needs) = print(&schedule);
    let operands = request.inputs().len() + request.outputs().len();
    ensure!(operands + 5 + needs.keys.len() <= MAX_WORDS, "{operands} operands are too many for one kernel");

    let Schedule { pieces_in_row, shared_bytes, spilled_bytes, totals, .. } = schedule;
    let pieces = request.rows() * pieces_in_row;
    if pieces == 0 && totals == 0 {
        return Ok(Kernel::new(|_| Ok(())));
    }
    let tile = (pieces / ENOUGH_BLOCKS).max(THREADS / needs.threads_in_piece).clamp(1, schedule.tile);
    let threads =
        (tile.min(pieces) * needs.threads_in_piece).next_power_of_two().clamp(needs.threads, THREADS);
    let partial_bytes = totals * size_of::<f32>();
    let most_blocks = MOST_WORKSPACE_BYTES.checked_div(spilled_bytes + partial_bytes);
    let most_blocks = most_blocks.map_or(MAX_BLOCKS, |blocks| blocks.clamp(1, MOST_BLOCKS_WITH_MEMORY));
    let blocks = pieces.div_ceil(tile).clamp(1, most_blocks);

    // Each level of the sum over blocks has fewer than half as many meetings as the one below.
    let arrivals = (totals > 0).then(|| Buffer::zeroed(request.context().memory(), 8 * blocks.div_ceil(FAN)));
    let (arrivals, context) = (arrivals.transpose()?, CudaContext::of(request.context())?);
    let workspace_bytes = blocks * (spilled_bytes + partial_bytes);
    let mut workspace = Workspace::new(&context.workspaces, workspace_bytes);
    let (generated, mut loaded) = (Arc::clone(&context.generated), None);
    lock(&generated).expect(&printed);

    Ok(Kernel::new(move |args| {
        let function = loaded.map_or_else(|| lock(&generated).load(&queue, &printed), Ok)?;
        loaded = Some(function);
        let spilled = workspace.reserve(&queue, workspace_bytes)?;
        let partials = spilled + (blocks * spilled_bytes) as Address;
        let arrivals = arrivals.as_ref().map_or(0, |arrivals| arrivals.address() as Address);
        let mut words = SmallVec::<[u64; MAX_WORDS]>::new();
        words.extend((0..args.input_count()).map(|index| input(args, index).address));
        words.extend((0..args.output_count()).map(|index| output(args, index).address));
        words.extend([pieces as u64, tile as u64, partials, arrivals, spilled]);
        words.extend_from_slice(&needs.keys);
        let [blocks, threads, shared_bytes] = [blocks, threads, shared_bytes].map(|size| size as u32);
        let function = Function::Loaded(function);
        queue.push(Command::Kernel(Launch { function, blocks, threads, shared_bytes, words: &words }))
    }))
}
