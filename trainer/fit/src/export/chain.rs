//! A base and its deltas: whether they follow each other, and the table that they add up to.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oarlock_engine::{PassKeys, SparseTable};
use oarlock_messages::cannot;
use oarlock_table::{SaveHeader, SaveKind, Table};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{FORMAT, FORMAT_VERSION, MANIFEST, REMOVED, ROWS};
use crate::disk::{digest_of, load};
use crate::model::Model;
use crate::run_folder::{Stamp, WEIGHTS};

const KEY_BYTES: usize = size_of::<u64>();
/// How many bytes of an export's rows go into the table at a time, unless its memory is smaller.
const PASS_BYTES: u64 = 4 << 20;
/// What follows the pulled values in a row of a working set: nothing has been learnt or gained, `embedx` exists,
/// and the row is to be stored.
const SERVED_STATE: [f32; 5] = [0.0, 0.0, 0.0, 1.0, 1.0];

/// What `export.json` says. Format 1 has only the kind and the model.
#[derive(Deserialize)]
pub struct Manifest {
    kind: String,
    id: Option<String>,
    parent: Option<String>,
    parent_weights: Option<String>,
    #[serde(default)]
    complete: bool,
    #[serde(default)]
    removed: usize,
    pub batch: Option<usize>,
    pub model: Model,
}

/// One export of a chain.
pub struct Link {
    pub folder: PathBuf,
    pub manifest: Manifest,
    header: SaveHeader,
    digest: u64,
}

impl Link {
    fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let bytes = fs::read(&path).with_context(cannot("read", &path))?;
        Stamp::check(&path, &bytes, FORMAT, FORMAT_VERSION)?;
        let damaged = || format!("{} is damaged", path.display());
        let manifest: Manifest = serde_json::from_slice(&bytes).with_context(damaged)?;
        ensure!(manifest.model.is_consistent(), damaged());
        let header = load(&folder.join(ROWS), SaveHeader::read)?;
        Ok(Self { folder: folder.to_owned(), manifest, header, digest: xxh3_64(&bytes) })
    }

    fn follows(&self, parent: &Self) -> Result<bool> {
        if parent.manifest.id.is_some() {
            return Ok(self.manifest.parent == parent.manifest.id);
        }
        // An export of format 1 has no id. It is known by its weights, if the delta's run has recorded them.
        let weights = digest_of(&parent.folder.join(WEIGHTS))?;
        let is_known = self.manifest.parent_weights.as_ref().is_none_or(|recorded| *recorded == weights);
        Ok(is_known && parent.header.date <= self.header.date)
    }

    /// Fails if another export has taken this one's place, since what was read may then be a mix of both.
    pub fn check_unchanged(&self) -> Result<()> {
        let is_same = fs::read(self.folder.join(MANIFEST)).is_ok_and(|bytes| xxh3_64(&bytes) == self.digest);
        ensure!(is_same, "{} was replaced while it was read: load it again", self.folder.display());
        Ok(())
    }

    fn removed_keys(&self) -> Result<Vec<u64>> {
        if self.manifest.removed == 0 {
            return Ok(Vec::new());
        }
        let path = self.folder.join(REMOVED);
        let bytes = fs::read(&path).with_context(cannot("read", &path))?;
        let whole = bytes.split_last_chunk().filter(|(keys, sum)| xxh3_64(keys).to_le_bytes() == **sum);
        let (keys, _) = whole.with_context(|| format!("{} is cut short or damaged", path.display()))?;
        Ok(keys.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// Stores the rows that are `wanted` as of this export's date, from which the table then decays their counts.
    fn lay_over(&self, table: &Table, pass_bytes: u64, wanted: impl Fn(u64) -> bool) -> Result<()> {
        let (SaveHeader { kind, keys: count, date, .. }, rule) = (self.header, table.rule());
        let record_bytes = KEY_BYTES + rule.pulled_len() * size_of::<f32>();
        let per_pass = (pass_bytes / record_bytes as u64).max(1);
        load(&self.folder.join(ROWS), |file| {
            ensure!(
                kind != SaveKind::Full && self.header.rule.width == rule.width,
                "it is not this export's"
            );
            let mut file = Summed(file, Xxh3::new());
            SaveHeader::read(&mut file)?;
            let (mut bytes, mut keys) = (Vec::new(), PassKeys::new());
            for first in (0..count).step_by(per_pass as usize) {
                bytes.resize(per_pass.min(count - first) as usize * record_bytes, 0);
                file.read_exact(&mut bytes).context("it is cut short")?;
                let records = bytes.chunks_exact(record_bytes).filter_map(<[u8]>::split_first_chunk);
                let records = records.map(|(key, values)| (u64::from_le_bytes(*key), values));
                let (own_keys, values): (Vec<_>, Vec<_>) = records.filter(|(key, _)| wanted(*key)).unzip();
                keys.clear();
                keys.add(&own_keys)?;
                let rows = values.iter().flat_map(|values| {
                    values.as_chunks().0.iter().copied().map(f32::from_le_bytes).chain(SERVED_STATE)
                });
                let rows = Vec::from_iter(rows);
                table.feed_pass(&keys, date)?;
                table.begin_pass(&mut vec![0.0; rows.len()])?;
                table.end_pass(&rows)?;
            }
            let (found, mut stored) = (file.1.digest().to_le_bytes(), Vec::new());
            file.take(found.len() as u64 + 1).read_to_end(&mut stored)?;
            ensure!(stored == found, "it is cut short or damaged");
            date.map_or(Ok(()), |date| table.set_date(date))
        })
    }
}

/// Hashes what is read through it.
struct Summed<R>(R, Xxh3);

impl<R: Read> Read for Summed<R> {
    fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(bytes).inspect(|&count| self.1.update(&bytes[..count]))
    }
}

/// The exports in these folders, which must be a base and then each delta after its parent.
pub fn read(folders: &[impl AsRef<Path>]) -> Result<Vec<Link>> {
    let chain = folders.iter().map(|folder| Link::read(folder.as_ref())).collect::<Result<Vec<_>>>()?;
    let base = chain.first().context("expected the folder of an export")?;
    ensure!(
        base.manifest.kind == "base",
        "{} is a delta: the chain must start with a base",
        base.folder.display()
    );
    for (parent, delta) in chain.iter().zip(&chain[1..]) {
        let [earlier, later] = [parent, delta].map(|link| link.folder.display());
        ensure!(
            delta.manifest.kind == "delta",
            "{later} is a base, which has no parent: start the chain with it"
        );
        ensure!(delta.follows(parent)?, "the chain is broken: {earlier} is not the parent of {later}");
    }
    Ok(chain)
}

/// Fills an empty table, which may take this much `memory`, with the rows as of the last export.
pub fn fill(table: &Table, memory: Option<u64>, chain: &[Link]) -> Result<()> {
    let chain = &chain[chain.iter().rposition(|link| link.manifest.complete).unwrap_or(0)..];
    // A table cannot be told to drop a key, so a row that a later export drops never goes in.
    let mut last_removal = FxHashMap::default();
    for (position, link) in chain.iter().enumerate() {
        last_removal.extend(link.removed_keys()?.into_iter().map(|key| (key, position)));
    }
    // A row takes several times its record's bytes in the table, and a whole pass must fit there.
    let pass_bytes = memory.map_or(PASS_BYTES, |bytes| PASS_BYTES.min(bytes / 16));
    chain.iter().enumerate().try_for_each(|(position, link)| {
        link.lay_over(table, pass_bytes, |key| last_removal.get(&key).is_none_or(|&last| last <= position))
    })
}
