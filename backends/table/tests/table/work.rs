//! What a table on disk reads and writes, as the system counts it for the test's thread.
#![cfg(target_os = "linux")]

use std::{fs, io};

use oarlock_backend::host::hash;
use oarlock_table::{SparseTable, Table, TableBuilder};

use crate::common::*;

const PASS_KEYS: u64 = 1000;
const RECORD_BYTES: f64 = 48.0;

/// For each key. Bytes are counted in records.
#[derive(Debug)]
struct Work {
    read: f64,
    written: f64,
    calls: f64,
}

fn counted<T>(keys: u64, action: impl FnOnce() -> T) -> (Work, T) {
    let counts = || {
        let text = fs::read_to_string("/proc/thread-self/io").unwrap();
        let count = |name| text.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse::<f64>();
        ["rchar: ", "wchar: ", "syscr: ", "syscw: "].map(|name| count(name).unwrap() / keys as f64)
    };
    let (before, result, after) = (counts(), action(), counts());
    let [read, written, reads, writes] = std::array::from_fn(|index| after[index] - before[index]);
    (Work { read: read / RECORD_BYTES, written: written / RECORD_BYTES, calls: reads + writes }, result)
}

/// A pass is as large beside the budget as the trainer makes it, and the filter in memory overflows.
fn settings() -> TableBuilder {
    Table::builder(RULE).memory_budget(PASS_KEYS * 240)
}

/// Keys that come once, in no order. Every fourth has too low a score to outlast a shrink.
fn grow(settings: TableBuilder, keys: u64) -> Table {
    let table = settings.build().unwrap();
    (0..keys / PASS_KEYS).for_each(|pass| add_pass(&table, pass));
    table
}

fn add_pass(table: &Table, pass: u64) {
    let ids = pass * PASS_KEYS..(pass + 1) * PASS_KEYS;
    train(table, None, &ids.map(|id| (hash(id), 1.0, f32::from(id % 4 > 0))).collect::<Vec<_>>());
}

#[test]
fn work_for_each_key_grows_as_the_logarithm_at_most() {
    for keys in [20_000, 200_000] {
        // One write when a row leaves memory, and one for each doubling of its run.
        let copies = 1.0 + ((keys / PASS_KEYS) as f64).log2();
        let (work, table) = counted(keys, || grow(settings(), keys));
        assert!((1.0..copies).contains(&work.written), "{keys}: {work:?}");
        assert!(work.read < 2.0 * copies && work.calls < 0.1, "{keys}: {work:?}");

        let (work, _) = counted(keys, || table.save(io::sink()).unwrap());
        assert!(work.read < 1.1 && work.written == 0.0 && work.calls < 0.01, "{keys}: {work:?}");

        let bytes = saved(&table);
        assert!(bytes == saved(&grow(Table::builder(RULE), keys)));
        let (work, _) = counted(keys, || settings().build().unwrap().load(&bytes[..]).unwrap());
        assert!(work.read.max(work.written) < copies + 2.0 && work.calls < 0.05, "{keys}: {work:?}");

        let (work, removed) = counted(keys, || table.shrink().unwrap());
        assert!(removed == keys / 4 && work.read.max(work.written) < 1.1, "{keys}: {work:?}");
    }
}

#[test]
fn neither_a_pass_nor_a_lookup_waits_for_the_whole_table() {
    let table = settings().build().unwrap();
    for pass in 0..400 {
        let (work, ()) = counted(PASS_KEYS, || add_pass(&table, pass));
        assert!(work.written < 60.0, "pass {pass}: {work:?}");
    }
    // So few keys share no read.
    let keys = pass(&(0..20).map(|id| hash(id * 19_997)).collect::<Vec<_>>());
    let mut rows = vec![0.0; 20 * RULE.row_len()];
    let (work, ()) = counted(20, || table.read(&keys, &mut rows).unwrap());
    assert!(rows.chunks(RULE.row_len()).all(|row| row[0] == 1.0));
    assert!(work.calls < 6.0 && work.read * RECORD_BYTES < 16_000.0, "{work:?}");
}

#[test]
fn eviction_costs_the_same_for_each_key_at_any_limit() {
    for limit in [10_000, 50_000] {
        let (work, table) = counted(2 * limit, || grow(settings().max_keys(limit), 2 * limit));
        // For each tenth of the limit that it frees, it reads the table twice and writes it once.
        assert!(table.evicted() >= limit && work.written < 12.0 && work.read < 24.0, "{limit}: {work:?}");
    }
}

#[test]
fn rows_that_return_do_not_fill_the_disk() {
    let table = settings().build().unwrap();
    for pass in 0..150 {
        train(&table, None, &clicked((pass % 10 * PASS_KEYS..).take(PASS_KEYS as usize).map(hash)));
        assert!(table.disk_bytes() as f64 <= 2.4 * RECORD_BYTES * table.len() as f64);
    }
}
