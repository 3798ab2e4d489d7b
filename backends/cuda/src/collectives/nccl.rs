//! Collectives as one NCCL group: a call for each variable on each place's communication stream.

use std::sync::Arc;

use anyhow::Result;
use oarlock_backend::{Args, Reduction};
use oarlock_exchange::Exchange;
use oarlock_ir::{CollectiveKind, VarType};

use super::combine::{Arithmetic, Operands};
use super::exchange::{source, target};
use crate::driver::{NcclCall, NcclOp};
use crate::gpus::Gpus;
use crate::queue::Queue;

pub(super) fn can_do(exchange: &Exchange) -> bool {
    match exchange.kind {
        CollectiveKind::Broadcast | CollectiveKind::AllGather => {
            !exchange.variables.iter().any(VarType::is_growable)
        }
        CollectiveKind::Gather => false,
        _ => (0..exchange.variables.len()).all(|variable| Arithmetic::of(exchange, variable).suits_nccl()),
    }
}

/// `calls` is scratch space, which is kept so that a steady step allocates nothing.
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
    unsafe { gpus.data_group(calls) }.map_err(|error| gpus.abort(error))?;
    if !exchange.reduces() || exchange.reduction != Reduction::Mean {
        return Ok(());
    }
    for variable in 0..exchange.variables.len() {
        for place in exchange.targets() {
            let sum = target(exchange, args, variable, place);
            let (sums, divisor) = (&[sum.address], exchange.places);
            let operands = Operands { sources: sums, targets: sums, count: sum.count, divisor };
            Arithmetic::of(exchange, variable).combine(&Queue::communication(gpus, place), operands)?;
        }
    }
    Ok(())
}

fn list_calls(gpus: &Gpus, exchange: &Exchange, args: &Args<'_>, variable: usize, calls: &mut Vec<NcclCall>) {
    let (dtype, root, places) = (exchange.variables[variable].dtype(), exchange.root, exchange.places);
    let reduction = Arithmetic::of(exchange, variable).nccl_reduction();
    let mut add = |op, first: usize, count: usize| {
        for place in (0..places).filter(|_| count > 0) {
            let send = source(exchange, args, variable, place).address + (first * dtype.size()) as u64;
            let receive = match op {
                // NCCL ignores it, but may check that it is this GPU's.
                NcclOp::Reduce { root, .. } if root != place => send,
                _ => target(exchange, args, variable, place).address,
            };
            let (communicator, stream) = (gpus.communicators[place], gpus.places[place].communication.stream);
            calls.push(NcclCall { communicator, stream, op, send, receive, count, dtype });
        }
    };
    let count = source(exchange, args, variable, root).count;
    let share = |place| target(exchange, args, variable, place).count;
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
