//! The time in which a run that replaces another has no checkpoint yet.
//!
//! After a kill in that time, `--resume` can mean either run. The new run's request starts afresh, and any
//! other goes on with the earlier run, whose checkpoints and metrics are still there.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::destination::Destination;
use super::layout::WORK;
use super::series::Listed;
use crate::disk::unless_missing;

const MARK: &str = "attempt";
const EARLIER_METRICS: &str = "earlier-metrics";

/// Names what was asked for, and the run that it replaces.
fn mark(out: &Destination<'_>, earlier: &[Listed]) -> String {
    format!("{:016x} {:?}\n", out.request, earlier.last().map(|listed| listed.position.generation))
}

pub fn begin(out: &Destination<'_>, earlier: &[Listed]) -> io::Result<()> {
    fs::write(out.folder.join(WORK).join(MARK), mark(out, earlier))
}

/// Whether this request has begun to replace the run that made these `checkpoints`.
pub fn is_pending(out: &Destination<'_>, checkpoints: &[Listed]) -> bool {
    fs::read_to_string(out.folder.join(WORK).join(MARK)).is_ok_and(|found| found == mark(out, checkpoints))
}

/// Where the metrics that go with an `earlier` checkpoint are kept meanwhile.
pub fn metrics_of(run: &Path, earlier: &Listed) -> PathBuf {
    run.join(WORK).join(format!("{EARLIER_METRICS}-{}", earlier.position.generation))
}

/// One of the two runs has been given up.
pub fn end(run: &Path) -> io::Result<()> {
    for entry in fs::read_dir(run.join(WORK))? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(|name| name == MARK || name.starts_with(EARLIER_METRICS)) {
            unless_missing(fs::remove_file(entry.path()))?;
        }
    }
    Ok(())
}
