//! Trains the sparse table alone, with no network, and prints JSON lines. Linux only.
//!
//! - `big-table [KEYS]` grows a table to 30 million keys in memory, then again with a quarter of that
//!   memory as its budget. The disk tier goes under `TMPDIR`. It fails if the two tables differ, or if
//!   the second process passes its budget by more than the documented overhead.
//! - `big-table phases` times each part of a pass.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use oarlock_table::{PassKeys, SparseRule, SparseTable, Table};
use serde_json::{Value, json};
use xxhash_rust::xxh3::Xxh3Default;

const RULE: SparseRule = SparseRule::new(8);
const SLOTS: u64 = 26;
const BATCH: u64 = 512;
const BATCHES_PER_PASS: usize = 100;

/// Batches shaped like Criteo's: in each slot, the id is `floor(ids ^ u) - 1` for a uniform `u`.
struct Clicks {
    log_ids: f64,
    random: u64,
}

impl Clicks {
    fn new(ids: u64) -> Self {
        Self { log_ids: (ids as f64).ln(), random: 1 }
    }

    fn batch(&mut self) -> Vec<u64> {
        let key = |index| {
            self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let uniform = (self.random >> 11) as f64 / (1u64 << 53) as f64;
            (index % SLOTS) << 48 | ((self.log_ids * uniform).exp() as u64 - 1)
        };
        (0..SLOTS * BATCH).map(key).collect()
    }
}

#[derive(Default)]
struct Pass {
    keys: PassKeys,
    batches: Vec<Vec<i32>>,
}

impl Pass {
    fn fill(&mut self, batches: impl Iterator<Item = impl AsRef<[u64]>>) -> Result<()> {
        self.keys.clear();
        self.batches = batches.map(|batch| self.keys.add(batch.as_ref())).collect::<Result<_>>()?;
        Ok(())
    }

    fn size<'a>(&self, working_set: &'a mut Vec<f32>) -> &'a mut [f32] {
        working_set.resize(self.keys.keys().len() * RULE.row_len(), 0.0);
        working_set
    }

    /// Pulls each occurrence, and pushes its weights towards 1.
    fn train(&self, working_set: &mut [f32]) {
        let mut values = [0.0; RULE.pulled_len()];
        for (index, &position) in self.batches.iter().flatten().enumerate() {
            let row = &mut working_set[position as usize * RULE.row_len()..][..RULE.row_len()];
            RULE.pull(row, &mut values);
            values = values.map(|weight| 1.0 - weight);
            values[..2].copy_from_slice(&[1.0, f32::from(index % 7 == 0)]);
            RULE.push(row, &values, 1.0);
        }
    }
}

fn timed(total: &mut Duration, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    work()?;
    *total += start.elapsed();
    Ok(())
}

fn phases() -> Result<()> {
    const PASSES: usize = 20;
    let (table, mut clicks) = (Table::builder(RULE).build()?, Clicks::new(400_000));
    let (mut pass, mut working_set, mut distinct) = (Pass::default(), Vec::new(), 0);
    let [mut add, mut feed, mut begin, mut end] = [Duration::ZERO; 4];
    for _ in 0..PASSES {
        let batches: Vec<_> = (0..BATCHES_PER_PASS).map(|_| clicks.batch()).collect();
        timed(&mut add, || pass.fill(batches.iter()))?;
        timed(&mut feed, || table.feed_pass(&pass.keys, None))?;
        timed(&mut begin, || table.begin_pass(pass.size(&mut working_set)))?;
        pass.train(&mut working_set);
        timed(&mut end, || table.end_pass(&working_set))?;
        distinct += pass.keys.keys().len();
    }
    let occurrences = PASSES * BATCHES_PER_PASS * (SLOTS * BATCH) as usize;
    let each = |time: Duration, count| time.as_secs_f64() * 1e9 / count as f64;
    let report = json!({
        "keys": table.len(),
        "keys_per_pass": distinct / PASSES,
        "add_ns_per_occurrence": each(add, occurrences),
        "feed_ns_per_key": each(feed, distinct),
        "begin_ns_per_key": each(begin, distinct),
        "end_ns_per_key": each(end, distinct),
    });
    println!("{report}");
    Ok(())
}

struct Digest(Xxh3Default);

impl Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn peak_resident_bytes() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? << 10)
}

fn cpu_seconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let user_and_system = stat.rsplit(") ").next().context("no stat")?.split(' ').skip(11).take(2);
    Ok(user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

/// Trains until the table has `keys`, feeding each pass while the one before it trains, then saves it.
fn grow(keys: u64, budget: Option<u64>) -> Result<()> {
    let (table, mut clicks) = (Table::builder(RULE).memory_budget(budget).build()?, Clicks::new(keys));
    let mut feed = |pass: &mut Pass| {
        pass.fill((0..BATCHES_PER_PASS).map(|_| clicks.batch()))?;
        table.feed_pass(&pass.keys, None)
    };
    let (mut open, mut next, mut working_set) = (Pass::default(), Pass::default(), Vec::new());
    let (start, mut passes, mut largest_pass) = (Instant::now(), 0, 0);
    feed(&mut open)?;
    while table.len() < keys {
        table.begin_pass(open.size(&mut working_set))?;
        thread::scope(|scope| {
            let feeder = scope.spawn(|| feed(&mut next));
            open.train(&mut working_set);
            table.end_pass(&working_set)?;
            feeder.join().ok().context("the feed panicked")?
        })?;
        (passes, largest_pass) = (passes + 1, largest_pass.max(open.keys.keys().len()));
        std::mem::swap(&mut open, &mut next);
    }
    let (seconds, cpu_seconds) = (start.elapsed().as_secs_f64(), cpu_seconds()?);
    let mut digest = Digest(Xxh3Default::new());
    table.save(&mut digest)?;
    let report = json!({
        "keys": table.len(),
        "passes": passes,
        "largest_pass": largest_pass,
        "budget": budget,
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
        "save_seconds": start.elapsed().as_secs_f64() - seconds,
        "memory_bytes": table.memory_bytes(),
        "disk_bytes": table.disk_bytes(),
        "peak_resident_bytes": peak_resident_bytes()?,
        "digest": digest.0.digest(),
    });
    println!("{report}");
    Ok(())
}

/// Runs [`grow`] in a process of its own, so that its peak memory is its own.
fn grow_apart(keys: u64, budget: Option<u64>) -> Result<Value> {
    let numbers = [keys].into_iter().chain(budget).map(|number| number.to_string());
    let output =
        Command::new(env::current_exe()?).arg("grow").args(numbers).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "training failed");
    io::stdout().write_all(&output.stdout)?;
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn compare(keys: u64) -> Result<()> {
    let number = |report: &Value, name: &str| report[name].as_f64().unwrap_or(f64::NAN);
    let whole = grow_apart(keys, None)?;
    let budget = (number(&whole, "memory_bytes") / 4.0).floor();
    let tiered = grow_apart(keys, Some(budget as u64))?;
    let ratio = |name| number(&tiered, name) / number(&whole, name);
    let per_key = |report, name| number(report, name) / number(report, "keys");
    // The overhead that docs/sparse-table.md states.
    let per_pass_key = (size_of::<f32>() * RULE.row_len() + 200) as f64;
    let allowed = budget + f64::from(64 << 20) + per_pass_key * number(&tiered, "largest_pass");
    let peak = number(&tiered, "peak_resident_bytes");
    let report = json!({
        "bytes_per_key_in_memory": per_key(&whole, "memory_bytes"),
        "bytes_per_key_on_disk": per_key(&tiered, "disk_bytes"),
        "peak_resident_bytes": peak,
        "budget_plus_overhead": allowed,
        "slowdown": ratio("seconds"),
        "cpu_slowdown": ratio("cpu_seconds"),
    });
    println!("{report}");
    ensure!(whole["digest"] == tiered["digest"], "the two tables differ");
    ensure!(peak <= allowed, "the process passed its budget by more than the documented overhead");
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => compare(30_000_000),
        ["phases"] => phases(),
        ["grow", keys] => grow(keys.parse()?, None),
        ["grow", keys, budget] => grow(keys.parse()?, Some(budget.parse()?)),
        [keys] if let Ok(keys @ 1000..) = keys.parse() => compare(keys),
        _ => bail!("usage: big-table [KEYS | phases], with at least 1000 keys"),
    }
}
