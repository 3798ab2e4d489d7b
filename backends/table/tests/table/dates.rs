use oarlock_table::{SparseTable, Table};

use crate::common::*;

#[test]
fn counts_decay_by_the_day_however_the_days_pass() {
    let (daily, at_once) = (table(), table());
    for table in [&daily, &at_once] {
        train(table, Some(100), &[(1, 100.0, 50.0)]);
    }
    for date in 101..=103 {
        open(&daily, &[1], Some(date));
        daily.end_held().unwrap();
    }
    at_once.set_date(103).unwrap();
    assert_eq!(saved(&daily), saved(&at_once));
    let row = row(&daily, 1);
    assert!((row[0] - 94.1192).abs() < 1e-4 && (row[1] - 47.0596).abs() < 1e-4, "{row:?}");
}

#[test]
fn the_first_date_decays_nothing() {
    let table = Table::builder(RULE).decay(0.5).build().unwrap();
    train(&table, None, &[(1, 8.0, 4.0)]);
    assert_eq!(table.date(), None);
    let undated = saved(&table);
    train(&table, Some(20_000), &[]);
    assert_eq!((row(&table, 1)[0], table.shrink().unwrap()), (8.0, 0));
    train(&table, Some(20_002), &[(1, 1.0, 1.0)]);
    train(&table, None, &[]);
    assert_eq!((&row(&table, 1)[..2], table.date()), (&[3.0, 2.0][..], Some(20_002)));

    let later = crate::common::table();
    later.set_date(u32::MAX).unwrap();
    assert_eq!(row(&later.load(&undated[..]).unwrap(), 1)[0], 8.0);
}

#[test]
fn the_date_never_goes_back() {
    let table = table();
    open(&table, &[1], Some(10));
    fails(table.feed_pass(&pass(&[1]), Some(9)), "from day 10 to day 9");
    table.feed_pass(&pass(&[1]), Some(12)).unwrap();
    table.end_held().unwrap();
    fails(table.set_date(9), "cannot go back");
    fails(table.set_date(13), "cannot go back");
    table.set_date(12).unwrap();
    table.begin_held().unwrap();
}

#[test]
fn shrink_evicts_the_low_and_the_unseen() {
    for settings in tiers() {
        let table = settings.build().unwrap();
        train(&table, Some(0), &[(1, 100.0, 100.0)]);
        train(&table, Some(1), &[(2, 100.0, 100.0), (3, 1.0, 1.0)]);
        train(&table, Some(31), &[(4, 7.0, 0.0), (5, 8.0, 0.0), (6, 1.0, 1.0)]);
        table.feed_pass(&pass(&[1, 5]), None).unwrap();
        let kept = row(&table, 2);
        assert_eq!((table.shrink().unwrap(), table.shrink().unwrap(), table.len()), (3, 0, 3));
        assert_eq!((keys_of(&table, every_key()), row(&table, 2)), (vec![2, 5, 6], kept));
        table.begin_held().unwrap();
        assert_eq!(table.pull(&[1]).unwrap(), [0.0; 5]);
    }
}
