//! Collectives as one NCCL group: a call for each variable on each place's communication stream.

use std::sync::Arc;

use anyhow::Result;
use oarlock_backend::{Args, Reduction};
use oarlock_ir::{CollectiveKind, DType, VarType};

use super::{Exchange, direct};
use crate::gpus::Gpus;
use crate::queue::Queue;
use crate::seam::{NcclCall, NcclOp};

/// Whether NCCL's result is the CPU's, up to the order of a sum. It is not for halves, which it
/// rounds at every step, for extremes of floats, where it drops NaN, or for means of integers.
pub(super) fn agrees_with_cpu(dtype: DType, reduction: Reduction) -> bool {
    match dtype {
        DType::F32 | DType::F64 => matches!(reduction, Reduction::Sum | Reduction::Mean),
        DType::I32 | DType::I64 => reduction != Reduction::Mean,
        _ => false,
    }
}

pub(super) fn can_do(exchange: &Exchange) -> bool {
    let agrees = |ty: &VarType| agrees_with_cpu(ty.dtype(), exchange.reduction);
    match exchange.kind {
        CollectiveKind::Broadcast | CollectiveKind::AllGather => {
            !exchange.variables.iter().any(VarType::is_growable)
        }
        CollectiveKind::Gather => false,
        _ => exchange.variables.iter().all(agrees),
    }
}

/// `calls` is only room.
pub(super) fn run(
    gpus: &Arc<Gpus>,
    exchange: &Exchange,
    args: &mut Args<'_>,
    calls: &mut Vec<NcclCall>,
) -> Result<()> {
    gpus.check_usable()?;
    calls.clear();
    for variable in 0..exchange.variables.len() {
        exchange.check_same_lod(args, variable)?;
        list_calls(gpus, exchange, args, variable, calls);
    }
    // SAFETY: the calls name the part's operands, and the engine has ordered every place's stream.
    // A group that fails may have started on some places, where it would wait for ever.
    unsafe { gpus.driver.nccl_group(calls) }.map_err(|error| gpus.abort(error))?;
    if exchange.reduction != Reduction::Mean {
        return Ok(());
    }
    // NCCL's own mean multiplies by a rounded reciprocal, and the CPU divides.
    for (variable, ty) in exchange.variables.iter().enumerate() {
        for place in exchange.targets() {
            let sum = exchange.target_slice(args, variable, place);
            let (queue, how) =
                (Queue::communication(gpus, place), (ty.dtype(), Reduction::Mean, exchange.places));
            direct::combine(&queue, how, &[sum.address], &[sum.address], sum.count)?;
        }
    }
    Ok(())
}

fn list_calls(gpus: &Gpus, exchange: &Exchange, args: &Args<'_>, variable: usize, calls: &mut Vec<NcclCall>) {
    let (dtype, root, places) = (exchange.variables[variable].dtype(), exchange.root, exchange.places);
    let reduction = if exchange.reduction == Reduction::Mean { Reduction::Sum } else { exchange.reduction };
    let mut add = |op, first: usize, count: usize| {
        for place in (0..places).filter(|_| count > 0) {
            let send = exchange.source_slice(args, variable, place).address + (first * dtype.size()) as u64;
            let receive = match op {
                // NCCL ignores it, but may check that it is this GPU's.
                NcclOp::Reduce { root, .. } if root != place => send,
                _ => exchange.target_slice(args, variable, place).address,
            };
            let (communicator, stream) = (gpus.communicators[place], gpus.places[place].communication.stream);
            calls.push(NcclCall { communicator, stream, op, send, receive, count, dtype });
        }
    };
    let count = exchange.source_slice(args, variable, root).count;
    let share = |place| exchange.target_slice(args, variable, place).count;
    match exchange.kind {
        CollectiveKind::AllReduce => add(NcclOp::AllReduce(reduction), 0, count),
        CollectiveKind::Reduce => add(NcclOp::Reduce { reduction, root }, 0, count),
        CollectiveKind::Broadcast => add(NcclOp::Broadcast { root }, 0, count),
        CollectiveKind::AllGather => add(NcclOp::AllGather, 0, count),
        _ if share(0) * places == count => add(NcclOp::ReduceScatter(reduction), 0, share(0)),
        // NCCL scatters only equal shares.
        _ => {
            (0..places).for_each(|root| add(NcclOp::Reduce { reduction, root }, root * share(0), share(root)))
        }
    }
}
