//! Writing a run's folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use oarlock_engine::Snapshot;
use oarlock_messages::cannot;
use serde::Serialize;

use super::attempt;
use super::checkpoint::{self, Checkpoint, Contents, write_file};
use super::destination::Destination;
use super::layout::{
    CLAIM, DESCRIPTION, FORMAT, FORMAT_VERSION, METRICS, METRICS_BESIDE, REPORT, STATE, Stamp, TABLE,
    WEIGHTS, WORK,
};
use super::log::Log;
use super::ownership::{check_free, check_writable, claim, own_results};
use super::series::{self, Listed, Series};
use super::succession::{Succession, break_claim};
use super::swap::Swap;
use crate::description::Description;
use crate::disk::{Access, copy_file, create_folder, unless_missing};
use crate::insight::{EventWriter, Findings, report};
use crate::sparse::Store;
use crate::summary::{Summary, Totals};

#[derive(Serialize)]
struct Finished<'a> {
    #[serde(flatten)]
    stamp: Stamp,
    summary: &'a Summary,
    /// Each result's checksum.
    files: &'a BTreeMap<&'a str, String>,
    #[serde(flatten)]
    description: &'a Description,
}

/// A run being written. If it is dropped unfinished, an earlier run in the folder stays whole.
pub struct RunWriter<'a> {
    folder: &'a Path,
    command: &'a str,
    description: &'a Description,
    claim: File,
    metrics: Log,
    events: EventWriter,
    checkpoints: Series,
}

impl<'a> RunWriter<'a> {
    pub fn create(
        out: &Destination<'a>,
        description: &'a Description,
        resumed: Option<&Checkpoint>,
    ) -> Result<Self> {
        let (folder, command) = (out.folder, &out.options.command);
        // Another run may have finished here while the data loaded.
        check_writable(out)?;
        let own_kind = if description.model.table().is_some() { TABLE } else { oarlock_onnx::FILE };
        check_free(folder, &[own_kind], &own_results(folder)?)?;
        let create = || {
            let claim = clear_for_work(folder)?;
            let all = series::list(folder)?;
            let metrics = open_metrics(out, &all, description, resumed)?;
            let checkpoints = Series::start(folder, &all, resumed.is_some(), out.options.keep_checkpoints)?;
            let mut events = EventWriter::create(folder, &metrics.path)?;
            if resumed.is_some() || (all.is_empty() && !folder.join(DESCRIPTION).exists()) {
                events.remove_earlier();
            }
            anyhow::Ok(Self { folder, command, description, claim, metrics, events, checkpoints })
        };
        create().with_context(cannot("write to", folder))
    }

    /// Goes on with a run whose last writer has been shut out, or was this process. Says whether that had made a
    /// checkpoint of steps that are now made again.
    pub fn take_over(
        out: &Destination<'a>,
        description: &'a Description,
        from: Succession<'_>,
    ) -> Result<(Self, bool)> {
        let (folder, command) = (out.folder, &out.options.command);
        let mut take_over = || {
            let claim = break_claim(folder).and_then(|()| clear_for_work(folder))?;
            let metrics = Log::replace(folder, from.metrics)?;
            let (checkpoints, is_redone) =
                Series::take_over(folder, from.series, from.redone_step, out.options.keep_checkpoints)?;
            let mut events = EventWriter::create(folder, &metrics.path)?;
            events.remove_earlier();
            anyhow::Ok((
                Self { folder, command, description, claim, metrics, events, checkpoints },
                is_redone,
            ))
        };
        take_over().with_context(cannot("take over", folder))
    }

    /// What a successor needs to know: the number of the run's series of checkpoints, and its metrics so far.
    pub fn beginnings(&self) -> Result<(u64, File)> {
        Ok((self.checkpoints.generation, File::open(&self.metrics.path)?))
    }

    /// Adds a line to the metrics.
    pub fn log(&mut self, line: &impl Serialize) -> Result<()> {
        let mut json = serde_json::to_vec(line)?;
        json.push(b'\n');
        self.metrics.add(&json)?;
        self.events.log(&json)
    }

    /// Lets a reader of the metrics see the lines so far.
    pub fn flush(&mut self) -> Result<()> {
        self.metrics.flush()?;
        self.events.flush()
    }

    pub fn checkpoint(
        &mut self,
        totals: &Totals,
        state: &Snapshot,
        store: Option<&Store>,
        best_table: Option<&Path>,
    ) -> Result<()> {
        self.flush()?;
        let metrics_bytes = self.metrics.sync()?;
        self.checkpoints.add(&Contents {
            description: self.description,
            totals,
            metrics_bytes,
            state,
            store,
            best_table,
        })?;
        self.events.remove_earlier();
        // What stays names the earlier run's generation, and so no longer applies.
        let _ = attempt::end(self.folder);
        Ok(())
    }

    /// The state and the table are those of the newest checkpoint, unless the table has `changed` since.
    /// `files` are other results.
    pub fn finish(
        mut self,
        files: &[(&str, Vec<u8>)],
        changed: Option<&Store>,
        findings: Findings<'_>,
    ) -> Result<()> {
        self.flush()?;
        self.metrics.sync()?;
        let (folder, swap) = (self.folder, Swap::of(self.folder));
        let saved = self.stage(&swap.staged, files, changed, findings).and_then(|new| {
            // Someone may have put a file here during the training.
            let old = own_results(folder)?;
            check_free(folder, &new, &[&old[..], &[METRICS]].concat())?;
            Ok(swap.commit(&new, &old)?)
        });
        // The first error is the one to report.
        let saved = saved.inspect_err(|_| _ = swap.undo().and_then(|()| swap.clear()));
        saved.with_context(cannot("save to", folder))?;

        // The run is whole. The claim goes last, so that the next run knows what stays for ours.
        let _ = unless_missing(fs::remove_file(folder.join(METRICS_BESIDE)))
            .and_then(|()| swap.clear())
            .and_then(|()| fs::remove_dir_all(folder.join(WORK)))
            .and_then(|()| fs::remove_file(folder.join(CLAIM)));
        drop(self.claim);
        Ok(())
    }

    /// Writes the results and their `run.json` into `staged`, and gives the results' names.
    fn stage<'n>(
        &self,
        staged: &Path,
        files: &[(&'n str, Vec<u8>)],
        changed: Option<&Store>,
        findings: Findings<'_>,
    ) -> Result<Vec<&'n str>> {
        fs::create_dir(staged)?;
        let newest = self.checkpoints.newest().context("the run has no checkpoint")?;
        // A file that replaces none is as private as the rest of the run.
        let usual = Access::strictest([self.folder.join(WEIGHTS), newest.join(STATE)]);
        let access = |name| Access::of(&self.folder.join(name)).or(usual.clone());
        let write = |name, bytes: &[u8]| {
            write_file(&staged.join(name), access(name).as_ref(), |file| Ok(file.write_all(bytes)?))
        };
        let mut checksums = BTreeMap::new();
        for (name, bytes) in files {
            checksums.insert(*name, write(*name, bytes)?);
        }
        let page = report::Page { command: self.command, description: self.description, findings };
        let page = report::render(&page, self.folder, &self.metrics.path)?;
        checksums.insert(REPORT, write(REPORT, page.as_bytes())?);
        let mut saved = checkpoint::checksums(newest)?;
        if let Some(store) = changed {
            checksums.insert(
                TABLE,
                write_file(&staged.join(TABLE), access(TABLE).as_ref(), |file| store.save(file))?,
            );
            saved.remove(TABLE);
        }
        for name in [STATE, TABLE] {
            let Some(checksum) = saved.remove(name) else { continue };
            let (from, to) = (newest.join(name), staged.join(name));
            let wanted = Access::of(&self.folder.join(name)).or_else(|| Access::of(&from));
            // A link has the mode of the file that it shares.
            if Access::of(&from) != wanted || fs::hard_link(&from, &to).is_err() {
                copy_file(&from, &to, wanted.as_ref())?;
            }
            checksums.insert(name, checksum);
        }
        let stamp = Stamp::new(FORMAT, FORMAT_VERSION);
        let finished =
            Finished { stamp, summary: findings.summary, files: &checksums, description: self.description };
        write(DESCRIPTION, (serde_json::to_string_pretty(&finished)? + "\n").as_bytes())?;

        let mut names = Vec::from_iter(checksums.into_keys());
        if self.metrics.path != self.folder.join(METRICS) {
            copy_file(&self.metrics.path, &staged.join(METRICS), access(METRICS).as_ref())?;
            names.push(METRICS);
        }
        Ok(names)
    }
}

/// Claims the folder, and clears away what an interrupted writer has left.
fn clear_for_work(folder: &Path) -> Result<File> {
    let claim = claim(folder)?;
    if !folder.join(WORK).exists() {
        create_folder(&folder.join(WORK), Access::of(folder).as_ref())?;
    }
    Swap::of(folder).undo().and_then(|()| Swap::of(folder).clear())?;
    Ok(claim)
}

/// `all` are the checkpoints in the folder.
fn open_metrics(
    out: &Destination<'_>,
    all: &[Listed],
    description: &Description,
    resumed: Option<&Checkpoint>,
) -> Result<Log> {
    let folder = out.folder;
    let aside = all.last().map(|newest| attempt::metrics_of(folder, newest));
    if let Some(resumed) = resumed {
        let metrics =
            Log::resume(folder, &aside.context("its checkpoints are gone")?, resumed.metrics_bytes)?;
        return Ok(attempt::end(folder).map(|()| metrics)?);
    }
    if all.is_empty() {
        attempt::end(folder)?;
    }
    // If the earlier run took the same steps, its checkpoints serve this command too.
    if !all.last().is_some_and(|newest| checkpoint::is_of(&newest.folder, description)) {
        attempt::begin(out, all)?;
    }
    Log::start(folder, aside.as_deref())
}
