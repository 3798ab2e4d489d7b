//! Moves data between one rank and a parameter server in another process, on loopback, and prints a
//! JSON line for each rate: its median, least and greatest over the rounds.
//!
//! `servers [dense|sparse]` runs one part, or both.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Instant;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use oarlock_engine::Op;
use oarlock_engine::extend::update_rule;
use oarlock_pserver::*;
use oarlock_table::{PassKeys, SparseRule, SparseTable, Table};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

const TOKEN_VARIABLE: &str = "OARLOCK_TOKEN";
const ROUNDS: usize = 9;
const DENSE_ROWS: usize = 4096;
const PASS_KEYS: usize = 1 << 20;
/// As many as a batch of 512 rows with 26 slots has if none repeats.
const BATCH_KEYS: usize = 512 * 26;

fn main() -> Result<()> {
    let part = env::args().nth(1);
    if part.as_deref() == Some("serve") {
        let server = ServerOptions::new(0, 1, &env::var(TOKEN_VARIABLE)?, update_rule).start()?;
        println!("{}", server.address());
        // The input closes when the benchmark ends.
        return Ok(io::stdin().read_to_end(&mut Vec::new()).map(drop)?);
    }
    ensure!(matches!(part.as_deref(), None | Some("dense" | "sparse")), "usage: servers [dense|sparse]");
    let token = format!("{:x}", xxh3_64(format!("{:?}", Instant::now()).as_bytes()));
    let mut command = Command::new(env::current_exe()?);
    let mut server = command
        .arg("serve")
        .env(TOKEN_VARIABLE, &token)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let address = server.stdout.take().and_then(|output| BufReader::new(output).lines().next());
    let options = ClientOptions::new(&[address.context("the server did not start")??], &token);
    if part.as_deref() != Some("sparse") {
        dense(&*options.clone().connect()?)?;
    }
    if part.as_deref() != Some("dense") {
        sparse(&options.connect()?)?;
    }
    Ok(server.wait().map(drop)?)
}

fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// The first round warms up.
fn report(name: &str, unit: &str, amount: f64, seconds: impl Iterator<Item = f64>) {
    let mut rates: Vec<f64> =
        seconds.skip(1).map(|seconds| (amount / seconds * 10.0).round() / 10.0).collect();
    rates.sort_by(f64::total_cmp);
    let [least, median, greatest] = [0, rates.len() / 2, rates.len() - 1].map(|index| rates[index]);
    println!(
        "{}",
        json!({"name": name, "unit": unit, "median": median, "least": least, "greatest": greatest})
    );
}

fn dense(client: &Client) -> Result<()> {
    let block = Block::new("dense", 0, DENSE_ROWS, DENSE_ROWS);
    client.declare(
        std::slice::from_ref(&block),
        &Op::new("sgd").with("momentum", 0.0).with("weight_decay", 0.0),
    )?;
    let gradient: Vec<f32> = (0..block.elements()).map(|index| (index % 1000) as f32).collect();
    let (mut received, mut rounds) = (vec![0; size_of_val(&*gradient)], Vec::new());
    for _ in 0..=ROUNDS {
        rounds.push([
            seconds(|| {
                client.send(&[(&block, BlockGradient::Dense(&gradient))]).and_then(|()| client.wait())
            })?,
            seconds(|| client.update(Some(&UpdateStep::new(1.0))).and_then(|()| client.wait()))?,
            seconds(|| {
                client.receive(&[&block], 0, &mut |_, at, bytes| {
                    received[at..][..bytes.len()].copy_from_slice(bytes)
                })
            })?,
        ]);
    }
    let values = received.as_chunks().0.iter().map(|bytes| f32::from_ne_bytes(*bytes));
    ensure!(values.eq(gradient.iter().map(|value| -value * rounds.len() as f32)), "the values are wrong");
    let megabytes = received.len() as f64 / 1e6;
    report("64 MiB sent", "MB/s", megabytes, rounds.iter().map(|round| round[0]));
    report("64 MiB received", "MB/s", megabytes, rounds.iter().map(|round| round[2]));
    report(
        "64 MiB sent, applied and received",
        "MB/s",
        2.0 * megabytes,
        rounds.iter().map(|it| it.iter().sum()),
    );
    Ok(())
}

/// Each round pulls and pushes every key of the pass once, in batches of keys that lie far apart.
fn sparse(client: &Arc<Client>) -> Result<()> {
    let (rule, mut pass) = (SparseRule::new(8), PassKeys::new());
    let table = RemoteTable::open(client, &Table::builder(rule))?;
    pass.add(&(0..PASS_KEYS).map(|index| xxh3_64(&index.to_le_bytes())).collect::<Vec<_>>())?;
    let mut order: Vec<u32> = (0..PASS_KEYS as u32).collect();
    order.sort_by_key(|&position| pass.keys()[position as usize].rotate_left(32));
    let (mut working_set, mut rounds) = (vec![0.0; PASS_KEYS * rule.row_len()], Vec::new());
    let (mut rows, pushes) =
        (vec![0.0; BATCH_KEYS * rule.row_len()], vec![1.0; BATCH_KEYS * rule.pulled_len()]);
    table.feed_pass(&pass, None).and_then(|()| table.begin_pass(&mut working_set))?;
    for round in 0..=ROUNDS {
        let mut step = |batch: &[u32]| {
            client.prefetch_sparse(batch, &mut rows[..batch.len() * rule.row_len()])?;
            ensure!(rows[0] == round as f32, "a row has {} shows in round {round}", rows[0]);
            let positions: Vec<i64> = batch.iter().map(|&position| position.into()).collect();
            client.send_sparse(&positions, &pushes[..batch.len() * rule.pulled_len()])?;
            client.update(Some(&UpdateStep::new(0.0)))
        };
        rounds
            .push(seconds(|| order.chunks(BATCH_KEYS).try_for_each(&mut step).and_then(|()| client.wait()))?);
    }
    table.end_pass(&working_set).and_then(|()| table.read(&pass, &mut working_set))?;
    ensure!(
        working_set.iter().step_by(rule.row_len()).all(|&shows| shows == rounds.len() as f32),
        "shows were lost"
    );
    report("keys pulled, pushed and updated", "million keys/s", PASS_KEYS as f64 / 1e6, rounds.into_iter());
    Ok(())
}
