//! The rows that the memory budget has no room for. A row in memory overrides its copy here.

pub(crate) mod scratch;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fjall::config::{
    BlockSizePolicy, BloomConstructionPolicy, CompressionPolicy, FilterPolicy, FilterPolicyEntry,
    PartitioningPolicy, PinningPolicy,
};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode, Slice};
use scratch::ScratchFolder;

use crate::filter::Filter;
use crate::record::{self, STAMP};

/// A lookup asks every file that is not yet merged, so writing waits while there are more than this.
const MOST_UNMERGED_FILES: usize = 16;
/// The fractions of the memory budget that go to the store's cache and to the filter.
const CACHE_SHARE: u64 = 64;
const FILTER_SHARE: u64 = 16;
/// Added to the cache whatever the budget, so that the blocks of one lookup are there for the next.
const LEAST_CACHE: u64 = 2 << 20;

pub(crate) struct Disk {
    /// Opened by the first write. Declared first, so that it closes before its folder goes.
    store: Option<Store>,
    folder: ScratchFolder,
    budget: u64,
}

pub(crate) enum Edit {
    Keep,
    Replace,
    Delete,
}

struct Store {
    rows: Keyspace,
    database: Database,
    filter: Filter,
}

impl Disk {
    /// What the disk tier takes of a memory budget.
    pub fn share_of(budget: u64) -> u64 {
        budget / CACHE_SHARE + budget / FILTER_SHARE
    }

    pub fn new(parent: &Path, budget: u64) -> Result<Self> {
        let folder = std::fs::create_dir_all(parent)
            .and_then(|()| ScratchFolder::new(parent, "oarlock-table-"))
            .with_context(|| format!("cannot make the table's scratch folder in {}", parent.display()))?;
        Ok(Self { store: None, folder, budget })
    }

    pub fn is_used(&self) -> bool {
        self.store.is_some()
    }

    pub fn bytes(&self) -> u64 {
        self.store.as_ref().map_or(0, |store| store.rows.disk_space())
    }

    pub fn open(&mut self) -> Result<()> {
        if self.store.is_none() {
            self.store = Some(self.checked(Store::open(self.folder.path(), self.budget))?);
        }
        Ok(())
    }

    #[inline]
    pub fn prefetch(&self, key: u64) {
        self.store.as_ref().inspect(|store| store.filter.prefetch(key));
    }

    /// Fills `record` if the key is here. Ascending keys are found fastest.
    pub fn get(&self, key: u64, record: &mut [u32]) -> Result<bool> {
        let Some(store) = self.store.as_ref().filter(|store| store.filter.may_hold(key)) else {
            return Ok(false);
        };
        let Some(value) = self.checked(store.rows.get(key.to_be_bytes()))? else { return Ok(false) };
        self.decode(&key.to_be_bytes(), &value, record)?;
        Ok(true)
    }

    /// Visits the records, of `words` each, in key order. It does not see what is written meanwhile.
    pub fn scan(&self, words: usize, mut visit: impl FnMut(&mut [u32]) -> Result<()>) -> Result<()> {
        let mut record = vec![0; words];
        for entry in self.store.iter().flat_map(|store| store.rows.iter()) {
            let (key, value) = self.checked(entry.into_inner())?;
            self.decode(&key, &value, &mut record)?;
            visit(&mut record)?;
        }
        Ok(())
    }

    /// Applies all the changes that `produce` gives, in ascending key order, or none. A change is a
    /// key's new record, or `None` to delete it.
    pub fn write(
        &self,
        produce: impl FnOnce(&mut dyn FnMut(u64, Option<&[u32]>) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let store = self.store.as_ref().context("the table's disk store is not open")?;
        while store.rows.l0_table_count() > MOST_UNMERGED_FILES && store.database.active_compactions() > 0 {
            // This reports a merge that failed in the background.
            self.checked(store.database.persist(PersistMode::Buffer))?;
            std::thread::sleep(Duration::from_millis(5));
        }
        self.checked(store.database.persist(PersistMode::Buffer))?;
        // Started by the first change, since an empty batch would leave a file behind.
        let mut batch = None;
        produce(&mut |key, record| {
            let batch = match &mut batch {
                Some(batch) => batch,
                None => batch.insert(self.checked(store.rows.start_ingestion())?),
            };
            if record.is_some() {
                store.filter.add(key);
            }
            let key = Slice::new(&key.to_be_bytes());
            self.checked(match record {
                Some(record) => batch.write(key, Slice::new(bytemuck::cast_slice(&record[STAMP..]))),
                None => batch.write_tombstone(key),
            })
        })?;
        batch.map_or(Ok(()), |batch| self.checked(batch.finish()))
    }

    /// Scans the records, and applies all that `edit` decides for them, or nothing. The filter is built
    /// anew, so that deleted keys do not fill it.
    pub fn rewrite(&self, words: usize, mut edit: impl FnMut(&mut [u32]) -> Edit) -> Result<()> {
        let Some(Store { filter, .. }) = &self.store else { return Ok(()) };
        filter.fill(false);
        let outcome = self.write(|write| {
            self.scan(words, |record| match edit(record) {
                Edit::Keep => {
                    filter.add(record::key(record));
                    Ok(())
                }
                Edit::Replace => write(record::key(record), Some(record)),
                Edit::Delete => write(record::key(record), None),
            })
        });
        outcome.inspect_err(|_| filter.fill(true))
    }

    fn decode(&self, key: &[u8], value: &[u8], record: &mut [u32]) -> Result<()> {
        let damaged = || format!("the table's disk store in {} is damaged", self.folder.path().display());
        record::set_key(record, u64::from_be_bytes(key.try_into().with_context(damaged)?));
        let rest = bytemuck::cast_slice_mut(&mut record[STAMP..]);
        ensure!(rest.len() == value.len(), damaged());
        rest.copy_from_slice(value);
        Ok(())
    }

    fn checked<T>(&self, result: fjall::Result<T>) -> Result<T> {
        result.map_err(|error| {
            let cause = match error {
                fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => error.into(),
                fjall::Error::Poisoned => anyhow!("a write in the background failed; is the disk full?"),
                other => anyhow!("{other}"),
            };
            cause.context(format!("the table's disk store in {} failed", self.folder.path().display()))
        })
    }
}

impl Store {
    fn open(folder: &Path, budget: u64) -> fjall::Result<Self> {
        let database = Database::builder(folder)
            .cache_size(budget / CACHE_SHARE + LEAST_CACHE)
            .worker_threads(1)
            .max_cached_files(Some(256))
            .open()?;
        // Filters and indexes are cut into blocks that pass through the cache, so memory does not grow
        // with the store. Lookups come sorted, and load each block once.
        let options = || {
            KeyspaceCreateOptions::default()
                .filter_policy(FilterPolicy::all(FilterPolicyEntry::Bloom(
                    BloomConstructionPolicy::BitsPerKey(10.0),
                )))
                .filter_block_partitioning_policy(PartitioningPolicy::all(true))
                .index_block_partitioning_policy(PartitioningPolicy::all(true))
                .filter_block_pinning_policy(PinningPolicy::all(false))
                .index_block_pinning_policy(PinningPolicy::all(false))
                .data_block_size_policy(BlockSizePolicy::all(2048))
                .data_block_compression_policy(CompressionPolicy::disabled())
        };
        Ok(Self {
            rows: database.keyspace("rows", options)?,
            database,
            filter: Filter::new(budget / FILTER_SHARE),
        })
    }
}
