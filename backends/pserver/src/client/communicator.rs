//! Collectives between ranks, through the first server. Every rank gets every place's value and
//! combines them itself, which suits the small values that a job with servers exchanges.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Error, Result, ensure};
use oarlock_backend::{Collective, Communicator, Kernel, Part, SyncMode};
use oarlock_cpu::wire::{Arithmetic, Scratch};
use oarlock_exchange::{Exchange, lower_on_host};
use oarlock_ir::World;

use super::Client;

impl Communicator for Client {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        lower_on_host(collective, |exchange| Ok(vec![self.part(&exchange)?]))
    }

    fn world(&self) -> World {
        self.world
    }

    fn begin_run(&self) {
        self.runs.fetch_add(1, Ordering::Relaxed);
    }

    fn abandon(&self, error: &Error) {
        self.connections.give_up(error);
    }
}

impl Client {
    /// The whole collective for one of its variables.
    fn part(&self, exchange: &Exchange) -> Result<Part> {
        let (connections, ranks) = (Arc::clone(&self.connections), self.world.size());
        // Only in sync mode have all ranks made as many runs.
        let runs = (self.mode == SyncMode::Sync).then(|| Arc::clone(&self.runs));
        let purpose = exchange.describe(0);
        let gather = move |own: &[u8], lod: &str| {
            let step = runs.as_ref().map(|runs| format!("step {}, ", runs.load(Ordering::Relaxed)));
            let purpose = format!("{}{purpose}{lod}", step.unwrap_or_default());
            connections.all_gather(ranks, &purpose, own).map(|all| all.concat())
        };
        if !exchange.reduces() {
            return Ok(
                exchange.joining_part(self.world, move |own, all| gather(own, "").map(|got| *all = got))
            );
        }
        let arithmetic = Arithmetic::select(exchange.variables[0].dtype(), exchange.reduction)?;
        let mut scratch = Scratch::default();
        Ok(exchange.reducing_part(self.world, arithmetic, move |exchange, args, lod, totals| {
            let mut own = Vec::new();
            exchange.sources().for_each(|place| own.extend_from_slice(exchange.source_bytes(args, place)));
            let (all, each) = (gather(&own, lod)?, own.len() / exchange.places);
            let (bytes, ty) = (all.len(), &exchange.variables[0]);
            ensure!(bytes == own.len() * ranks, "the ranks sent {bytes} bytes, which do not fit {ty}");
            let aligned = scratch.take(each);
            for (place, value) in all.chunks_exact(each.max(1)).enumerate() {
                aligned.copy_from_slice(value);
                (if place == 0 { arithmetic.widen } else { arithmetic.accumulate })(totals, aligned);
            }
            Ok(())
        }))
    }
}
