//! Writing a run's folder.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use oarlock_engine::Snapshot;
use serde::Serialize;

use super::checkpoint::{self, Checkpoint, Contents, write_file};
use super::{
    DESCRIPTION, Description, FORMAT, FORMAT_VERSION, METRICS, REPORT, RunOptions, STATE, Stamp, TABLE,
    WEIGHTS, check_writable, partial, sync_folder,
};
use crate::console::note;
use crate::fit::Totals;
use crate::insight::{EventWriter, report};
use crate::sparse::Store;
use crate::summary::Summary;

/// The files that a run may leave when it finishes. Those of an earlier run never stay.
pub(super) const RESULTS: &[&str] =
    &[WEIGHTS, REPORT, STATE, TABLE, crate::onnx::FILE, crate::onnx::DATA_FILE];

#[derive(Serialize)]
struct Finished<'a> {
    #[serde(flatten)]
    stamp: Stamp,
    summary: &'a Summary,
    #[serde(flatten)]
    description: &'a Description,
}

/// A run being written. If it is dropped unfinished, an earlier run in the folder stays whole.
pub struct RunWriter {
    folder: PathBuf,
    description: Description,
    /// `run.json.partial`.
    claim: File,
    metrics: BufWriter<File>,
    metrics_path: PathBuf,
    events: EventWriter,
    kept_checkpoints: usize,
}

impl RunWriter {
    pub fn create(
        folder: &Path,
        options: &RunOptions,
        description: Description,
        resumed: Option<&Checkpoint>,
    ) -> Result<Self> {
        // Another run may have finished here while the data loaded.
        check_writable(folder, options)?;
        let create = || {
            let claim = claim(folder)?;
            checkpoint::prune(folder, if resumed.is_some() { usize::MAX } else { 0 })?;
            let (metrics, metrics_path) =
                open_metrics(folder, resumed.map_or(0, |resumed| resumed.metrics_bytes))?;
            let events = EventWriter::create(folder, &metrics_path)?;
            let (folder, kept_checkpoints) = (folder.to_owned(), options.keep_checkpoints);
            anyhow::Ok(Self {
                folder,
                description,
                claim,
                metrics: BufWriter::new(metrics),
                metrics_path,
                events,
                kept_checkpoints,
            })
        };
        create().with_context(|| format!("cannot write to {}", folder.display()))
    }

    /// Adds a line to the metrics.
    pub fn log(&mut self, line: &impl Serialize) -> Result<()> {
        let mut json = serde_json::to_vec(line)?;
        json.push(b'\n');
        self.metrics.write_all(&json).with_context(|| self.cannot_log())?;
        self.events.log(&json)
    }

    /// Lets a reader of the metrics see the lines so far.
    pub fn flush(&mut self) -> Result<()> {
        self.metrics.flush().with_context(|| self.cannot_log())?;
        self.events.flush()
    }

    fn cannot_log(&self) -> String {
        format!("cannot write {}", self.metrics_path.display())
    }

    pub fn checkpoint(&mut self, totals: &Totals, state: &Snapshot, store: Option<&Store>) -> Result<()> {
        self.flush()?;
        let metrics = self.metrics.get_ref();
        let metrics_bytes =
            metrics.sync_all().and_then(|()| metrics.metadata()).with_context(|| self.cannot_log())?.len();
        let contents = Contents { description: &self.description, totals, metrics_bytes, state, store };
        checkpoint::write(&self.folder, &contents, self.kept_checkpoints)
    }

    /// The state and the table are those of the newest checkpoint, unless the table has `shrunk` since.
    /// `files` are other [`RESULTS`].
    pub fn finish(
        mut self,
        files: &[(&str, Vec<u8>)],
        shrunk: Option<&Store>,
        summary: &Summary,
    ) -> Result<()> {
        self.flush()?;
        let stamp = Stamp { format: FORMAT.into(), format_version: FORMAT_VERSION };
        let text =
            serde_json::to_string_pretty(&Finished { stamp, summary, description: &self.description })?
                + "\n";
        let saved = self.stage(files, shrunk, summary).and_then(|()| self.commit(&text));
        if saved.is_err() {
            // The first error is the one to report.
            RESULTS.iter().for_each(|name| _ = fs::remove_file(partial(&self.folder, name)));
        }
        saved.with_context(|| format!("cannot save to {}", self.folder.display()))
    }

    fn stage(&self, files: &[(&str, Vec<u8>)], shrunk: Option<&Store>, summary: &Summary) -> Result<()> {
        let staged = |name| partial(&self.folder, name);
        RESULTS.iter().try_for_each(|name| unless_missing(fs::remove_file(staged(name))))?;
        for (name, bytes) in files {
            write_file(&staged(name), |file| Ok(file.write_all(bytes)?))?;
        }
        let page = report::render(&self.folder, &self.metrics_path, &self.description, summary)?;
        write_file(&staged(REPORT), |file| Ok(file.write_all(page.as_bytes())?))?;
        let newest = checkpoint::list(&self.folder)?.pop().context("the last checkpoint is gone")?;
        let share = |name| {
            let (from, to) = (newest.join(name), staged(name));
            fs::hard_link(&from, &to)
                .or_else(|_| fs::copy(&from, &to).and_then(|_| File::open(&to)?.sync_all()))
        };
        share(STATE)?;
        match shrunk {
            Some(store) => write_file(&staged(TABLE), |file| store.save(file)).map(drop),
            None => Ok(self.description.model.ctr().map_or(Ok(()), |_| share(TABLE))?),
        }
    }

    fn commit(&mut self, description: &str) -> Result<()> {
        self.claim.write_all(description.as_bytes())?;
        [&self.claim, self.metrics.get_ref()].into_iter().try_for_each(File::sync_all)?;
        // The old description goes first, so that it is never found beside the new weights.
        for name in [DESCRIPTION].iter().chain(RESULTS) {
            unless_missing(fs::remove_file(self.folder.join(name)))?;
        }
        for name in RESULTS {
            unless_missing(fs::rename(partial(&self.folder, name), self.folder.join(name)))?;
        }
        fs::rename(&self.metrics_path, self.folder.join(METRICS))?;
        fs::rename(partial(&self.folder, DESCRIPTION), self.folder.join(DESCRIPTION))?;
        Ok(sync_folder(&self.folder)?)
    }
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn claim(folder: &Path) -> Result<File> {
    fs::create_dir_all(folder)?;
    let claim = File::options().create(true).append(true).open(partial(folder, DESCRIPTION))?;
    // Any other error means a file system without locks, which is no reason to refuse.
    if let Err(TryLockError::WouldBlock) = claim.try_lock() {
        bail!("another run is writing there");
    }
    claim.set_len(0)?;
    Ok(claim)
}

/// Opens the metrics with their first `kept` bytes. Beside a finished run, they grow under another name.
fn open_metrics(folder: &Path, kept: u64) -> Result<(File, PathBuf)> {
    let (own, beside) = (folder.join(METRICS), partial(folder, METRICS));
    let path = if folder.join(DESCRIPTION).exists() {
        if kept > 0 && own.exists() && !beside.exists() {
            let copy = own.with_added_extension("copy");
            fs::copy(&own, &copy).and_then(|_| fs::rename(&copy, &beside))?;
        }
        beside
    } else {
        unless_missing(fs::rename(&beside, &own))?;
        own
    };
    let file = File::options().create(true).append(true).open(&path)?;
    if file.metadata()?.len() >= kept {
        file.set_len(kept)?;
    } else {
        note(format_args!(
            "warning: {} has lost some of the earlier steps' lines",
            folder.join(METRICS).display()
        ));
        file.set_len(
            fs::read(&path)?.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end as u64 + 1),
        )?;
    }
    Ok((file, path))
}
