//! The passes that a rank may have to train on again.
//!
//! Their reading goes on through all generations, since starting it anew can take as long as reading all the data.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use oarlock_engine::{PassKeys, SparseRule, SparseTable};

use crate::training::passes::{Pass, Passes};

pub struct Shelf {
    /// `None` if there was nothing to train.
    passes: Option<Passes>,
    update_rows: usize,
    /// The number of updates before the first of `held`, or before the next pass if none is held.
    start: usize,
    held: VecDeque<Rc<Pass>>,
    /// Tells those who want to join where to start reading: at a pass that no rank will go back beyond.
    shown: Arc<AtomicU64>,
}

impl Shelf {
    /// `passes` start after `start` updates.
    pub fn new(passes: Option<Passes>, start: usize, update_rows: usize, shown: Arc<AtomicU64>) -> Self {
        shown.store(start as u64, Ordering::Relaxed);
        Self { passes, update_rows, start, held: VecDeque::new(), shown }
    }

    /// The pass at this place on the shelf, and its number of updates.
    fn get(&mut self, index: usize) -> Result<(Rc<Pass>, usize)> {
        if index == self.held.len() {
            let passes = self.passes.as_ref().context("no rows are left to train on")?;
            self.held.push_back(Rc::new(passes.next()?));
            passes.has_begun();
        }
        Ok((Rc::clone(&self.held[index]), self.held[index].rows.len().div_ceil(self.update_rows)))
    }

    /// The pass with the update that comes after `steps` others, and where in its rows that starts.
    pub fn after(&mut self, steps: usize) -> Result<(Rc<Pass>, usize)> {
        ensure!(steps >= self.start, "this rank has read past step {steps}, which the job goes on from");
        let (mut start, mut index) = (self.start, 0);
        loop {
            let (pass, length) = self.get(index)?;
            if steps < start + length {
                let first = pass.rows.start + (steps - start) * self.update_rows;
                return Ok((pass, first));
            }
            (start, index) = (start + length, index + 1);
        }
    }

    /// Lets go of the passes, read or not, that end within the first `steps` updates.
    pub fn forget(&mut self, steps: usize) -> Result<()> {
        // Another rank's copy of the state may still be as old as this one's was the last time.
        self.shown.store(self.start as u64, Ordering::Relaxed);
        while self.start < steps {
            let (_, length) = self.get(0)?;
            if self.start + length > steps {
                break;
            }
            self.start += length;
            self.held.pop_front();
        }
        Ok(())
    }
}

/// Stands in for the table where none may be touched: it is fed nothing, and begins any pass with these rows.
pub struct StandIn(pub SparseRule, pub Vec<f32>);

impl SparseTable for StandIn {
    fn rule(&self) -> SparseRule {
        self.0
    }

    fn feed_pass(&self, _: &PassKeys, _: Option<u32>) -> Result<()> {
        Ok(())
    }

    fn begin_pass(&self, working_set: &mut [f32]) -> Result<()> {
        ensure!(
            working_set.len() == self.1.len(),
            "this rank has cut the rows into other passes than the job"
        );
        working_set.copy_from_slice(&self.1);
        Ok(())
    }

    fn end_pass(&self, _: &[f32]) -> Result<()> {
        anyhow::bail!("a stand-in stores no rows")
    }

    fn read(&self, _: &PassKeys, _: &mut [f32]) -> Result<()> {
        anyhow::bail!("a stand-in stores no rows")
    }
}
