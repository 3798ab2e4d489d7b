//! The rows that the memory budget has no room for. A row in memory overrides its copy here.
//!
//! Each move to disk writes a sorted *run*, and runs are merged so that they stay few. A general store
//! looks up one key at a time, and relies on a cache that grows with it. This one takes a pass's keys
//! together, in order, and needs none.

mod blocks;
mod layout;
mod merge;
mod run;
mod runs;
pub(crate) mod scratch;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use blocks::Sought;
use layout::Layout;
use merge::Merge;
use run::RunWriter;
use runs::Runs;
use scratch::ScratchFolder;

use crate::filter::Filter;
use crate::record;

/// The fraction of the memory budget that goes to the filter.
const FILTER_SHARE: u64 = 16;

pub(crate) struct Disk {
    /// Declared first, so that they close before their folder goes.
    runs: Runs,
    /// Made by the first write.
    filter: Option<Filter>,
    folder: ScratchFolder,
    layout: Layout,
    budget: u64,
}

impl Disk {
    /// What the disk tier takes of a memory budget.
    pub fn share_of(budget: u64) -> u64 {
        budget / FILTER_SHARE
    }

    /// For records of `words` each.
    pub fn new(parent: &Path, budget: u64, words: usize) -> Result<Self> {
        let folder = std::fs::create_dir_all(parent)
            .and_then(|()| ScratchFolder::new(parent, "oarlock-table-"))
            .with_context(|| format!("cannot make the table's scratch folder in {}", parent.display()))?;
        Ok(Self { runs: Runs::default(), filter: None, folder, layout: Layout::new(words), budget })
    }

    pub fn is_used(&self) -> bool {
        !self.runs.all().is_empty()
    }

    pub fn bytes(&self) -> u64 {
        self.runs.bytes()
    }

    /// Gives the index and the record of those of the ascending `keys` that are here, in any order.
    pub fn get(
        &self,
        keys: impl ExactSizeIterator<Item = u64> + Clone,
        mut found: impl FnMut(usize, &[u32]),
    ) -> Result<()> {
        let Some(filter) = &self.filter else { return Ok(()) };
        keys.clone().for_each(|key| filter.prefetch(key));
        let count = keys.len();
        let likely = keys.enumerate().filter(|&(_, key)| filter.may_hold(key));
        let mut sought: Vec<_> = likely.map(|(index, key)| Sought { key, index, block: 0 }).collect();
        let (mut is_found, mut buffer) = (vec![false; count], Vec::new());
        for run in self.runs.all().iter().rev() {
            self.checked(run.find(&mut sought, &mut buffer, |index, record| {
                is_found[index] = true;
                found(index, record);
            }))?;
            sought.retain(|one| !is_found[one.index]);
        }
        Ok(())
    }

    /// Visits the records in key order.
    pub fn scan(&self, mut visit: impl FnMut(&[u32]) -> Result<()>) -> Result<()> {
        let mut merge = Merge::new(self.runs.all());
        while let Some(record) = self.checked(merge.next())? {
            visit(record)?;
        }
        Ok(())
    }

    /// Does the upkeep that is due when this many rows enter memory.
    pub fn merge_some(&mut self, new_rows: usize) -> Result<()> {
        let outcome = self.runs.merge_some(self.folder.path(), new_rows);
        self.checked(outcome)
    }

    /// Stores all the records that `produce` gives, some at a time and in ascending key order, or none.
    pub fn write(
        &mut self,
        produce: impl FnOnce(&mut dyn FnMut(&[u32]) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        self.filter.get_or_insert_with(|| Filter::new(Self::share_of(self.budget)));
        let mut writer = RunWriter::new(self.folder.path(), self.layout);
        produce(&mut |records| {
            let mut records = records.chunks_exact(self.layout.words);
            self.filter.iter().for_each(|filter| filter.add_all(records.clone().map(record::key)));
            self.checked(records.try_for_each(|record| writer.add(record)))
        })?;
        let run = self.checked(writer.finish())?;
        self.runs.add(run);
        Ok(())
    }

    /// Lets `edit` change each record and say whether it stays. All of that is applied, or nothing. The
    /// filter is built anew, so that deleted keys do not fill it.
    pub fn rewrite(&mut self, mut edit: impl FnMut(&mut [u32]) -> bool) -> Result<()> {
        let Some(filter) = &self.filter else { return Ok(()) };
        filter.fill(false);
        let outcome = self.runs.rewrite(self.folder.path(), |record| {
            let stays = edit(record);
            if stays {
                filter.add(record::key(record));
            }
            stays
        });
        self.checked(outcome).inspect_err(|_| filter.fill(true))
    }

    #[inline]
    fn checked<T>(&self, result: io::Result<T>) -> Result<T> {
        result.with_context(|| format!("the table's disk store in {} failed", self.folder.path().display()))
    }
}
