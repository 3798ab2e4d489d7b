//! The peers' `sparse/table`: one pull and one push of every key, in a table that starts empty.
//!
//! The time runs from raw keys to stored rows: numbering each pass's keys, feeding, beginning and
//! ending it. A step also makes its own gradient, through one logistic unit; the peers' is given.

use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use oarlock_engine::{
    DType, Feed, Init, Lod, Ops, Optimizer, PassKeys, PooledPull, Runtime, RuntimeBuilder, SparseOps,
    SparseRule, SparseTable, Tensor, TrainStep, Training, VarType,
};
use oarlock_table::Table;
use xxhash_rust::xxh3::xxh3_64;

const SLOTS: usize = 26;
const IDS_PER_SLOT: f64 = 400_000.0;
const WIDTH: usize = 8;
const BATCH: usize = 512;
/// A pass is one of the peers' windows.
const PASS_ROWS: usize = 50 * BATCH;
const PASSES: usize = 10;

fn keys_of_pass(pass: usize) -> Vec<u64> {
    let key = |index: usize| {
        let uniform = (xxh3_64(&index.to_le_bytes()) >> 11) as f64 / (1u64 << 53) as f64;
        ((index % SLOTS) as u64) << 32 | (IDS_PER_SLOT.powf(uniform) as u64 - 1)
    };
    (pass * PASS_ROWS * SLOTS..(pass + 1) * PASS_ROWS * SLOTS).map(key).collect()
}

fn compile(runtime: &mut Runtime, rule: &SparseRule) -> Result<TrainStep> {
    let mut program = runtime.program();
    let (table, slots) = (program.sparse_table("table", rule)?, program.slots_input("slots")?);
    let counts = program.input("counts", VarType::rows(DType::F32, [2]))?;
    let pooled = program.pull_pooled(table, slots, Some(counts), PooledPull::new(SLOTS))?;
    let flat = program.reshape(pooled, &[SLOTS * (1 + WIDTH)])?;
    let unit = program.buffer("unit", [SLOTS * (1 + WIDTH), 1], Init::Uniform(0.1))?;
    let (logits, labels) =
        (program.matmul(flat, unit)?, program.input("labels", VarType::rows(DType::F32, []))?);
    let loss = program.binary_cross_entropy(logits, labels)?;
    runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(0.0)))
}

/// As the peers count: the median over all passes but the first. One thread trains while another
/// readies the next pass, and a pass's time includes any wait for that.
pub fn keys_per_second(runtime: RuntimeBuilder) -> Result<f64> {
    let mut rule = SparseRule::new(WIDTH);
    (rule.embedx_threshold, rule.embedx_range) = (0.0, 0.01);
    let mut runtime = runtime.build()?;
    let mut step = compile(&mut runtime, &rule)?;
    let passes: Vec<Vec<u64>> = (0..PASSES).map(keys_of_pass).collect();
    let labels: Vec<f32> = (0..PASS_ROWS).map(|row| f32::from(row % 4 == 0)).collect();
    let counts = Tensor::new([PASS_ROWS, 2], labels.iter().flat_map(|&label| [1.0, label]).collect())?;
    let labels = Tensor::vector(labels);

    let mut ends = Vec::new();
    let table = Table::builder(rule).build()?;
    thread::scope(|scope| {
        let ((to_trainer, ready), (begun, may_feed)) = (sync_channel(0), sync_channel(1));
        let (table, passes) = (&table, &passes);
        let feeder = scope.spawn(move || {
            let mut distinct = 0;
            for (index, pass) in passes.iter().enumerate() {
                let mut keys = PassKeys::with_capacity(distinct);
                let rows = (0..=PASS_ROWS).map(|row| row * SLOTS).collect();
                let lod = Lod::new(vec![rows, (0..=pass.len()).collect()])?;
                let positions = Tensor::vector(keys.add(pass)?).with_lod(lod)?;
                distinct = keys.keys().len();
                if index > 0 {
                    may_feed.recv()?;
                }
                table.feed_pass(&keys, None)?;
                to_trainer.send((keys, positions))?;
            }
            anyhow::Ok(())
        });
        for (keys, positions) in ready {
            step.begin_pass(&mut runtime, "table", table, &keys)?;
            // The feeder has left after the last pass.
            let _ = begun.send(());
            let feed = Feed::new().with("slots", &positions).with("counts", &counts).with("labels", &labels);
            for first in (0..PASS_ROWS).step_by(BATCH) {
                step.submit(&mut runtime, &feed.clone().range(first..first + BATCH), false)?;
            }
            step.finish(&mut runtime)?;
            step.end_pass(&mut runtime, "table", table)?;
            ends.push(Instant::now());
        }
        feeder.join().ok().context("the feeder panicked")?
    })?;
    verify(&table, &passes.concat())?;
    let mut times: Vec<_> = ends.windows(2).map(|pair| pair[1] - pair[0]).collect();
    times.sort();
    Ok((PASS_ROWS * SLOTS) as f64 / times[times.len() / 2].as_secs_f64())
}

/// Every occurrence must have been counted as a show, and the weights must have moved.
fn verify(table: &Table, pushed: &[u64]) -> Result<()> {
    let (mut keys, row_len) = (PassKeys::new(), table.rule().row_len());
    keys.add(pushed)?;
    let mut rows = vec![0.0; keys.keys().len() * row_len];
    table.read(&keys, &mut rows)?;
    let shows: f64 = rows.chunks(row_len).map(|row| f64::from(row[0])).sum();
    ensure!(shows == pushed.len() as f64 && table.len() == keys.keys().len() as u64, "keys were lost");
    ensure!(
        rows.chunks(row_len).filter(|row| row[2] == 0.0).count() * 1000 < keys.keys().len(),
        "rows did not train"
    );
    Ok(())
}
