//! A `ctr` model's sparse table, as the commands use it.

mod date;

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
pub use date::calendar;
use oarlock_engine::extend::Communicator;
use oarlock_engine::{PassKeys, SparseTable};
use oarlock_pserver::{Client, ParameterClient, RemoteTable};
use oarlock_table::{Selection, Table};

use crate::cli::numbers::{self, Date, bytes, count, non_negative};
use crate::console::{counted, ensure_usage, note};
use crate::model::Model;

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Sparse table")]
pub struct StorageOptions {
    /// Memory for the table's rows, such as 8GiB; the rest go to disk [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    pub table_memory: Option<u64>,
    /// Where those rows go while the command runs [default: the temporary folder]
    #[arg(long, value_name = "DIR", requires = "table_memory")]
    pub table_folder: Option<PathBuf>,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Sparse table")]
pub struct TableOptions {
    /// The data's day, as 2026-03-01, 20260301 or a day's number; each new day decays shows and clicks
    #[arg(long, value_name = "D", value_parser = numbers::date)]
    pub date: Option<Date>,
    /// Accept a --date that is a year or more after the table's, or after today
    #[arg(long, requires = "date")]
    trust_date: bool,
    /// At the run's end, evict keys with a low score and keys long unseen
    #[arg(long)]
    pub shrink: bool,
    /// --shrink keeps a score (clicks + 0.1 other shows) from this [default: 0.8]
    #[arg(long, value_name = "SCORE", value_parser = non_negative, requires = "shrink")]
    shrink_score: Option<f64>,
    /// --shrink keeps a key unseen for up to this many days [default: 30]
    #[arg(long, value_name = "N", requires = "shrink")]
    shrink_days: Option<u32>,
    /// Rows whose keys make one working set, rounded up to whole updates [default: about a million keys]
    #[arg(long, value_name = "N", value_parser = count)]
    pub pass_rows: Option<usize>,
    #[command(flatten)]
    pub storage: StorageOptions,
}

impl TableOptions {
    /// Refuses a `--date` that cannot, or would hardly, follow the table's.
    pub fn check_date(&self, table_date: Option<u32>) -> Result<()> {
        self.date.map_or(Ok(()), |given| date::check(given, table_date, self.trust_date))
    }

    pub fn describe_shrinking(&self) -> Option<String> {
        self.shrink.then(|| format!("score {:?}, days {:?}", self.shrink_score, self.shrink_days))
    }
}

impl From<&StorageOptions> for TableOptions {
    fn from(StorageOptions { table_memory, table_folder }: &StorageOptions) -> Self {
        let storage = StorageOptions { table_memory: *table_memory, table_folder: table_folder.clone() };
        Self { storage, ..Self::default() }
    }
}

/// Every key, or every key that has changed, whatever its score and age.
pub fn unfiltered(selection: Selection) -> Selection {
    selection.min_score(0.0).max_unseen_days(u32::MAX).min_delta_score(0.0)
}

pub enum Store {
    Local(Box<Table>),
    Served(RemoteTable, Arc<Client>),
}

impl Store {
    /// The model's table, with the rows of `files`. None for a model that has no table.
    pub fn open(
        model: &Model,
        options: &TableOptions,
        files: &[PathBuf],
        servers: Option<&Arc<Client>>,
    ) -> Result<Option<Self>> {
        let Some(ctr) = model.ctr() else {
            ensure_usage!(
                *options == TableOptions::default(),
                "--date, --shrink, --pass-rows and --table-memory need a ctr model, but the model is {}",
                model.architecture
            );
            return Ok(None);
        };
        let mut builder = (Table::builder(ctr.rule()).decay(ctr.table_decay))
            .max_keys(ctr.table_max_keys.map(|keys| keys as u64))
            .memory_budget(options.storage.table_memory);
        if let Some(folder) = &options.storage.table_folder {
            builder = builder.scratch_folder(folder);
        }
        if let Some(score) = options.shrink_score {
            builder = builder.shrink_score(score as f32);
        }
        if let Some(days) = options.shrink_days {
            builder = builder.shrink_unseen_days(days);
        }
        let open = |path: &PathBuf| anyhow::Ok(BufReader::new(File::open(path)?));
        let cannot_load = |path: &PathBuf| format!("cannot load {}", path.display());
        let Some(client) = servers else {
            let mut table = builder.build()?;
            for path in files {
                table = open(path).and_then(|file| table.load(file)).with_context(|| cannot_load(path))?;
            }
            options.date.iter().try_for_each(|date| table.set_date(date.day)).context("--date")?;
            return Ok(Some(Self::Local(Box::new(table))));
        };
        let table = RemoteTable::open(client, &builder)?;
        for path in files {
            on_first_rank(client, || {
                open(path).and_then(|file| table.load(file)).with_context(|| cannot_load(path))
            })?;
        }
        if let Some(date) = options.date {
            let fed = table.feed_pass(&PassKeys::new(), Some(date.day));
            fed.and_then(|()| table.begin_pass(&mut []))
                .and_then(|()| table.end_pass(&[]))
                .context("--date")?;
        }
        Ok(Some(Self::Served(table, Arc::clone(client))))
    }

    pub fn table(&self) -> &dyn SparseTable {
        match self {
            Self::Local(table) => &**table,
            Self::Served(table, _) => table,
        }
    }

    pub fn keys(&self) -> Result<u64> {
        match self {
            Self::Local(table) => Ok(table.len()),
            Self::Served(table, _) => table.key_count(),
        }
    }

    /// Whether the table holds each of `keys.keys()`, as of the last pass that ended. Nothing changes.
    pub fn contains(&self, keys: &PassKeys) -> Result<Vec<bool>> {
        let rule = self.table().rule();
        let (mut rows, mut fresh) =
            (vec![0.0; keys.keys().len() * rule.row_len()], vec![0.0; rule.row_len()]);
        self.table().read(keys, &mut rows)?;
        // A key is stored once it has been shown, and from then on its row differs from a fresh one.
        let is_stored = |(&key, row): (&u64, &[f32])| {
            row[0] > 0.0 || {
                rule.fresh_row(key, &mut fresh);
                row != fresh
            }
        };
        Ok(keys.keys().iter().zip(rows.chunks_exact(rule.row_len())).map(is_stored).collect())
    }

    /// From here on, a delta holds only the keys that change.
    pub fn start_delta(&self) -> Result<()> {
        match self {
            Self::Local(table) => table.reset_delta_scores(unfiltered(Selection::base())),
            Self::Served(table, client) => on_first_rank(client, || table.start_delta()).map(drop),
        }
    }

    pub fn save(&self, writer: &mut dyn Write) -> Result<()> {
        match self {
            Self::Local(table) => table.save(writer).map(drop),
            Self::Served(table, _) => table.save(writer).map(drop),
        }
    }

    /// Does the shrinking, if asked for, and says what was evicted.
    pub fn finish(&self, options: &TableOptions, speaks: bool) -> Result<()> {
        let (evicted, removed) = match self {
            Self::Local(table) => (table.evicted(), options.shrink.then(|| table.shrink()).transpose()?),
            Self::Served(table, _) if !options.shrink => (table.evicted()?, None),
            Self::Served(table, client) => (table.evicted()?, on_first_rank(client, || table.shrink())?),
        };
        if speaks && evicted > 0 {
            note(format_args!(
                "Evicted {} to stay within --table-max-keys",
                counted(evicted as usize, "key")
            ));
        }
        if let Some(removed) = removed.filter(|_| speaks) {
            note(format_args!(
                "Shrinking removed {}, and left {}",
                counted(removed as usize, "key"),
                self.keys()?
            ));
        }
        Ok(())
    }
}

/// The ranks share the servers' table, so one changes it while the others wait.
fn on_first_rank<T>(client: &Client, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    let result = (client.world().rank() == 0).then(work).transpose()?;
    client.barrier("the upkeep of the table").map(|()| result)
}
