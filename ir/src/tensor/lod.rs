//! How a tensor's rows are grouped into sequences, and those into longer ones.

use std::ops::Range;

use anyhow::{Result, ensure};

/// Nested sequence offsets ("level of detail"), outermost level first.
///
/// Each level starts at 0 and indexes the sequences of the next; the last indexes a tensor's rows.
/// `[[0, 2, 3], [0, 1, 4, 6]]` is two documents, of two sentences and of one, over six words.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Lod(Vec<Vec<usize>>);

impl Lod {
    /// Checks the offsets of every level.
    pub fn new(levels: Vec<Vec<usize>>) -> Result<Self> {
        for (depth, level) in levels.iter().enumerate() {
            ensure!(level.first() == Some(&0), "level {depth} of the LoD must start at 0");
            ensure!(level.is_sorted(), "the offsets in level {depth} of the LoD must not decrease");
        }
        for (depth, pair) in levels.windows(2).enumerate() {
            let (end, below) = (pair[0][pair[0].len() - 1], pair[1].len() - 1);
            ensure!(
                end == below,
                "level {depth} of the LoD ends at {end}, but the next has {below} sequences"
            );
        }
        Ok(Self(levels))
    }

    /// One level of sequences with these lengths.
    pub fn from_lengths(lengths: impl IntoIterator<Item = usize>) -> Self {
        let ends = lengths.into_iter().scan(0, |end: &mut usize, length| {
            *end = end.saturating_add(length);
            Some(*end)
        });
        Self(vec![[0].into_iter().chain(ends).collect()])
    }

    /// The offsets of each level.
    pub fn levels(&self) -> &[Vec<usize>] {
        &self.0
    }

    /// The number of outermost sequences.
    pub fn sequences(&self) -> usize {
        self.0.first().map_or(0, |level| level.len() - 1)
    }

    /// The number of rows that the sequences cover.
    pub fn rows(&self) -> usize {
        self.0.last().map_or(0, |level| level[level.len() - 1])
    }

    /// The rows of each innermost sequence.
    pub fn innermost(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        self.0.last().map_or(&[][..], |level| level).windows(2).map(|pair| pair[0]..pair[1])
    }

    /// The rows under a run of outermost sequences.
    pub fn rows_of(&self, sequences: Range<usize>) -> Range<usize> {
        self.0.iter().fold(sequences, |run, level| level[run.start]..level[run.end])
    }

    /// Leaves `levels` levels with no sequences, keeping the allocations.
    pub fn reset(&mut self, levels: usize) {
        self.0.resize_with(levels, Vec::new);
        for level in &mut self.0 {
            level.clear();
            level.push(0);
        }
    }

    /// Appends a run of `source`'s outermost sequences, as deep as this LoD goes.
    pub fn append(&mut self, source: &Self, mut run: Range<usize>) {
        for (level, from) in self.0.iter_mut().zip(&source.0) {
            let (end, start) = (level[level.len() - 1], from[run.start]);
            level.extend(from[run.start + 1..=run.end].iter().map(|offset| offset - start + end));
            run = start..from[run.end];
        }
    }
}

impl Clone for Lod {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }

    fn clone_from(&mut self, source: &Self) {
        self.0.clone_from(&source.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_that_describe_no_nesting_are_refused() {
        for (levels, cause) in [
            (vec![vec![]], "must start at 0"),
            (vec![vec![1, 2]], "must start at 0"),
            (vec![vec![0, 3, 2]], "must not decrease"),
            (vec![vec![0, 2], vec![0, 5]], "ends at 2, but the next has 1 sequences"),
        ] {
            assert!(Lod::new(levels).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }

    #[test]
    fn appended_runs_are_rebased_on_every_level() {
        let (source, mut joined) = (Lod::new(vec![vec![0, 2, 3], vec![0, 1, 4, 6]]).unwrap(), Lod::default());
        assert_eq!(source.rows_of(1..2), 4..6);
        joined.reset(2);
        joined.append(&source, 1..2);
        joined.append(&source, 0..1);
        assert_eq!(joined.levels(), [vec![0, 1, 3], vec![0, 2, 3, 6]]);
    }
}
