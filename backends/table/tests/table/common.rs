use std::fmt::Debug;

use anyhow::Result;
use oarlock_table::{PassKeys, SaveHeader, Selection, SparseRule, SparseTable, Table, TableBuilder};

pub const RULE: SparseRule = SparseRule::new(2);
pub const HEADER_BYTES: usize = 80;
/// Keys that collide once they are cut to 32 bits, rounded to a double, or signed.
pub const EDGE_KEYS: [u64; 7] = [0, 5, (1 << 32) + 5, 1 << 53, (1 << 53) + 1, 1 << 63, u64::MAX];

pub fn table() -> Table {
    Table::builder(RULE).build().unwrap()
}

/// Settings that keep every row in memory, and ones that move all they can to disk.
pub fn tiers() -> [TableBuilder; 2] {
    [Table::builder(RULE), Table::builder(RULE).memory_budget(0)]
}

pub fn pass(keys: &[u64]) -> PassKeys {
    let mut pass = PassKeys::new();
    pass.add(keys).unwrap();
    pass
}

pub fn open(table: &Table, keys: &[u64], date: Option<u32>) {
    table.feed_pass(&pass(keys), date).unwrap();
    table.begin_held().unwrap();
}

/// Pushes a show, a click and gradients of 1 to each key.
pub fn push(table: &Table, counts: &[(u64, f32, f32)]) {
    let keys: Vec<_> = counts.iter().map(|&(key, ..)| key).collect();
    let values: Vec<_> = counts.iter().flat_map(|&(_, show, click)| [show, click, 1.0, 1.0, 1.0]).collect();
    table.push(&keys, &values, 1.0).unwrap();
}

/// A whole pass of one [`push`].
pub fn train(table: &Table, date: Option<u32>, counts: &[(u64, f32, f32)]) {
    open(table, &counts.iter().map(|&(key, ..)| key).collect::<Vec<_>>(), date);
    push(table, counts);
    table.end_held().unwrap();
}

pub fn clicked(keys: impl IntoIterator<Item = u64>) -> Vec<(u64, f32, f32)> {
    keys.into_iter().map(|key| (key, 2.0, 2.0)).collect()
}

pub fn row(table: &Table, key: u64) -> Vec<f32> {
    let mut row = vec![f32::NAN; table.rule().row_len()];
    table.read(&pass(&[key]), &mut row).unwrap();
    row
}

pub fn saved(table: &Table) -> Vec<u8> {
    let mut bytes = Vec::new();
    table.save(&mut bytes).unwrap();
    bytes
}

pub fn exported(table: &Table, selection: Selection) -> Vec<(u64, Vec<f32>)> {
    let mut bytes = Vec::new();
    let count = table.export(selection, &mut bytes).unwrap();
    assert_eq!(SaveHeader::read(&bytes[..]).unwrap().keys, count);
    let records = bytes[HEADER_BYTES..bytes.len() - 8].chunks(8 + 4 * table.rule().pulled_len());
    assert_eq!(records.len() as u64, count);
    let decode = |record: &[u8]| {
        let (key, values) = record.split_first_chunk().unwrap();
        (u64::from_le_bytes(*key), values.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
    };
    records.map(decode).collect()
}

pub fn every_key() -> Selection {
    Selection::base().min_score(0.0).max_unseen_days(u32::MAX)
}

pub fn keys_of(table: &Table, selection: Selection) -> Vec<u64> {
    exported(table, selection).into_iter().map(|(key, _)| key).collect()
}

#[track_caller]
pub fn fails<T: Debug>(outcome: Result<T>, words: &str) {
    let message = format!("{:#}", outcome.unwrap_err());
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
