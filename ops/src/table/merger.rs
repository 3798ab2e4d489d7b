//! Giving each distinct position a row of sums.

use oarlock_cpu::vectorized;

use crate::bitmap::Bitmap;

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
        numbers.resize(positions.len(), 0);
        vectorized(
            #[inline(always)]
            move || {
                distinct.resize(bitmap.mark(positions, rows.div_ceil(u64::BITS as usize)), 0);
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
