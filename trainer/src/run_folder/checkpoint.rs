//! Checkpoints: a folder for each, which takes its name only once all its files are on disk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oarlock_engine::Snapshot;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Description, Origin, STATE, Stamp, TABLE, sync_folder};
use crate::fit::Totals;
use crate::sparse::Store;

pub const FOLDER: &str = "checkpoints";
const MANIFEST: &str = "checkpoint.json";
const FORMAT: &str = "oarlock-checkpoint";
const FORMAT_VERSION: u64 = 2;
const PREFIX: &str = "step-";
const PARTIAL: &str = "partial";

#[derive(Serialize, Deserialize)]
struct Manifest {
    #[serde(flatten)]
    stamp: Stamp,
    totals: Totals,
    /// The length of `metrics.jsonl` at this step.
    metrics_bytes: u64,
    /// Each other file's checksum.
    files: BTreeMap<String, String>,
    #[serde(flatten)]
    description: Description,
}

/// A manifest's first line, which holds the checksum of the rest.
fn first_line(rest: &[u8]) -> String {
    format!("{{ \"checksum\": \"{:016x}\",\n", xxh3_64(rest))
}

pub struct Checkpoint {
    pub origin: Origin,
    pub totals: Totals,
    pub metrics_bytes: u64,
}

/// The folders of a run's checkpoints, oldest first.
pub fn list(run: &Path) -> Result<Vec<PathBuf>> {
    let step_of = |path: &Path| path.file_name()?.to_str()?.strip_prefix(PREFIX)?.parse::<u64>().ok();
    let mut found = entries(run)?;
    found.retain(|path| step_of(path).is_some());
    found.sort_by_key(|path| step_of(path));
    Ok(found)
}

/// Other programs name their folders `step-N` too.
pub(super) fn is_ours(checkpoint: &Path) -> bool {
    checkpoint.join(MANIFEST).exists()
}

fn entries(run: &Path) -> Result<Vec<PathBuf>> {
    let folder = run.join(FOLDER);
    match fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        result => result.with_context(|| format!("cannot read {}", folder.display())),
    }
}

/// The newest checkpoint, with every file verified. An older one is never taken in its place.
pub fn newest(run: &Path) -> Result<Option<Checkpoint>> {
    let all = list(run)?;
    let Some(folder) = all.last() else { return Ok(None) };
    let advice = match all.len() {
        1 => "it is the only one, so --overwrite must start afresh",
        _ => "remove it to go on from the one before",
    };
    open(folder).map(Some).with_context(|| format!("cannot resume from {} ({advice})", folder.display()))
}

fn open(folder: &Path) -> Result<Checkpoint> {
    let path = folder.join(MANIFEST);
    let bytes = super::read_json(&path)?;
    let damaged = |path: &Path| format!("{} is cut short or damaged", path.display());
    let (first, rest) = bytes.split_at(first_line(&[]).len().min(bytes.len()));
    ensure!(first == first_line(rest).as_bytes(), damaged(&path));
    Stamp::check(&path, &bytes, FORMAT, FORMAT_VERSION)?;
    let Manifest { totals, metrics_bytes, files, description, .. } =
        serde_json::from_slice(&bytes).with_context(|| damaged(&path))?;
    let origin = Origin::new(folder, description, &path)?;
    for file in [origin.state_file()].into_iter().chain(origin.table_files()) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        ensure!(files.get(&*name) == Some(&digest_of(&file)?), damaged(&file));
    }
    Ok(Checkpoint { origin, totals, metrics_bytes })
}

pub(super) fn digest_of(path: &Path) -> Result<String> {
    let mut digest = Digest(io::sink(), Xxh3::new());
    let copied =
        File::open(path).and_then(|file| io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut digest));
    copied.with_context(|| format!("cannot read {}", path.display())).map(|_| digest.text())
}

/// What a checkpoint holds.
pub(super) struct Contents<'a> {
    pub description: &'a Description,
    pub totals: &'a Totals,
    pub metrics_bytes: u64,
    pub state: &'a Snapshot,
    pub store: Option<&'a Store>,
}

/// Adds a checkpoint, and only then removes all but the newest `kept`.
pub(super) fn write(run: &Path, contents: &Contents<'_>, kept: usize) -> Result<()> {
    let folder = run.join(FOLDER).join(format!("{PREFIX}{:08}", contents.totals.steps));
    let partial = folder.with_extension(PARTIAL);
    let written = fill(&partial, contents).and_then(|()| {
        fs::rename(&partial, &folder)?;
        Ok(sync_folder(&run.join(FOLDER)).and_then(|()| sync_folder(run))?)
    });
    if written.is_err() {
        // The first error is the one to report.
        let _ = fs::remove_dir_all(&partial);
    }
    written.with_context(|| format!("cannot write the checkpoint {}", folder.display()))?;
    prune(run, kept)
}

fn fill(folder: &Path, contents: &Contents<'_>) -> Result<()> {
    fs::create_dir_all(folder)?;
    let mut files = BTreeMap::new();
    files.insert(STATE.into(), write_file(&folder.join(STATE), |file| contents.state.write(file))?);
    if let Some(store) = contents.store {
        files.insert(TABLE.into(), write_file(&folder.join(TABLE), |file| store.save(file))?);
    }
    let manifest = serde_json::to_string_pretty(&Manifest {
        stamp: Stamp { format: FORMAT.into(), format_version: FORMAT_VERSION },
        totals: contents.totals.clone(),
        metrics_bytes: contents.metrics_bytes,
        files,
        description: contents.description.clone(),
    })? + "\n";
    let rest = manifest.strip_prefix("{\n").context("a manifest is an object")?;
    write_file(&folder.join(MANIFEST), |file| Ok(write!(file, "{}{rest}", first_line(rest.as_bytes()))?))?;
    Ok(sync_folder(folder)?)
}

/// Removes all but the newest `kept`, and what interrupted saves have left.
pub(super) fn prune(run: &Path, kept: usize) -> Result<()> {
    let remove =
        |path: &Path| fs::remove_dir_all(path).with_context(|| format!("cannot remove {}", path.display()));
    let is_leftover = |path: &&PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(PREFIX) && path.extension().is_some_and(|extension| extension == PARTIAL)
    };
    entries(run)?.iter().filter(is_leftover).try_for_each(|path| remove(path))?;
    let all = list(run)?;
    for old in &all[..all.len().saturating_sub(kept)] {
        // It loses its name first, so that it is never found half removed.
        let partial = old.with_extension(PARTIAL);
        fs::rename(old, &partial).with_context(|| format!("cannot remove {}", old.display()))?;
        remove(&partial)?;
    }
    Ok(())
}

/// Writes a new file through to the disk, and gives its checksum.
pub(super) fn write_file(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<String> {
    let write = || {
        let mut writer = BufWriter::with_capacity(1 << 20, Digest(File::create_new(path)?, Xxh3::new()));
        fill(&mut writer)?;
        writer.flush()?;
        writer.get_ref().0.sync_all()?;
        anyhow::Ok(writer.get_ref().text())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Hashes what passes through it.
struct Digest<W>(W, Xxh3);

impl<W> Digest<W> {
    fn text(&self) -> String {
        format!("{:016x}", self.1.digest())
    }
}

impl<W: Write> Write for Digest<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&written| self.1.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
