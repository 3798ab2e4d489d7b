//! Leaving each id of selected rows once, in rising order, with the sum of its rows taken in their
//! given order.

use anyhow::Result;
use oarlock_backend::{Growable, Kernel};

use crate::bitmap::{Bitmap, MOST_WORDS_PER_ID};
use crate::simd::vectorized;
use crate::strided;

pub(crate) fn kernel() -> Kernel {
    let mut merger = Merger::default();
    Kernel::new(move |args| merger.merge(args.growable_input(0), args.growable_output(0)))
}

#[derive(Default)]
struct Merger {
    bitmap: Bitmap,
    sorted: Vec<(i64, usize)>,
    /// The merged row that each given row goes to.
    slots: Vec<usize>,
}

impl Merger {
    fn merge(&mut self, source: &Growable, merged: &mut Growable) -> Result<()> {
        let (ids, rows, width) = (source.ids(), source.values::<f32>(), source.var_type().width());
        if ids.is_sorted_by(|a, b| a < b) {
            return merged.resize(0).and_then(|()| merged.extend_from(source));
        }
        self.slots.resize(ids.len(), 0);
        let count = vectorized(
            #[inline(always)]
            || match ids.iter().fold(0, |most, &id| most.max(id as usize)) / 64 + 1 {
                words if words / MOST_WORDS_PER_ID <= ids.len() => self.rank_by_bitmap(ids, words),
                _ => self.rank_by_sorting(ids),
            },
        );
        merged.resize(count)?;
        let (merged_ids, sums) = merged.parts_mut::<f32>();
        self.slots.iter().zip(ids).for_each(|(&slot, &id)| merged_ids[slot] = id);
        sums.fill(0.0);
        strided::with_short_len(
            width,
            #[inline(always)]
            |width| {
                for (&slot, row) in self.slots.iter().zip(strided::rows(rows, width)) {
                    strided::combine_run(&mut sums[slot * width..][..width], row, |sum, x| sum + x);
                }
            },
        );
        Ok(())
    }

    /// Fills the slots, and returns the number of different ids.
    #[inline(always)]
    fn rank_by_bitmap(&mut self, ids: &[i64], words: usize) -> usize {
        let count = self.bitmap.mark(ids, words);
        for (slot, &id) in self.slots.iter_mut().zip(ids) {
            *slot = self.bitmap.number(id as usize);
        }
        count
    }

    fn rank_by_sorting(&mut self, ids: &[i64]) -> usize {
        self.sorted.clear();
        self.sorted.extend(ids.iter().copied().zip(0..));
        self.sorted.sort_unstable_by_key(|pair| pair.0);
        let mut count = 0;
        for group in self.sorted.chunk_by(|a, b| a.0 == b.0) {
            group.iter().for_each(|&(_, row)| self.slots[row] = count);
            count += 1;
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bitmap_and_the_sort_give_the_same_slots() {
        let ids = [64, 3, 200, 63, 3, 0, 200, 127];
        let mut merger = Merger { slots: vec![0; ids.len()], ..Merger::default() };
        assert_eq!((merger.rank_by_sorting(&ids), &merger.slots[..]), (6, &[3, 1, 5, 2, 1, 0, 5, 4][..]));
        merger.slots.fill(9);
        assert_eq!((merger.rank_by_bitmap(&ids, 4), &merger.slots[..]), (6, &[3, 1, 5, 2, 1, 0, 5, 4][..]));
    }
}
