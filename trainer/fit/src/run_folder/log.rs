//! The file that a run's metrics grow in.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oarlock_messages::{cannot, note};

use super::layout::{DESCRIPTION, METRICS, METRICS_BESIDE, WORK};
use crate::disk::{Access, copy_file, create_file, unless_missing};

pub struct Log {
    pub path: PathBuf,
    file: BufWriter<File>,
}

impl Log {
    /// Starts empty. The lines so far are first saved as `aside`, unless they already have been.
    pub fn start(run: &Path, aside: Option<&Path>) -> Result<Self> {
        let path = locate(run)?;
        if let Some(aside) = aside.filter(|aside| !aside.exists()) {
            match [path.clone(), run.join(METRICS)].iter().find(|lines| lines.exists()) {
                Some(lines) => copy_whole(run, lines, aside)?,
                None => drop(File::create(aside)?),
            }
        }
        Self::open(run, path, 0)
    }

    /// Goes on after the first `kept` bytes, of `aside` if a run that was given up saved them there.
    pub fn resume(run: &Path, aside: &Path, kept: u64) -> Result<Self> {
        let path = locate(run)?;
        if aside.exists() {
            fs::rename(aside, &path)?;
        } else if !path.exists() && run.join(METRICS).exists() {
            copy_whole(run, &run.join(METRICS), &path)?;
        }
        Self::open(run, path, kept)
    }

    /// Starts with these lines, in a new file. So whoever has the old one open no longer writes the run's.
    pub fn replace(run: &Path, lines: &mut dyn Read) -> Result<Self> {
        let (path, copy) = (locate(run)?, run.join(WORK).join("copy"));
        unless_missing(fs::remove_file(&copy))?;
        let access = Access::of(&path).or_else(|| Access::of(&run.join(METRICS)));
        let mut file = create_file(&copy, access.map(Access::writable).as_ref())?;
        let length = io::copy(lines, &mut file)?;
        // A checkpoint may count on the lines that the old file had on disk.
        file.sync_all().and_then(|()| fs::rename(&copy, &path))?;
        Self::open(run, path, length)
    }

    fn open(run: &Path, path: PathBuf, kept: u64) -> Result<Self> {
        if !path.exists() {
            create_file(&path, Access::of(&run.join(METRICS)).map(Access::writable).as_ref())?;
        }
        let file = File::options().append(true).open(&path)?;
        if file.metadata()?.len() >= kept {
            file.set_len(kept)?;
        } else {
            let shown = run.join(METRICS);
            note(format_args!("warning: {} has lost some of the earlier steps' lines", shown.display()));
            let last_end = fs::read(&path)?.iter().rposition(|&byte| byte == b'\n');
            file.set_len(last_end.map_or(0, |end| end as u64 + 1))?;
        }
        Ok(Self { path, file: BufWriter::new(file) })
    }

    pub fn add(&mut self, line: &[u8]) -> Result<()> {
        self.file.write_all(line).with_context(cannot("write", &self.path))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.file.flush().with_context(cannot("write", &self.path))
    }

    /// Writes the lines so far through to the disk, and gives their length.
    pub fn sync(&mut self) -> Result<u64> {
        self.flush()?;
        let file = self.file.get_ref();
        Ok(file.sync_all().and_then(|()| file.metadata()).with_context(cannot("write", &self.path))?.len())
    }
}

/// Beside a finished run, the metrics grow under another name.
fn locate(run: &Path) -> io::Result<PathBuf> {
    let (own, beside) = (run.join(METRICS), run.join(METRICS_BESIDE));
    if run.join(DESCRIPTION).exists() {
        return Ok(beside);
    }
    unless_missing(fs::rename(beside, &own)).map(|()| own)
}

/// A copy that a kill cannot leave cut short.
fn copy_whole(run: &Path, from: &Path, to: &Path) -> io::Result<()> {
    let copy = run.join(WORK).join("copy");
    unless_missing(fs::remove_file(&copy))?;
    copy_file(from, &copy, Access::of(from).map(Access::writable).as_ref())?;
    fs::rename(&copy, to)
}
