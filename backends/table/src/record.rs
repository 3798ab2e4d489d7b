//! A stored row, as 32-bit words: the key, the stamp of the day it was last pushed to, then the values
//! of a working set's row but for the last, which says whether it was pushed to.

use oarlock_backend::SparseRule;

use crate::clock::Clock;

const _: () = assert!(cfg!(target_endian = "little"), "records are saved as they lie in memory");

pub(crate) const STAMP: usize = 2;
const VALUES: usize = 3;

pub(crate) fn words(rule: &SparseRule) -> usize {
    VALUES + rule.row_len() - 1
}

#[inline]
pub(crate) fn key(record: &[u32]) -> u64 {
    u64::from(record[0]) | u64::from(record[1]) << 32
}

#[inline]
pub(crate) fn set_key(record: &mut [u32], key: u64) {
    record[..STAMP].copy_from_slice(&[key as u32, (key >> 32) as u32]);
}

#[inline]
pub(crate) fn set_fresh(record: &mut [u32], key: u64, rule: &SparseRule) {
    set_key(record, key);
    record[STAMP] = 0;
    rule.fresh_row(key, bytemuck::cast_slice_mut(&mut record[VALUES..]));
}

#[inline]
fn values(record: &[u32]) -> &[f32] {
    bytemuck::cast_slice(&record[VALUES..])
}

pub(crate) fn score(record: &[u32], clock: &Clock) -> f32 {
    let [show, click] = [0, 1].map(|index| clock.decayed(values(record)[index], record[STAMP]));
    SparseRule::score(show, click)
}

pub(crate) fn delta_score(record: &[u32]) -> f32 {
    f32::from_bits(record[record.len() - 2])
}

pub(crate) fn reset_delta_score(record: &mut [u32]) {
    record[record.len() - 2] = 0;
}

/// Writes the record's row of a working set, as of the clock's date.
#[inline]
pub(crate) fn to_row(record: &[u32], clock: &Clock, row: &mut [f32]) {
    let (stored, was_pushed) = row.split_at_mut(record.len() - VALUES);
    copy(values(record), stored);
    was_pushed[0] = 0.0;
    if record[STAMP] != clock.today() {
        for count in &mut stored[..2] {
            *count = clock.decayed(*count, record[STAMP]);
        }
    }
}

#[inline]
pub(crate) fn set_row(record: &mut [u32], row: &[f32], stamp: u32) {
    record[STAMP] = stamp;
    copy(&row[..row.len() - 1], bytemuck::cast_slice_mut(&mut record[VALUES..]));
}

/// A row of the usual widths is copied faster as two blocks that overlap than by a call of `memcpy`.
#[inline(always)]
fn copy(from: &[f32], to: &mut [f32]) {
    #[inline(always)]
    fn both_ends<const N: usize>(from: &[f32], to: &mut [f32]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..last + N].copy_from_slice(&from[last..]);
    }
    match from.len() {
        8..=16 => both_ends::<8>(from, to),
        17..=32 => both_ends::<16>(from, to),
        _ => to.copy_from_slice(from),
    }
}
