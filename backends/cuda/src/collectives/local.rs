//! The communicator of one process's CUDA places. It gives a collective to NCCL if it can, and
//! otherwise has the root's GPU do the work.

use std::sync::Arc;

use anyhow::{Result, ensure};
use oarlock_backend::{Collective, Communicator, Kernel};

use super::direct::Direct;
use super::exchange::Exchange;
use super::nccl;
use crate::gpus::Gpus;

pub(crate) struct CudaCommunicator {
    pub(super) gpus: Arc<Gpus>,
}

impl CudaCommunicator {
    pub fn new(gpus: &Arc<Gpus>) -> Self {
        Self { gpus: Arc::clone(gpus) }
    }
}

impl Communicator for CudaCommunicator {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        ensure!(!collective.spans_ranks(), "the CUDA communicator connects the places of one process only");
        let (gpus, exchange) = (&self.gpus, Exchange::new(&self.gpus, collective)?);
        let (places, root) = (exchange.places, exchange.root);
        if gpus.settings.uses_nccl() && gpus.places.len() == places && nccl::can_do(&exchange) {
            let mut calls = Vec::new();
            // The engine keeps parts that span places in one order.
            let part =
                exchange.into_part(0..places, move |exchange, args| nccl::run(exchange, args, &mut calls));
            return Ok(Kernel::from_parts([part]));
        }
        if places == 1 && exchange.is_in_place() {
            return Ok(Kernel::from_parts([]));
        }
        let mut direct = Direct::new(gpus, root);
        let part = exchange.into_part(root..root + 1, move |exchange, args| direct.run(exchange, args));
        Ok(Kernel::from_parts([part]))
    }
}
