//! One long call, which another thread can watch and cancel.

use std::ffi::OsString;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use oarlock_fit::{AlreadyTrained, Cancel, Evaluation, Fitted, Observer, Progress, Start, TrainedModel};
use oarlock_messages::note;
use pyo3::prelude::*;

use crate::data::Rows;
use crate::errors::detached;

/// A tensor's name, its shape and the bytes of its `f32` values.
type Weight = (String, Vec<usize>, Vec<u8>);

fn weights_of(model: &TrainedModel) -> Result<Vec<Weight>> {
    let weights = model.weights()?.into_iter();
    Ok(weights.map(|(name, tensor)| (name, tensor.shape().to_vec(), tensor.as_bytes().to_vec())).collect())
}

#[derive(Default)]
struct Record {
    total_steps: Option<usize>,
    latest: Option<Progress>,
    /// NaN stands for an update that was skipped.
    losses: Vec<f64>,
    evaluations: Vec<Evaluation>,
}

#[pyclass(frozen, module = "oarlock._native")]
#[derive(Default)]
pub struct Job {
    pub cancel: Cancel,
    record: Mutex<Record>,
}

/// A training run, as the package's `Request` describes it.
#[derive(FromPyObject)]
struct Request {
    words: Vec<OsString>,
    data: Py<Rows>,
    eval_data: Option<Py<Rows>>,
    classes: Option<Vec<String>>,
    alone: bool,
    wants_weights: bool,
    command: String,
}

#[pymethods]
impl Job {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    #[pyo3(name = "cancel")]
    fn ask_to_stop(&self) {
        self.cancel.cancel();
    }

    /// Once the updates have begun: the latest one's number, the last one's, and the epoch.
    fn position(&self) -> Option<(usize, usize, usize)> {
        let record = self.record();
        let (step, epoch) = record.latest.map_or((0, 1), |latest| (latest.step, latest.epoch));
        Some((step, record.total_steps?, epoch))
    }

    /// The losses of this call's updates, after the first `skipped`.
    fn losses(&self, skipped: usize) -> Vec<f64> {
        self.record().losses.get(skipped..).unwrap_or_default().to_vec()
    }

    /// Trains, and gives the summary and the evaluations as JSON, and the weights if they are wanted.
    fn fit(&self, py: Python<'_>, request: Request) -> PyResult<(String, String, Vec<Weight>)> {
        detached(py, || {
            let (mut config, mut data) = oarlock::options::for_training(&request.words)?;
            (config.ranks.alone, config.eval_each_epoch) = (request.alone, true);
            config.run.command = request.command;
            data.data = Some(request.data.get().0.clone());
            data.eval_data = request.eval_data.as_ref().map(|rows| rows.get().0.clone());
            if let Some(classes) = request.classes {
                data.labels_are_classes = true;
                data.classes = if classes.is_empty() { data.classes } else { classes };
            }
            let (summary, weights) = match oarlock_fit::fit(&config, &data, &mut &*self, &self.cancel) {
                Ok(Fitted { summary, model, .. }) => {
                    let weights = if request.wants_weights { weights_of(&model)? } else { Vec::new() };
                    (serde_json::to_string(&summary)?, weights)
                }
                // A day's job that is retried succeeds, as on the command line.
                Err(error) => {
                    let retry: AlreadyTrained = error.downcast()?;
                    note(format_args!("Nothing to do: {retry}"));
                    (retry.summary.unwrap_or_else(|| "{}".into()), Vec::new())
                }
            };
            Ok((summary, serde_json::to_string(&self.record().evaluations)?, weights))
        })
    }
}

impl Job {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for &Job {
    fn started(&mut self, start: &Start) -> Result<()> {
        self.record().total_steps = start.is_first_rank.then_some(start.total_steps);
        Ok(())
    }

    fn updated(&mut self, progress: &Progress) -> Result<()> {
        let mut record = self.record();
        record.latest = Some(*progress);
        record.losses.push(progress.loss.unwrap_or(f64::NAN));
        Ok(())
    }

    fn evaluated(&mut self, evaluation: &Evaluation) -> Result<()> {
        self.record().evaluations.push(evaluation.clone());
        Ok(())
    }
}
