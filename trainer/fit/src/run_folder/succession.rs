//! Passing a run's folder from one rank of a job to another.

use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::Result;

use super::layout::{CLAIM, WORK};
use crate::disk::{Access, create_file, create_folder, head, unless_missing};

const MARK: &str = "job";

/// Where the next writer goes on.
pub struct Succession<'a> {
    /// All the lines so far.
    pub metrics: &'a mut dyn Read,
    /// The number of the run's series of checkpoints.
    pub series: u64,
    /// The first step whose checkpoint, if there is one, is of work that will be done again.
    pub redone_step: u64,
}

/// Notes which job writes the run, so that its other ranks can tell that they see the same folder.
pub fn mark(run: &Path, job: &str) -> Result<()> {
    Ok(fs::write(run.join(WORK).join(MARK), job)?)
}

pub fn is_marked(run: &Path, job: &str) -> bool {
    head(&run.join(WORK).join(MARK), job.len()).is_some_and(|found| found == job.as_bytes())
}

/// A frozen writer still has its lock on the claim, so another file takes the claim's name.
pub fn break_claim(run: &Path) -> Result<()> {
    let (claim, work) = (run.join(CLAIM), run.join(WORK));
    if head(&claim, 1).is_none_or(|start| !start.is_empty()) {
        return Ok(());
    }
    if !work.exists() {
        create_folder(&work, Access::of(run).as_ref())?;
    }
    let fresh = work.join("claim");
    unless_missing(fs::remove_file(&fresh))?;
    create_file(&fresh, Access::of(&claim).as_ref())?;
    Ok(fs::rename(fresh, claim)?)
}
