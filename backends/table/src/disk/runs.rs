//! The runs of a table, and the merges that keep them few.
//!
//! A run is merged with the newer ones once they are as large together. So the number of runs, and how
//! often a row is copied, grow as the logarithm of the table, and at most about half are outdated.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::merge::Merge;
use super::run::{Run, RunWriter};

/// The rows that a merge moves on for each row that enters memory, and so will push one out. A large merge
/// thus holds up no pass until it times out, and yet ends before the table has grown much.
const PACE: u64 = 16;

#[derive(Default)]
pub(super) struct Runs {
    oldest_first: Vec<Arc<Run>>,
    /// Under way, oldest first. No two share a run, and their runs serve lookups until they are done.
    mergers: Vec<Merger>,
}

struct Merger {
    inputs: Range<usize>,
    merge: Merge,
    output: RunWriter,
}

impl Runs {
    /// Oldest first.
    pub fn all(&self) -> &[Arc<Run>] {
        &self.oldest_first
    }

    pub fn bytes(&self) -> u64 {
        let unfinished = self.mergers.iter().map(|merger| merger.output.bytes());
        self.oldest_first.iter().map(|run| run.bytes()).chain(unfinished).sum()
    }

    pub fn add(&mut self, run: Option<Run>) {
        self.oldest_first.extend(run.map(Arc::new));
    }

    /// Does as much merging as `new_rows` pay for. After an error, only that work is lost.
    pub fn merge_some(&mut self, folder: &Path, new_rows: usize) -> io::Result<()> {
        let free = self.mergers.last().map_or(0, |merger| merger.inputs.end);
        let mut newer: u64 = self.oldest_first[free..].iter().map(|run| run.rows).sum();
        let outgrown = (free..self.oldest_first.len()).find(|&index| {
            newer -= self.oldest_first[index].rows;
            self.oldest_first[index].rows <= newer
        });
        self.mergers.extend(outgrown.map(|oldest| self.merger(oldest, folder)));
        let mut gone = 0;
        for mut merger in std::mem::take(&mut self.mergers) {
            merger.inputs = merger.inputs.start - gone..merger.inputs.end - gone;
            if merger.advance(PACE * new_rows as u64, |_| true)? {
                gone += merger.inputs.len() - 1;
                self.finish(merger)?;
            } else {
                self.mergers.push(merger);
            }
        }
        Ok(())
    }

    /// Merges all runs at once into one, of the records that `edit` changes and lets stay.
    pub fn rewrite(&mut self, folder: &Path, edit: impl FnMut(&mut [u32]) -> bool) -> io::Result<()> {
        if self.oldest_first.is_empty() {
            return Ok(());
        }
        self.mergers.clear();
        let mut merger = self.merger(0, folder);
        merger.advance(u64::MAX, edit)?;
        self.finish(merger)
    }

    fn merger(&self, oldest: usize, folder: &Path) -> Merger {
        let runs = &self.oldest_first[oldest..];
        let (merge, output) = (Merge::new(runs), RunWriter::new(folder, runs[0].layout));
        Merger { inputs: oldest..self.oldest_first.len(), merge, output }
    }

    fn finish(&mut self, merger: Merger) -> io::Result<()> {
        self.oldest_first.splice(merger.inputs, merger.output.finish()?.map(Arc::new));
        Ok(())
    }
}

impl Merger {
    /// Takes up to `rows` records, and says whether none are left.
    fn advance(&mut self, rows: u64, mut stays: impl FnMut(&mut [u32]) -> bool) -> io::Result<bool> {
        for _ in 0..rows {
            let Some(record) = self.merge.next()? else { return Ok(true) };
            if stays(record) {
                self.output.add(record)?;
            }
        }
        Ok(false)
    }
}
