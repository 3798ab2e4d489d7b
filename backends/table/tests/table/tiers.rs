use std::fs;

use oarlock_table::{SparseTable, Table};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::common::*;

#[test]
fn neither_the_tier_nor_the_cuts_change_a_bit() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut count = |_| (3000f64.powf(random.random()) as u64, 3.0, random.random_range(0..3) as f32);
    let batches: Vec<Vec<_>> = (0..36).map(|_| (0..100).map(&mut count).collect()).collect();
    let run = |batches_per_pass, budget: Option<u64>| {
        let table = Table::builder(RULE).memory_budget(budget).build().unwrap();
        for (day, batches) in [7, 8, 11].into_iter().zip(batches.chunks(12)) {
            for batches in batches.chunks(batches_per_pass) {
                open(&table, &batches.iter().flatten().map(|&(key, ..)| key).collect::<Vec<_>>(), Some(day));
                batches.iter().for_each(|batch| push(&table, batch));
                table.end_held().unwrap();
            }
        }
        assert_eq!(table.disk_bytes() > 0, budget.is_some());
        saved(&table)
    };
    let whole_days = run(12, None);
    for (batches_per_pass, budget) in [(1, None), (5, None), (12, Some(0)), (1, Some(30_000))] {
        assert!(run(batches_per_pass, budget) == whole_days, "{batches_per_pass}, {budget:?}");
    }
}

#[test]
fn memory_keeps_to_the_budget_and_the_folder_goes() {
    let scratch = tempfile::tempdir().unwrap();
    let settings = Table::builder(RULE).memory_budget(500_000).scratch_folder(scratch.path());
    let table = settings.clone().build().unwrap();
    for pass in 0..20 {
        train(&table, None, &clicked(pass * 1000..(pass + 1) * 1000));
    }
    let loaded = settings.build().unwrap().load(&saved(&table)[..]).unwrap();
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 2);
    for table in [table, loaded] {
        assert!((250_000..=500_000).contains(&table.memory_bytes()), "{}", table.memory_bytes());
        assert_eq!((table.len(), row(&table, 0)[0]), (20_000, 2.0));
    }
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[test]
fn a_failing_disk_is_reported_and_loses_no_row_in_memory() {
    let scratch = tempfile::tempdir().unwrap();
    let file = scratch.path().join("file");
    fs::write(&file, "").unwrap();
    fails(Table::builder(RULE).memory_budget(0).scratch_folder(&file).build(), "scratch folder");

    let (here, away) = (scratch.path().join("here"), scratch.path().join("away"));
    let table = Table::builder(RULE).memory_budget(0).scratch_folder(&here).build().unwrap();
    train(&table, None, &clicked([1]));
    train(&table, None, &clicked([2]));
    let before = saved(&table);
    fs::rename(&here, &away).unwrap();
    fails(table.feed_pass(&pass(&[3]), None), "disk store");
    fails(table.begin_held(), "none has been fed");
    assert_eq!((table.len(), row(&table, 2)[0]), (2, 2.0));
    fs::rename(&away, &here).unwrap();
    assert_eq!(saved(&table), before);
}
