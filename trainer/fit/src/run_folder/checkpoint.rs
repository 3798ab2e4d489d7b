//! The files of one checkpoint.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use oarlock_engine::Snapshot;
use oarlock_messages::cannot;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::layout::{BEST_TABLE, STATE, Stamp, TABLE, read_json};
use super::origin::Origin;
use crate::description::Description;
use crate::disk::{Access, digest_of, head, sync_folder, write_through};
use crate::sparse::Store;
use crate::summary::Totals;

pub const MANIFEST: &str = "checkpoint.json";
const FORMAT: &str = "oarlock-checkpoint";
const FORMAT_VERSION: u64 = 2;

/// A file of a checkpoint, and how it starts. Other programs use the same names.
pub struct OwnFile {
    pub name: &'static str,
    pub start: &'static [u8],
}

/// The manifest comes last, since it tells whose a half removed checkpoint was.
pub const FILES: [OwnFile; 4] = [
    OwnFile { name: BEST_TABLE, start: b"OARTABLE" },
    OwnFile { name: TABLE, start: b"OARTABLE" },
    OwnFile { name: STATE, start: b"OARLOCKSTATE" },
    OwnFile { name: MANIFEST, start: b"{ \"checksum\": \"" },
];

#[derive(Serialize, Deserialize)]
struct Manifest {
    #[serde(flatten)]
    stamp: Stamp,
    /// How many runs in this folder were replaced before this one. Format 1 has none, and counts as 0.
    #[serde(default)]
    generation: u64,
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

/// The fields of a manifest that every version has, or gives a meaning to by their absence.
#[derive(Deserialize)]
struct Outline {
    #[serde(default)]
    generation: u64,
    files: BTreeMap<String, String>,
}

fn damaged(path: &Path) -> String {
    format!("{} is cut short or damaged", path.display())
}

/// The manifest, if it matches its checksum.
fn read_manifest(folder: &Path) -> Result<Vec<u8>> {
    let path = folder.join(MANIFEST);
    let bytes = read_json(&path)?;
    let (first, rest) = bytes.split_at(first_line(&[]).len().min(bytes.len()));
    ensure!(first == first_line(rest).as_bytes(), damaged(&path));
    Ok(bytes)
}

fn outline(folder: &Path) -> Result<Outline> {
    Ok(serde_json::from_slice(&read_manifest(folder)?)?)
}

/// `None` if the manifest is damaged.
pub fn generation(folder: &Path) -> Option<u64> {
    outline(folder).ok().map(|outline| outline.generation)
}

pub fn checksums(folder: &Path) -> Result<BTreeMap<String, String>> {
    outline(folder).map(|outline| outline.files)
}

/// The files in `folder` that we wrote, in the order of [`FILES`].
pub fn own_files(folder: &Path) -> Vec<&'static str> {
    let listed = checksums(folder).unwrap_or_default();
    let is_own = |file: &&OwnFile| listed.contains_key(file.name) || file.is_in(folder);
    FILES.iter().filter(is_own).map(|file| file.name).collect()
}

impl OwnFile {
    fn is_in(&self, folder: &Path) -> bool {
        head(&folder.join(self.name), self.start.len()).is_some_and(|head| head == self.start)
    }
}

/// Whether `folder` is a checkpoint of ours, be it a damaged one. One that we may not look into counts,
/// so that `--resume` reports it and does not pass it over.
pub fn is_ours(folder: &Path) -> bool {
    let is_closed = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
    FILES.iter().any(|file| file.is_in(folder)) || File::open(folder.join(MANIFEST)).is_err_and(is_closed)
}

/// Whether the checkpoint is of a run with this start and these settings.
pub fn is_of(folder: &Path, run: &Description) -> bool {
    let then =
        read_manifest(folder).ok().and_then(|bytes| serde_json::from_slice::<Description>(&bytes).ok());
    then.is_some_and(|then| then.settings == run.settings && then.started_from == run.started_from)
}

/// Verifies every file.
pub fn open(folder: &Path) -> Result<Checkpoint> {
    let (checkpoint, files) = read(folder)?;
    let Checkpoint { origin, totals, .. } = &checkpoint;
    let best_table = origin.table_file().and(totals.kept).map(|_| origin.best_table_file());
    for file in [origin.state_file()].into_iter().chain(origin.table_file()).chain(best_table) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        ensure!(files.get(&*name) == Some(&digest_of(&file)?), damaged(&file));
    }
    Ok(checkpoint)
}

/// What the manifest says, with the other files' checksums.
pub fn read(folder: &Path) -> Result<(Checkpoint, BTreeMap<String, String>)> {
    let (path, bytes) = (folder.join(MANIFEST), read_manifest(folder)?);
    Stamp::check(&path, &bytes, FORMAT, FORMAT_VERSION)?;
    let Manifest { totals, metrics_bytes, files, description, .. } =
        serde_json::from_slice(&bytes).with_context(|| damaged(&path))?;
    Ok((Checkpoint { origin: Origin::new(folder, description, &path)?, totals, metrics_bytes }, files))
}

/// What a checkpoint holds.
pub(super) struct Contents<'a> {
    pub description: &'a Description,
    pub totals: &'a Totals,
    pub metrics_bytes: u64,
    pub state: &'a Snapshot,
    pub store: Option<&'a Store>,
    pub best_table: Option<&'a Path>,
}

/// Writes the files into an empty `folder`, each with the `access` that its name is given.
pub(super) fn fill(
    folder: &Path,
    contents: &Contents<'_>,
    generation: u64,
    access: impl Fn(&str) -> Option<Access>,
) -> Result<()> {
    let write = |name: &str, fill: &dyn Fn(&mut dyn Write) -> Result<()>| {
        write_file(&folder.join(name), access(name).as_ref(), fill)
    };
    let mut files = BTreeMap::new();
    files.insert(STATE.into(), write(STATE, &|file| contents.state.write(file))?);
    if let Some(store) = contents.store {
        files.insert(TABLE.into(), write(TABLE, &|file| store.save(file))?);
    }
    if let Some(table) = contents.best_table {
        let copy = |file: &mut dyn Write| Ok(io::copy(&mut File::open(table)?, file).map(drop)?);
        files.insert(BEST_TABLE.into(), write(BEST_TABLE, &copy)?);
    }
    let manifest = serde_json::to_string_pretty(&Manifest {
        stamp: Stamp::new(FORMAT, FORMAT_VERSION),
        generation,
        totals: contents.totals.clone(),
        metrics_bytes: contents.metrics_bytes,
        files,
        description: contents.description.clone(),
    })? + "\n";
    let rest = manifest.strip_prefix("{\n").context("a manifest is an object")?;
    write(MANIFEST, &|file| Ok(write!(file, "{}{rest}", first_line(rest.as_bytes()))?))?;
    Ok(sync_folder(folder)?)
}

/// Writes a new file through to the disk, and gives its checksum.
pub(super) fn write_file(
    path: &Path,
    access: Option<&Access>,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<String> {
    write_through(path, access, fill).with_context(cannot("write", path))
}
