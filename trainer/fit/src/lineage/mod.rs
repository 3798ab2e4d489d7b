//! What a click model's table has been through: the run that it came from, and the rows that it has counted.
//!
//! Two things depend on those rows. A day's rows must be counted once, however often its job is retried. And with
//! `--cvm` the counts are inputs, so a row that they already hold would find its own label there.

mod fingerprint;

use anyhow::Result;
use oarlock_data::Source;
use oarlock_messages::ensure_usage;
use serde::{Deserialize, Serialize};

use crate::model::Model;
use crate::sparse::calendar;
use fingerprint::Fingerprint;
pub use fingerprint::Scan;

#[derive(Clone, Serialize, Deserialize)]
pub struct Lineage {
    /// The `--init-from` run.
    pub parent: Option<Parent>,
    pub history: History,
    /// Whether the last entry of the history is this run's.
    pub is_own_data_listed: bool,
}

/// The run that a click model's run began from, as far as a delta needs it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parent {
    pub id: String,
    /// The ids of the runs before it, oldest first.
    pub ancestors: Vec<String>,
    /// The checksum of its weights, by which an export from before there were ids is known.
    pub weights: String,
    pub date: Option<u32>,
    pub decay: f32,
}

/// The rows that a table has counted, over all the runs that it has been through.
#[derive(Clone, Serialize, Deserialize)]
pub struct History {
    /// Oldest first. Rows that had no date are listed only with `--cvm`.
    pub counted: Vec<Counted>,
    /// The features that were constant when the history began. A later run may scale them anew, and the same
    /// rows must keep their fingerprint, so it leaves them out.
    unread: Vec<usize>,
}

/// The training data of one run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Counted {
    /// The table's date at the time.
    pub date: Option<u32>,
    /// The data as the run's settings describe it.
    pub data: String,
    /// Absent for a run of format 1.
    pub fingerprint: Option<Fingerprint>,
    /// Whether `--steps` ended the run before its last row.
    pub is_partial: bool,
}

/// How a new run's data stands to some that was counted.
#[derive(PartialEq)]
pub enum Repeat {
    Whole,
    Part,
}

pub const LEAK: &str = "with --cvm a row would then find its own label in the counts";

/// Whether the model reads counts that hold labels. Only a label of two classes has clicks.
pub fn reads_clicks(model: &Model) -> bool {
    model.table().is_some_and(|table| table.cvm) && model.schema.has_clicks()
}

impl Counted {
    /// `data` describes the scanned rows as settings do.
    pub fn repeat(&self, data: &str, scan: &Scan) -> Option<Repeat> {
        let rows = self.fingerprint.as_ref();
        if self.data == data || rows.is_some_and(|rows| scan.equals(rows)) {
            return Some(if self.is_partial { Repeat::Part } else { Repeat::Whole });
        }
        rows.is_some_and(|rows| scan.overlaps(rows)).then_some(Repeat::Part)
    }

    /// Such as " for 2026-03-02", or nothing.
    pub fn when(&self) -> String {
        self.date.map(|day| format!(" for {}", calendar(day))).unwrap_or_default()
    }
}

impl History {
    pub fn new(model: &Model) -> Self {
        let unread = model.schema.scaling().map(|scaling| scaling.constant.clone());
        Self { counted: Vec::new(), unread: unread.unwrap_or_default() }
    }

    /// Reads `data`, and looks in it for the counted rows.
    pub fn scan(&self, data: &Source) -> Result<Scan> {
        Scan::of(data, &self.unread, self.counted.iter().filter_map(|it| it.fingerprint.as_ref()))
    }

    /// Whether `data` has rows of what was scanned as `part`.
    pub fn finds(&self, part: &Scan, data: &Source) -> Result<bool> {
        Ok(Scan::of(data, &self.unread, [&part.fingerprint])?.overlaps(&part.fingerprint))
    }

    /// Without `--cvm`, only the table's own date can come again, so the others need no fingerprint.
    pub fn forget_rows_before(&mut self, date: Option<u32>) {
        for counted in self.counted.iter_mut().filter(|counted| counted.date < date) {
            counted.fingerprint = None;
        }
    }

    /// Refuses to score a `--cvm` model on rows that its counts hold.
    pub fn check_unseen(&self, data: &Source, scan: &Scan) -> Result<()> {
        let seen =
            self.counted.iter().find(|it| it.fingerprint.as_ref().is_some_and(|rows| scan.overlaps(rows)));
        let when = seen.map(Counted::when).unwrap_or_default();
        ensure_usage!(
            seen.is_none(),
            "{} has rows that the model was trained on{when}, and {LEAK}: evaluate on other rows",
            data.name()
        );
        Ok(())
    }
}
