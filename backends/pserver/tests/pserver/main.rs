//! Servers and ranks within one process, on loopback.

mod failures;
mod handles;
mod protocol;
mod table;
mod training;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use oarlock_engine::World;
use oarlock_engine::extend::{Communicator, update_rule};
use oarlock_pserver::{Block, Client, ClientOptions, ParameterClient, Server, ServerOptions};

const TOKEN: &str = "a test's token";

fn start_servers(count: usize) -> Result<Vec<Server>> {
    (0..count)
        .map(|shard| ServerOptions::new(shard, count, TOKEN, update_rule).memory(1 << 30).start())
        .collect()
}

fn options_for(servers: &[Server]) -> ClientOptions {
    let addresses: Vec<String> = servers.iter().map(|server| server.address().to_string()).collect();
    ClientOptions::new(&addresses, TOKEN).timeout(Duration::from_secs(60))
}

/// Runs `body` as each rank of a job, and gives what each made of it.
fn on_ranks<T: Send>(
    options: &ClientOptions,
    ranks: usize,
    body: impl Fn(Arc<Client>) -> Result<T> + Sync,
) -> Vec<Result<T>> {
    std::thread::scope(|scope| {
        let as_rank = |rank| {
            let body = &body;
            scope.spawn(move || body(options.clone().world(World::new(rank, ranks)?).connect()?))
        };
        let threads: Vec<_> = (0..ranks).map(as_rank).collect();
        threads.into_iter().map(|thread| thread.join().expect("no rank panics")).collect()
    })
}

fn on_all_ranks<T: Send>(
    options: &ClientOptions,
    ranks: usize,
    body: impl Fn(Arc<Client>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    on_ranks(options, ranks, body).into_iter().collect()
}

/// Plain SGD, so that an update at rate 1 subtracts the gradient.
fn declare(client: &Client, blocks: &[Block]) -> Result<()> {
    let sgd = oarlock_engine::Op::new("sgd").with("momentum", 0.0).with("weight_decay", 0.0);
    if client.world().rank() == 0 {
        client.declare(blocks, &sgd)?;
    }
    client.barrier("the declaration")
}

fn read(client: &Client, block: &Block) -> Result<Vec<f32>> {
    let mut values = vec![f32::NAN; block.elements()];
    client.receive(&[block], 0, &mut |_, offset, bytes| {
        bytemuck::cast_slice_mut(&mut values)[offset..][..bytes.len()].copy_from_slice(bytes);
    })?;
    Ok(values)
}
