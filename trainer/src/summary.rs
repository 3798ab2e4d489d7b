//! The result of a command, for people or as JSON.

use anyhow::Result;
use serde::Serialize;

use crate::console::{counted, print};
use crate::fit::Totals;
use crate::metrics::Scores;
use crate::sparse::Store;

#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub training: Option<Totals>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eval: Option<Scores>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<TableSummary>,
}

#[derive(Serialize)]
pub struct TableSummary {
    keys: u64,
}

impl TableSummary {
    pub fn of(store: Option<&Store>) -> Result<Option<Self>> {
        store.map(|store| Ok(Self { keys: store.keys()? })).transpose()
    }
}

impl Summary {
    pub fn print(&self, as_json: bool) -> Result<()> {
        if as_json {
            return print(serde_json::to_string(self)?);
        }
        if let Some(totals) = &self.training {
            let (steps, rows) = (counted(totals.steps, "step"), counted(totals.rows, "row"));
            print(format_args!("Trained {steps} on {rows} at {:.0} samples/s", totals.samples_per_second))?;
        }
        if let Some(table) = &self.table {
            print(format_args!("The table holds {}", counted(table.keys as usize, "key")))?;
        }
        let Some(scores) = &self.eval else { return Ok(()) };
        if scores.unknown_keys.are_any() {
            print(&scores.unknown_keys)?;
        }
        print(format_args!("Test {scores}"))
    }
}
