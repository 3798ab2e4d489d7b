use std::collections::HashMap;

use oarlock_backend::host::hash;
use oarlock_table::{SparseRule, SparseTable, Table, shard_of};

use crate::common::*;

#[test]
fn keys_use_all_64_bits() {
    for settings in tiers() {
        let table = settings.clone().build().unwrap();
        for (shows, key) in (10..).zip(EDGE_KEYS) {
            train(&table, None, &[(key, if key == (1 << 32) + 5 { 1.0 } else { shows as f32 }, 0.0)]);
        }
        let table = settings.build().unwrap().load(&saved(&table)[..]).unwrap();
        let shows = || EDGE_KEYS.map(|key| row(&table, key)[0]);
        assert_eq!(shows(), [10.0, 11.0, 1.0, 13.0, 14.0, 15.0, 16.0]);
        assert_eq!(table.shrink().unwrap(), 1);
        assert_eq!(shows(), [10.0, 11.0, 0.0, 13.0, 14.0, 15.0, 16.0]);
    }
}

#[test]
fn the_limit_evicts_by_score_then_age_then_key() {
    for settings in tiers() {
        let table = settings.decay(1.0).max_keys(5).build().unwrap();
        train(&table, Some(1), &[(1, 9.0, 9.0), (9, 2.0, 2.0)]);
        train(&table, Some(2), &[(3, 2.0, 2.0), (4, 2.0, 2.0), (8, 1.0, 1.0)]);
        for (new, left) in [(20, [1, 3, 4, 9, 20]), (21, [1, 3, 4, 20, 21]), (22, [1, 4, 20, 21, 22])] {
            train(&table, None, &[(new, 5.0, 5.0)]);
            assert_eq!(keys_of(&table, every_key()), left);
        }
        assert_eq!(table.evicted(), 3);
        fails(
            table.feed_pass(&pass(&EDGE_KEYS), None),
            "a pass of 7 keys does not fit in a table limited to 5",
        );
    }
}

#[test]
fn new_keys_never_pass_the_limit_or_grow_memory() {
    let table = Table::builder(RULE).max_keys(1000).build().unwrap();
    let mut level = 0;
    for pass in 1..=300 {
        train(&table, None, &clicked((pass - 1) * 70..pass * 70));
        assert!(table.len() <= 1000);
        assert_eq!(table.len() + table.evicted(), pass * 70);
        if pass == 50 {
            level = table.memory_bytes();
        }
    }
    assert_eq!(table.memory_bytes(), level);
    assert!(exported(&table, every_key()).iter().all(|(_, pulled)| pulled[0] == 2.0));
}

#[test]
fn loading_keeps_the_best_keys_that_fit() {
    let large = table();
    train(&large, None, &[(1, 3.0, 3.0), (2, 1.0, 1.0), (3, 2.0, 2.0)]);
    let small = Table::builder(RULE).max_keys(2).build().unwrap().load(&saved(&large)[..]).unwrap();
    assert_eq!((keys_of(&small, every_key()), small.evicted()), (vec![1, 3], 1));
}

#[test]
fn shards_are_even_for_any_stride() {
    for shards in [2, 3, 5, 8] {
        for stride in [1, 2, 120, 1 << 32, 1 << 48] {
            let mut counts = vec![0u64; shards];
            (0..4000 * shards as u64).for_each(|index| counts[shard_of(index * stride, shards)] += 1);
            assert!(counts.iter().all(|count| count.abs_diff(4000) < 300), "{stride}: {counts:?}");
        }
    }
}

#[test]
fn keys_with_one_hash_keep_their_own_rows() {
    let mut seen = HashMap::new();
    let clash = |key| Some((seen.insert(hash(key) >> 32, key)?, key));
    let (first, second) = (0..).find_map(clash).unwrap();
    for settings in tiers() {
        let table = settings.build().unwrap();
        train(&table, None, &[(first, 1.0, 0.0)]);
        assert_eq!(row(&table, second)[0], 0.0);
        train(&table, None, &[(second, 9.0, 0.0), (first, 1.0, 0.0)]);
        assert_eq!([first, second].map(|key| row(&table, key)[0]), [2.0, 9.0]);
        table.shrink().unwrap();
        assert_eq!([first, second].map(|key| row(&table, key)[0]), [0.0, 9.0]);
    }
}

#[test]
fn the_widest_rows_go_to_disk_and_back() {
    let rule = SparseRule::new(1 << 16);
    let [in_memory, on_disk] = [None, Some(0)].map(|budget| {
        let table = Table::builder(rule).memory_budget(budget).build().unwrap();
        for keys in [[1, 2], [3, 4], [1, 4]] {
            open(&table, &keys, None);
            table.push(&keys, &vec![20.0; 2 * rule.pulled_len()], 1.0).unwrap();
            table.end_held().unwrap();
        }
        saved(&Table::builder(rule).build().unwrap().load(&saved(&table)[..]).unwrap())
    });
    assert!(in_memory == on_disk);
}
