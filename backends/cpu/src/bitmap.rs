//! Numbering distinct ids in rising order, without sorting or hashing.

const BITS: usize = u64::BITS as usize;
/// A bitmap of the ids beats sorting them until it has about this many words for each.
pub(crate) const MOST_WORDS_PER_ID: usize = 8;

/// An id's number is the count of marked bits below its own. A bit for each id stays in the cache,
/// where a table of numbers would not. Call its methods inside `vectorized`, for the bit count.
#[derive(Default)]
pub(crate) struct Bitmap {
    marks: Vec<u64>,
    /// The marks in all earlier words.
    before: Vec<usize>,
}

impl Bitmap {
    /// Marks just these ids, which must fit in `words` words, and returns how many differ.
    #[inline(always)]
    pub fn mark<T: Copy + Into<i64>>(&mut self, ids: &[T], words: usize) -> usize {
        self.marks.clear();
        self.marks.resize(words, 0);
        self.before.resize(words, 0);
        let marks = &mut self.marks[..];
        for &id in ids {
            let id = id.into() as usize;
            marks[id / BITS] |= 1 << (id % BITS);
        }
        let mut count = 0;
        for (before, word) in self.before.iter_mut().zip(marks) {
            *before = count;
            count += word.count_ones() as usize;
        }
        count
    }

    /// The number of a marked id.
    #[inline(always)]
    pub fn number(&self, id: usize) -> usize {
        self.before[id / BITS] + (self.marks[id / BITS] & ((1 << (id % BITS)) - 1)).count_ones() as usize
    }
}
