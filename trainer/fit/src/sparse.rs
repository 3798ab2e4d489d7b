//! A model's sparse table, in this process or on the servers, and its date.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use chrono::{Days, NaiveDate};
use oarlock_engine::extend::Communicator;
use oarlock_engine::{PassKeys, SparseTable};
use oarlock_messages::{counted, ensure_usage, note};
use oarlock_pserver::{Client, ParameterClient, RemoteTable};
use oarlock_table::{Selection, Table};

use crate::config::{Date, TableOptions};
use crate::disk::load;
use crate::model::Model;
use crate::summary::TableSummary;

/// Every key, or every key that has changed, whatever its score and age.
pub fn unfiltered(selection: Selection) -> Selection {
    selection.min_score(0.0).max_unseen_days(u32::MAX).min_delta_score(0.0)
}

pub enum Store {
    Local(Box<Table>),
    Served(RemoteTable, Arc<Client>),
}

impl Store {
    /// The model's table, with the rows of any `saved` one. None for a model that has no table.
    pub fn open(
        model: &Model,
        options: &TableOptions,
        saved: Option<&Path>,
        servers: Option<&Arc<Client>>,
    ) -> Result<Option<Self>> {
        let Some(settings) = model.table() else {
            ensure_usage!(
                *options == TableOptions::default(),
                "--date, --shrink, --pass-rows and --table-memory need a ctr model, or an ONNX model on the \
                 sparse table, but the model is {}",
                model.architecture
            );
            return Ok(None);
        };
        let mut builder = (Table::builder(settings.rule()).decay(settings.table_decay))
            .max_keys(settings.table_max_keys.map(|keys| keys as u64))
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
        let Some(client) = servers else {
            let mut table = builder.build()?;
            if let Some(path) = saved {
                table = load(path, |file| table.load(file))?;
            }
            options.date.iter().try_for_each(|date| table.set_date(date.day)).context("--date")?;
            return Ok(Some(Self::Local(Box::new(table))));
        };
        let table = RemoteTable::open(client, &builder)?;
        if let Some(path) = saved {
            on_first_rank(client, || load(path, |file| table.load(file)))?;
        }
        if let Some(date) = &options.date {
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

    pub fn summary(&self) -> Result<TableSummary> {
        Ok(TableSummary { keys: self.keys()? })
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

/// A wrong year moves a date by at least this.
const YEAR: u32 = 365;
/// 2026-12-01. A clock that says less than this has not been set.
const EARLIEST_TODAY: u32 = 20_788;

/// A day's number as a calendar date.
pub fn calendar(day: u32) -> NaiveDate {
    NaiveDate::default().checked_add_days(Days::new(day.into())).unwrap_or(NaiveDate::MAX)
}

/// Refuses a `--date` that is probably a slip. Its decay and eviction could not be undone, and no later run could
/// go back before it.
///
/// Only a table's first date is compared with the clock, so old days can be replayed on any machine.
pub fn check_date(options: &TableOptions, table_date: Option<u32>) -> Result<()> {
    let (Some(Date { day, typed }), is_trusted) = (options.date.clone(), options.trust_date) else {
        return Ok(());
    };
    let given = format!("--date {typed} is {} (day {day})", calendar(day));
    let advice = "write the date as 2026-03-01, or add --trust-date if it is right";
    let Some(last) = table_date else {
        ensure_usage!(is_trusted || day <= today() + YEAR, "{given}, more than a year from now: {advice}");
        return Ok(());
    };
    let table = format!("the table's date, {} (day {last})", calendar(last));
    ensure!(day >= last, "{given}, before {table}: the date cannot go back");
    ensure_usage!(is_trusted || day - last < YEAR, "{given}, {} days after {table}: {advice}", day - last);
    Ok(())
}

fn today() -> u32 {
    let seconds = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
    ((seconds / 86_400) as u32).max(EARLIEST_TODAY)
}
