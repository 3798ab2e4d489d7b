//! The communicator of one process's CUDA places. It gives a collective to NCCL if it can, and
//! otherwise has the root's GPU do the work.

use std::sync::Arc;

use anyhow::{Result, ensure};
use oarlock_backend::{Collective, Communicator, Kernel};
use oarlock_ir::CollectiveKind::{AllReduce, Broadcast, Reduce};

use super::direct::Direct;
use super::{exchange, nccl};
use crate::gpus::Gpus;

pub(crate) struct CudaCommunicator {
    pub gpus: Arc<Gpus>,
}

impl Communicator for CudaCommunicator {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        ensure!(!collective.spans_ranks(), "the CUDA communicator connects the places of one process only");
        let (gpus, exchange) = (&self.gpus, exchange::accept(&self.gpus, collective)?);
        let (places, root) = (exchange.places, exchange.root);
        let part = if gpus.settings.uses_nccl() && gpus.places.len() == places && nccl::can_do(&exchange) {
            let (own, mut calls) = (Arc::clone(gpus), Vec::new());
            // The engine keeps parts that span places in one order.
            exchange::part(gpus, collective, 0..places, move |it, args| {
                nccl::run(&own, it, args, &mut calls)
            })?
        } else if places == 1 && matches!(exchange.kind, AllReduce | Reduce | Broadcast) {
            return Ok(Kernel::from_parts([]));
        } else {
            let mut direct = Direct::new(gpus, root);
            exchange::part(gpus, collective, root..root + 1, move |exchange, args| {
                direct.run(exchange, args)
            })?
        };
        Ok(Kernel::from_parts([part]))
    }
}
