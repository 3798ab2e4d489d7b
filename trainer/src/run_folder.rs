//! A run's folder.
//!
//! `run.json` marks a finished run, and is the last file to take its name. Until then `run.json.partial`
//! stands in for it: it is locked while the run lives, and afterwards shows that the leftovers are ours.

use std::fs::{self, File, TryLockError};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::model::Model;
use crate::summary::Summary;

const DESCRIPTION: &str = "run.json";
const WEIGHTS: &str = "weights.safetensors";
const METRICS: &str = "metrics.jsonl";

const FORMAT: &str = "oarlock-run";
const FORMAT_VERSION: u64 = 1;

/// The part of `run.json` that every version has.
#[derive(Serialize, Deserialize)]
struct Stamp {
    format: String,
    format_version: u64,
}

#[derive(Serialize)]
struct Description<'a> {
    #[serde(flatten)]
    stamp: Stamp,
    summary: &'a Summary,
    model: &'a Model,
}

/// The files of the run in `folder`.
pub fn files(folder: &Path) -> [PathBuf; 3] {
    [DESCRIPTION, WEIGHTS, METRICS].map(|name| folder.join(name))
}

fn partial(folder: &Path, name: &str) -> PathBuf {
    folder.join(name).with_added_extension("partial")
}

/// A finished run's model, and the file with its weights.
pub fn open(folder: &Path) -> Result<(Model, PathBuf)> {
    #[derive(Deserialize)]
    struct Stored {
        model: Model,
    }
    let path = folder.join(DESCRIPTION);
    if !path.exists() {
        ensure!(!partial(folder, DESCRIPTION).exists(), "{}: the run has not finished", folder.display());
        bail!("{}: expected the --out folder of a run, but found no {DESCRIPTION} there", folder.display());
    }
    let damaged = || format!("{} is damaged", path.display());
    let Stored { model } = serde_json::from_slice(&read_description(&path)?).with_context(damaged)?;
    ensure!(model.is_consistent(), "{}: its columns, classes and loss disagree", damaged());
    Ok((model, folder.join(WEIGHTS)))
}

/// The bytes of a `run.json` whose format we know.
fn read_description(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let foreign = || format!("{} is damaged, or does not describe an Oarlock run", path.display());
    let stamp: Stamp = serde_json::from_slice(&bytes).with_context(foreign)?;
    ensure!(stamp.format == FORMAT, foreign());
    ensure!(
        stamp.format_version <= FORMAT_VERSION,
        "{} has format version {}, but this Oarlock reads up to {FORMAT_VERSION}: install a newer one",
        path.display(),
        stamp.format_version
    );
    Ok(bytes)
}

/// Fails if a new run in `folder` would replace something that it may not.
pub fn check_writable(folder: &Path, overwrite: bool) -> Result<()> {
    ensure!(folder.is_dir() || !folder.exists(), "--out {} is a file: expected a folder", folder.display());
    let description = folder.join(DESCRIPTION);
    if description.exists() {
        read_description(&description).context("choose another --out")?;
        ensure!(overwrite, "{} already holds a run: pass --overwrite to replace it", folder.display());
    } else if !partial(folder, DESCRIPTION).exists()
        && let Some(file) = files(folder).iter().find(|file| file.exists())
    {
        bail!(
            "{} is not from an Oarlock run, so --overwrite does not apply: choose another --out",
            file.display()
        );
    }
    Ok(())
}

/// A run being written. If it is dropped unfinished, an earlier run in the folder stays whole.
pub struct RunWriter {
    folder: PathBuf,
    description: File,
    metrics: BufWriter<File>,
    metrics_path: PathBuf,
}

impl RunWriter {
    pub fn create(folder: &Path, overwrite: bool) -> Result<Self> {
        // Another run may have finished here while the data loaded.
        check_writable(folder, overwrite)?;
        Self::claim(folder).with_context(|| format!("cannot write to {}", folder.display()))
    }

    fn claim(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let description = File::options().create(true).append(true).open(partial(folder, DESCRIPTION))?;
        // Any other error means a file system without locks, which is no reason to refuse.
        if let Err(TryLockError::WouldBlock) = description.try_lock() {
            bail!("another run is writing there");
        }
        description.set_len(0)?;
        let replaces_a_run = folder.join(DESCRIPTION).exists();
        let metrics_path = if replaces_a_run { partial(folder, METRICS) } else { folder.join(METRICS) };
        let metrics = BufWriter::new(File::create(&metrics_path)?);
        Ok(Self { folder: folder.to_owned(), description, metrics, metrics_path })
    }

    /// Adds a line to the metrics.
    pub fn log(&mut self, line: &impl Serialize) -> Result<()> {
        let written = serde_json::to_writer(&mut self.metrics, line).map_err(Into::into);
        written.and_then(|()| self.metrics.write_all(b"\n")).with_context(|| self.cannot_log())
    }

    /// Lets a reader of the metrics see the lines so far.
    pub fn flush(&mut self) -> Result<()> {
        self.metrics.flush().with_context(|| self.cannot_log())
    }

    fn cannot_log(&self) -> String {
        format!("cannot write {}", self.metrics_path.display())
    }

    pub fn finish(mut self, model: &Model, weights: &[u8], summary: &Summary) -> Result<()> {
        self.flush()?;
        let stamp = Stamp { format: FORMAT.into(), format_version: FORMAT_VERSION };
        let description = serde_json::to_string_pretty(&Description { stamp, summary, model })? + "\n";
        self.commit(weights, &description)
            .with_context(|| format!("cannot save to {}", self.folder.display()))
    }

    fn commit(&mut self, weights: &[u8], description: &str) -> Result<()> {
        let mut weights_file = File::create(partial(&self.folder, WEIGHTS))?;
        weights_file.write_all(weights)?;
        self.description.write_all(description.as_bytes())?;
        for file in [&weights_file, &self.description, self.metrics.get_ref()] {
            file.sync_all()?;
        }
        let [description_path, weights_path, metrics_path] = files(&self.folder);
        // The old description goes first, so that it is never found beside the new weights.
        if description_path.exists() {
            fs::remove_file(&description_path)?;
        }
        fs::rename(partial(&self.folder, WEIGHTS), weights_path)?;
        fs::rename(&self.metrics_path, metrics_path)?;
        Ok(fs::rename(partial(&self.folder, DESCRIPTION), description_path)?)
    }
}
