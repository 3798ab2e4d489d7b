//! What a click model's table has been through: the run that it came from, and the rows that it has counted.

mod fingerprint;
mod history;

pub use fingerprint::Scan;
pub use history::{Counted, History, LEAK, Repeat, reads_clicks};
use serde::{Deserialize, Serialize};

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
