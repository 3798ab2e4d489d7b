//! Many passes leave the process as large as it was. Alone in its process, since it measures all of it.
#![cfg(target_os = "linux")]

use std::fs;

use oarlock_table::{PassKeys, SparseRule, SparseTable, Table};

/// Resident KiB, threads and open files.
fn usage() -> [usize; 3] {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    let count = |folder| fs::read_dir(folder).unwrap().count();
    [
        resident.trim_end_matches("kB").trim().parse().unwrap(),
        count("/proc/self/task"),
        count("/proc/self/fd"),
    ]
}

fn train(table: &Table, pass: u64) {
    // A hundred of the same thousand keys are pushed to, and a hundred new ones only fed.
    let pushed: Vec<_> = (pass % 10 * 100..).take(100).collect();
    let mut keys = PassKeys::new();
    keys.add(&pushed).unwrap();
    keys.add(&(1000 + pass * 100..).take(100).collect::<Vec<_>>()).unwrap();
    table.feed_pass(&keys, None).unwrap();
    table.begin_held().unwrap();
    table.push(&pushed, &[1.0; 1100], 1.0).unwrap();
    table.end_held().unwrap();
}

#[test]
fn memory_threads_and_files_stay_level() {
    let [_, threads, files] = usage();
    for (budget, passes) in [(None, 10_000), (Some(60_000), 300)] {
        let table = Table::builder(SparseRule::new(8)).memory_budget(budget).build().unwrap();
        (0..passes / 3).for_each(|pass| train(&table, pass));
        let (warm, bytes) = (usage(), table.memory_bytes());
        (passes / 3..passes).for_each(|pass| train(&table, pass));
        let last = usage();
        assert_eq!((table.len(), table.memory_bytes(), last[1]), (1000, bytes, warm[1]));
        // The store's files come and go as it merges them.
        assert!(last[0] < warm[0] + 4096 && last[2] < warm[2] + 40, "{warm:?}, then {last:?}");
        assert!(table.disk_bytes() < 1 << 20);
    }
    assert_eq!(usage()[1..], [threads, files]);
}
