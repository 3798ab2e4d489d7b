//! What a finished run and a checkpoint both say of themselves.

use anyhow::Result;
use oarlock_data::Source;
use serde::{Deserialize, Serialize};

use crate::lineage::{Counted, History, Lineage, Parent, reads_clicks};
use crate::model::Model;
use crate::recipe::Recipe;
use crate::settings::{Settings, data_of, date_of};

#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub settings: Settings,
    pub recipe: Recipe,
    /// A digest of the weights that `--init` or `--init-from` gave the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_from: Option<String>,
    pub model: Model,
    /// Absent for a dense model, and in format 1, which knew a run's past only by `started_from`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Lineage>,
}

impl Description {
    pub fn parent(&self) -> Option<&Parent> {
        self.lineage.as_ref()?.parent.as_ref()
    }

    /// The ids of the runs that this one descends from, oldest first.
    pub fn ancestors(&self) -> Vec<String> {
        match &self.lineage {
            Some(lineage) => {
                lineage.parent.iter().flat_map(|it| it.ancestors.iter().chain([&it.id])).cloned().collect()
            }
            None => self.started_from.iter().cloned().collect(),
        }
    }

    /// The rows that the run's table has counted. Of a run of format 1, only its own data is known.
    pub fn history(&self) -> History {
        if let Some(lineage) = &self.lineage {
            return lineage.history.clone();
        }
        let (date, data) = (date_of(&self.settings), data_of(&self.settings).to_owned());
        let mut history = History::new(&self.model);
        history.counted.push(Counted { date, data, fingerprint: None, is_partial: false });
        history
    }

    /// Refuses evaluation data whose labels this run's model could read from its inputs.
    pub fn check_evaluation(&self, data: &Source) -> Result<()> {
        let history = self.history();
        if !reads_clicks(&self.model) || history.counted.iter().all(|counted| counted.fingerprint.is_none()) {
            return Ok(());
        }
        history.check_unseen(data, &history.scan(data)?)
    }
}
