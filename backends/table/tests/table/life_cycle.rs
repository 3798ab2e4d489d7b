use std::collections::HashMap;

use oarlock_table::{PassKeys, Selection, SparseRule, SparseTable, Table};

use crate::common::*;

#[test]
fn the_worked_row() {
    let table = table();
    for (weight, squares) in [(0.025, 0.25), (0.049_019_2, 0.5)] {
        train(&table, None, &[(9, 2.0, 1.0)]);
        let row = row(&table, 9);
        assert!((row[2] - weight).abs() < 1e-7, "{row:?}");
        assert_eq!(row[RULE.pulled_len()], squares);
        assert!(!RULE.has_embedx(&row));
    }
    assert_eq!(row(&table, 9)[..2], [4.0, 2.0]);
}

#[test]
fn a_repeated_key_gets_one_update() {
    let (repeated, summed) = (table(), table());
    for table in [&repeated, &summed] {
        open(table, &[7, 8], None);
    }
    let values = [1.0, 0.5, 2.0, 1.0].map(|gradient| [1.0, 0.0, gradient, 0.0, 0.0]);
    repeated.push(&[7, 8, 7, 7], values.as_flattened(), -1.0).unwrap();
    summed.push(&[7, 8], &[3.0, 0.0, 4.0, 0.0, 0.0, 1.0, 0.0, 0.5, 0.0, 0.0], -1.0).unwrap();
    assert_eq!(repeated.pull(&[7, 8]).unwrap(), summed.pull(&[7, 8]).unwrap());
    assert!((repeated.pull(&[7]).unwrap()[2] + 0.05 * 4.0 / 3.0).abs() < 1e-7);
}

#[test]
fn only_keys_that_were_pushed_to_are_stored() {
    let table = table();
    train(&table, None, &[]);
    open(&table, &[1, 2, 3], None);
    assert_eq!(table.pull(&[]).unwrap(), []);
    assert_eq!(table.pull(&[1]).unwrap(), [0.0; 5]);
    push(&table, &[]);
    push(&table, &[(2, 1.0, 0.0), (3, 0.0, 0.0)]);
    table.end_held().unwrap();
    row(&table, 4);
    assert_eq!((table.len(), keys_of(&table, every_key())), (1, vec![2]));
}

#[test]
fn the_next_pass_sees_this_one_and_read_does_not() {
    for settings in tiers() {
        let table = settings.build().unwrap();
        open(&table, &[1, 2], None);
        table.feed_pass(&pass(&[3, 2, 1]), None).unwrap();
        push(&table, &[(1, 2.0, 1.0)]);
        assert_eq!(row(&table, 1)[0], 0.0);
        table.end_held().unwrap();
        assert_eq!(row(&table, 1)[0], 2.0);
        table.begin_held().unwrap();
        assert_eq!(table.pull(&[1, 2]).unwrap(), [2.0, 1.0, 0.025, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    }
}

#[test]
fn calls_out_of_order_fail_and_leave_the_table_usable() {
    let table = table();
    let mut rows = vec![0.0; RULE.row_len()];
    fails(table.begin_pass(&mut rows), "none has been fed");
    fails(table.begin_held(), "none has been fed");
    fails(table.end_pass(&rows), "none is open");
    table.feed_pass(&pass(&[1]), None).unwrap();
    fails(table.feed_pass(&pass(&[2]), None), "has not begun");
    fails(table.end_pass(&rows), "none is open");
    fails(table.pull(&[1]), "cannot pull");
    fails(table.begin_pass(&mut []), "has 10 values, not 0");
    fails(table.read(&pass(&[1, 2]), &mut rows), "has 20 values, not 10");
    table.begin_pass(&mut rows).unwrap();
    table.feed_pass(&pass(&[1]), None).unwrap();
    fails(table.begin_pass(&mut rows), "a pass is open");
    fails(table.push(&[1], &[1.0; 5], 1.0), "cannot push");
    fails(table.end_held(), "cannot end");
    fails(table.end_pass(&[]), "has 10 values, not 0");
    fails(table.shrink(), "a pass is open");
    fails(table.set_date(1), "a pass is open");
    fails(table.save(Vec::new()), "a pass is open");
    fails(table.export(Selection::base(), Vec::new()), "a pass is open");
    fails(table.reset_delta_scores(Selection::base()), "a pass is open");
    RULE.push(&mut rows, &[1.0; 5], 1.0);
    table.end_pass(&rows).unwrap();
    table.begin_held().unwrap();
    fails(table.end_pass(&rows), "end_held");
    assert_eq!(table.pull(&[1]).unwrap()[0], 1.0);
}

#[test]
fn a_refused_push_changes_nothing() {
    let table = table();
    open(&table, &[1, 2], None);
    let with_last = |value| [1.0, 1.0, 1.0, 1.0, f32::MAX, 1.0, 1.0, 1.0, 1.0, value];
    fails(table.pull(&[1, 3]), "key 3 was not fed");
    fails(table.push(&[1, 3], &[1.0; 10], 1.0), "key 3 was not fed");
    fails(table.push(&[1, 2], &[1.0; 9], 1.0), "has 10 values, not 9");
    fails(table.push(&[1, 2], &[1.0; 10], f32::NAN), "must be finite");
    fails(table.push(&[1, 2], &with_last(f32::NAN), 1.0), "key 2 is not finite");
    fails(table.push(&[1, 2], &with_last(f32::INFINITY), 1.0), "key 2 is not finite");
    fails(table.push(&[1, 1], &with_last(f32::MAX), 1.0), "key 1 is not finite");
    push(&table, &[(2, 1.0, 0.0)]);
    table.end_held().unwrap();
    assert_eq!((table.len(), row(&table, 2)[0]), (1, 1.0));
}

#[test]
fn dropped_passes_leave_no_trace() {
    let table = table();
    train(&table, Some(10), &clicked([1]));
    let before = saved(&table);
    open(&table, &[1, 2], Some(20));
    push(&table, &clicked([1, 2]));
    table.feed_pass(&pass(&[2, 3]), Some(30)).unwrap();
    assert!(table.drop_fed_pass() && table.drop_open_pass());
    assert!(!table.drop_fed_pass() && !table.drop_open_pass());
    fails(table.pull(&[1]), "cannot pull");
    assert_eq!(saved(&table), before);
    train(&table, Some(10), &clicked([3]));
}

#[test]
fn bad_settings_are_refused() {
    fails(Table::builder(RULE).decay(1.5).build(), "decay");
    fails(Table::builder(RULE).decay(f32::NAN).build(), "decay");
    fails(Table::builder(RULE).shrink_score(f32::NAN).build(), "shrink score");
    fails(Table::builder(RULE).max_keys(0).build(), "size limit");
    fails(Table::builder(SparseRule::new(usize::MAX)).build(), "embedx");
    fails(table().export(Selection::base().min_score(f32::NAN), Vec::new()), "thresholds");
    train(
        &Table::builder(RULE).memory_budget(u64::MAX).max_keys(u64::MAX).build().unwrap(),
        None,
        &clicked([1]),
    );
}

#[test]
fn pass_keys_number_keys_by_first_use() {
    let patterns = [1, 1 << 20, 1 << 48, u64::MAX]
        .map(|stride| (0..9000u64).map(move |n| (n * n % 7001).wrapping_mul(stride)));
    let all: Vec<_> = EDGE_KEYS.into_iter().chain(patterns.into_iter().flatten()).collect();
    let (mut keys, mut plain) = (PassKeys::new(), HashMap::new());
    fails(keys.positions(&[0]), "key 0 was not fed");
    for batch in all.chunks(5000) {
        let number = |&key| {
            let next = plain.len() as i32;
            *plain.entry(key).or_insert(next)
        };
        assert_eq!(keys.add(batch).unwrap(), batch.iter().map(number).collect::<Vec<_>>());
    }
    assert!(keys.positions(keys.keys()).unwrap().into_iter().eq(0..plain.len() as i32));
    let clone = keys.clone();
    for _ in 0..2 {
        keys.clear();
        assert_eq!(keys.add(&[u64::MAX, 0, 0]).unwrap(), [0, 1, 1]);
    }
    assert_eq!(clone.positions(&EDGE_KEYS).unwrap(), [0, 1, 2, 3, 4, 5, 6]);
}
