//! The positions of a batch's keys in the working set: checking them, and numbering the distinct ones.

use anyhow::{Result, ensure};
use oarlock_backend::Growable;

use crate::bitmap::{Bitmap, MOST_WORDS_PER_ID};
use crate::simd::vectorized;

/// How many rows ahead of its work a loop prefetches.
pub(super) const LOOKAHEAD: usize = 24;

pub(crate) fn check_positions(positions: &[i32], working_set: &Growable) -> Result<()> {
    let (rows, largest) = (working_set.rows(), positions.iter().fold(0, |most, &at| most.max(at as u32)));
    ensure!(
        positions.is_empty() || (largest as usize) < rows,
        "position {} is of a key that was not fed: the pass has {rows} keys",
        largest as i32
    );
    Ok(())
}

/// Numbers distinct positions in rising order.
#[derive(Default)]
pub(crate) struct Merger {
    bitmap: Bitmap,
    pub distinct: Vec<u32>,
    /// The number of each position that `assign` was given.
    pub numbers: Vec<u32>,
}

impl Merger {
    /// Every position must be below `rows`.
    pub fn assign<T: Copy + Into<i64>>(&mut self, positions: &[T], rows: usize) {
        let Self { bitmap, distinct, numbers } = self;
        let words = rows.div_ceil(u64::BITS as usize);
        if words / MOST_WORDS_PER_ID > positions.len() {
            let narrowed = || positions.iter().map(|&position| position.into() as u32);
            distinct.clear();
            distinct.extend(narrowed());
            distinct.sort_unstable();
            distinct.dedup();
            numbers.clear();
            return numbers
                .extend(narrowed().map(|own| distinct.partition_point(|&other| other < own) as u32));
        }
        numbers.resize(positions.len(), 0);
        vectorized(
            #[inline(always)]
            move || {
                distinct.resize(bitmap.mark(positions, words), 0);
                let distinct = &mut distinct[..];
                for (&position, number) in positions.iter().zip(numbers) {
                    let position = position.into() as usize;
                    *number = bitmap.number(position) as u32;
                    distinct[*number as usize] = position as u32;
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_get_the_same_numbers_in_a_small_working_set_and_in_a_huge_one() {
        let mut merger = Merger::default();
        for rows in [201, 1 << 31, 201] {
            merger.assign(&[64, 3, 200, 63, 3, 0, 200], rows);
            assert_eq!(merger.distinct, [0, 3, 63, 64, 200]);
            assert_eq!(merger.numbers, [3, 1, 4, 2, 1, 0, 4]);
        }
    }
}
