//! Giving each distinct position a row of sums, without sorting.

/// Numbers distinct positions in the order of their first use.
#[derive(Default)]
pub(crate) struct Merger {
    /// By position. An entry counts only if `distinct` agrees, so nothing is ever cleared.
    number_of: Vec<u32>,
    pub distinct: Vec<u32>,
    /// The number of each position that `assign` was given.
    pub numbers: Vec<u32>,
}

impl Merger {
    /// Every position must be below `rows`.
    pub fn assign(&mut self, positions: impl ExactSizeIterator<Item = u32>, rows: usize) {
        if self.number_of.len() < rows {
            self.number_of.resize(rows, 0);
        }
        self.distinct.resize(positions.len(), 0);
        self.numbers.resize(positions.len(), 0);
        let mut count = 0;
        // Half of a batch's keys are repeats, so a branch on that would often be mispredicted.
        for (position, out) in positions.zip(&mut self.numbers) {
            self.distinct[count as usize] = position;
            let known = &mut self.number_of[position as usize];
            let candidate = (*known).min(count);
            let is_right = self.distinct[candidate as usize] == position;
            *known = std::hint::select_unpredictable(is_right, candidate, count);
            *out = *known;
            count += u32::from(*known == count);
        }
        self.distinct.truncate(count as usize);
    }
}
