//! Giving each distinct position a row of sums, without sorting or hashing.

use oarlock_cpu::vectorized;

const BITS: usize = u64::BITS as usize;

/// Numbers distinct positions in rising order: a position's number is the count of marked bits below
/// its own. A bit for each row of a working set stays in the cache, where a table of numbers would not.
#[derive(Default)]
pub(crate) struct Merger {
    marks: Vec<u64>,
    /// The marks in all earlier words.
    before: Vec<u32>,
    pub distinct: Vec<u32>,
    /// The number of each position that `assign` was given.
    pub numbers: Vec<u32>,
}

impl Merger {
    /// Every position must be below `rows`.
    pub fn assign<T: Copy + Into<i64>>(&mut self, positions: &[T], rows: usize) {
        self.marks.clear();
        self.marks.resize(rows.div_ceil(BITS), 0);
        self.before.resize(self.marks.len(), 0);
        self.numbers.resize(positions.len(), 0);
        let (marks, before, numbers) = (&mut self.marks[..], &mut self.before[..], &mut self.numbers[..]);
        let distinct = &mut self.distinct;
        vectorized(
            #[inline(always)]
            move || {
                for &position in positions {
                    let position = position.into() as usize;
                    marks[position / BITS] |= 1 << (position % BITS);
                }
                let mut count = 0;
                for (before, word) in before.iter_mut().zip(&*marks) {
                    *before = count;
                    count += word.count_ones();
                }
                distinct.resize(count as usize, 0);
                let distinct = &mut distinct[..];
                for (&position, number) in positions.iter().zip(numbers) {
                    let at = position.into() as usize;
                    *number = before[at / BITS] + (marks[at / BITS] & ((1 << (at % BITS)) - 1)).count_ones();
                    distinct[*number as usize] = at as u32;
                }
            },
        );
    }
}
