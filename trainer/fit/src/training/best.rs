//! Keeping the weights that score best on the held-out rows.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use oarlock_engine::{Runtime, Snapshot, Tensor};
use oarlock_messages::cannot;

use crate::config::Config;
use crate::course::Course;
use crate::holdout::Holdout;
use crate::metrics::Scores;
use crate::model::Model;
use crate::run_folder::Origin;
use crate::sparse::Store;
use crate::summary::{Kept, Totals};

pub struct Best {
    pub holdout: Holdout,
    patience: Option<usize>,
    names: Vec<String>,
    pub held: Held,
    table_folder: PathBuf,
    /// Whether any rank may have to finish the run.
    keeps_own_table: bool,
}

/// What scored best. A clone stays as it is when something better is found.
#[derive(Clone, Default)]
pub struct Held {
    /// In the order of the names, once there has been an evaluation.
    pub weights: Arc<Vec<Tensor>>,
    /// The sparse table as it was then. It may be larger than memory. The file has no name, so that a kill leaves
    /// nothing behind, and the path reaches it through its descriptor.
    pub table: Option<Arc<(PathBuf, File)>>,
}

/// The name under which a checkpoint's state holds the best values of a weight.
fn stored_name(weight: &str) -> String {
    format!("{weight}@best")
}

impl Best {
    pub fn new(holdout: Holdout, model: &Model, config: &Config) -> Result<Self> {
        let table_folder = config.table.storage.table_folder.clone().unwrap_or_else(std::env::temp_dir);
        let names = model.weights().into_iter().map(|weight| weight.name).collect();
        let (held, keeps_own_table) = (Held::default(), config.ranks.min_ranks.is_some());
        let mut best =
            Self { holdout, patience: config.patience, names, held, table_folder, keeps_own_table };
        best.held.table = model.table().map(|_| best.empty_table()).transpose()?;
        Ok(best)
    }

    pub fn empty_table(&self) -> Result<Arc<(PathBuf, File)>> {
        let file =
            tempfile::tempfile_in(&self.table_folder).with_context(cannot("write to", &self.table_folder))?;
        Ok(Arc::new((format!("/proc/self/fd/{}", file.as_raw_fd()).into(), file)))
    }

    /// Takes over what a checkpoint has kept.
    pub fn resume(&mut self, checkpoint: &Origin, state: &Snapshot) -> Result<()> {
        let find = |name: &String| state.get(&stored_name(name)).cloned();
        self.held.weights = Arc::new(
            self.names.iter().map(find).collect::<Option<_>>().context("the best weights are missing")?,
        );
        let Some(mut table) = self.held.table.as_deref().map(|(_, file)| file) else { return Ok(()) };
        let path = checkpoint.best_table_file();
        File::open(&path)
            .and_then(|mut file| io::copy(&mut file, &mut table))
            .with_context(cannot("copy", &path))?;
        Ok(())
    }

    /// Scores the weights of the moment, and keeps them if none were better by more than the tolerance.
    pub fn judge(
        &mut self,
        runtime: &mut Runtime,
        store: Option<&Store>,
        course: &Course,
        totals: &mut Totals,
    ) -> Result<Scores> {
        let scores =
            self.holdout.score(runtime, store, course.batch).context("cannot score the held-out rows")?;
        ensure!(!scores.loss.is_nan(), "every held-out row has the weight 0: give a larger --validation");
        let (step, mut loss, mut evaluations_since) = (totals.steps, scores.loss, 0);
        if let Some(kept) = totals.kept.as_mut().filter(|kept| kept.loss <= scores.loss) {
            kept.evaluations_since += 1;
            if scores.loss >= kept.loss * (1.0 + self.holdout.tolerance) {
                return Ok(scores);
            }
            (loss, evaluations_since) = (kept.loss, kept.evaluations_since);
        }
        self.held.weights =
            Arc::new(self.names.iter().map(|name| runtime.parameter(name)).collect::<Result<_>>()?);
        if self.held.table.is_some() {
            self.held.table = Some(self.empty_table()?);
        }
        // The ranks share the servers' table, which the first alone saves and loads.
        let is_own = |store: &&Store| {
            matches!(store, Store::Local(_)) || runtime.world().rank() == 0 || self.keeps_own_table
        };
        if let Some((store, table)) = store.filter(is_own).zip(self.table()) {
            let mut file = BufWriter::new(File::create(table).with_context(cannot("write", table))?);
            store
                .save(&mut file)
                .and_then(|()| Ok(file.flush()?))
                .context("cannot keep the best table in a temporary file: see --table-folder")?;
        }
        let epoch = step.div_ceil(course.steps_per_epoch());
        totals.kept = Some(Kept { step, epoch, loss, evaluations_since });
        Ok(scores)
    }

    pub fn has_lost_patience(&self, totals: &Totals) -> bool {
        totals.kept.zip(self.patience).is_some_and(|(kept, patience)| kept.evaluations_since >= patience)
    }

    /// The file with the best table, if the model has a table.
    pub fn table(&self) -> Option<&Path> {
        self.held.table.as_deref().map(|(path, _)| path.as_path())
    }

    pub fn add_to(&self, state: &mut Snapshot) {
        for (name, tensor) in self.names.iter().zip(&*self.held.weights) {
            state.insert(&stored_name(name), tensor.clone());
        }
    }

    pub fn set_weights(&self, runtime: &mut Runtime) -> Result<()> {
        self.names
            .iter()
            .zip(&*self.held.weights)
            .try_for_each(|(name, tensor)| runtime.set_parameter(name, tensor))
    }
}
