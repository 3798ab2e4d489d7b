//! The time in which a run that replaces another has no checkpoint yet.
//!
//! After a kill in that time, `--resume` can mean either run. The new run's command starts afresh, and any
//! other goes on with the earlier run, whose checkpoints and metrics are still there.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::series::Listed;
use super::{WORK, unless_missing};

const MARK: &str = "attempt";
const METRICS: &str = "earlier-metrics";

/// Names this command, however its options are ordered, and the run that it replaces.
fn mark(earlier: &[Listed]) -> String {
    let (mut words, mut digest) = (std::env::args_os().skip(1), 0u64);
    while let Some(word) = words.next() {
        if word == "--servers" {
            // `launch` gives them other ports each time.
            words.next();
        } else if word != "--overwrite" && word != "--resume" {
            digest = digest.wrapping_add(xxh3_64(word.as_encoded_bytes()));
        }
    }
    format!("{digest:016x} {:?}\n", earlier.last().map(|listed| listed.position.generation))
}

pub fn begin(run: &Path, earlier: &[Listed]) -> io::Result<()> {
    fs::write(run.join(WORK).join(MARK), mark(earlier))
}

/// Whether this command has begun to replace the run that made these `checkpoints`.
pub fn is_pending(run: &Path, checkpoints: &[Listed]) -> bool {
    fs::read_to_string(run.join(WORK).join(MARK)).is_ok_and(|found| found == mark(checkpoints))
}

/// Where the metrics that go with an `earlier` checkpoint are kept meanwhile.
pub fn metrics_of(run: &Path, earlier: &Listed) -> PathBuf {
    run.join(WORK).join(format!("{METRICS}-{}", earlier.position.generation))
}

/// One of the two runs has been given up.
pub fn end(run: &Path) -> io::Result<()> {
    for entry in fs::read_dir(run.join(WORK))? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(|name| name == MARK || name.starts_with(METRICS)) {
            unless_missing(fs::remove_file(entry.path()))?;
        }
    }
    Ok(())
}
