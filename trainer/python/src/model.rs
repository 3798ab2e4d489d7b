//! A trained model, loaded onto its places.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process;
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use oarlock::options::{Inference, for_inference};
use oarlock_fit::{Prediction, TrainedModel};
use oarlock_messages::note;
use pyo3::prelude::*;

use crate::data::Rows;
use crate::errors::detached;
use crate::job::Job;

#[pyclass(frozen, module = "oarlock._native")]
pub struct Model {
    /// The process that has the model's threads. One that is forked from it must load a model of its own.
    #[pyo3(get)]
    process: u32,
    /// Absent only while this is dropped.
    trained: Option<Mutex<TrainedModel>>,
}

#[pymethods]
impl Model {
    /// Loads one run, or a chain of exports.
    #[new]
    fn new(py: Python<'_>, folders: Vec<PathBuf>, are_exports: bool, words: Vec<OsString>) -> PyResult<Self> {
        detached(py, || {
            let Inference { places, storage, .. } = for_inference(&words)?;
            let trained = match (&folders[..], are_exports) {
                ([run], false) => TrainedModel::open(run, &places, &storage)?,
                _ => TrainedModel::open_exports(&folders, &places, &storage)?,
            };
            Ok(Self { process: process::id(), trained: Some(Mutex::new(trained)) })
        })
    }

    /// The bytes of the `f64` values of all rows, and the number of rows. They are the classes' probabilities, an
    /// amount, or an ONNX model's output.
    fn predict(
        &self,
        py: Python<'_>,
        job: &Job,
        rows: &Rows,
        words: Vec<OsString>,
        output: Option<String>,
    ) -> PyResult<(Vec<u8>, usize)> {
        self.with(py, job, &words, |model, Inference { read, .. }| {
            let (mut bytes, mut count) = (Vec::new(), 0);
            let mut add = |values: &mut dyn Iterator<Item = f64>| {
                values.for_each(|value| bytes.extend(value.to_ne_bytes()));
                count += 1;
                Ok(())
            };
            let unknown_keys = match &output {
                Some(name) => model.predict_output(name, &rows.0, read, |values| add(&mut widened(values))),
                None => model.predict(&rows.0, read, |prediction| match prediction {
                    Prediction::Class { probabilities: values, .. } | Prediction::Values(values) => {
                        add(&mut widened(values))
                    }
                    Prediction::Amount(amount) => add(&mut [amount].into_iter()),
                    other => bail!("cannot return {other:?}"),
                }),
            }?;
            if unknown_keys.are_any() {
                note(unknown_keys);
            }
            Ok((bytes, count))
        })
    }

    /// The summary, as JSON.
    fn evaluate(&self, py: Python<'_>, job: &Job, rows: &Rows, words: Vec<OsString>) -> PyResult<String> {
        self.with(py, job, &words, |model, Inference { read, group, .. }| {
            Ok(serde_json::to_string(&model.evaluate_in_groups(&rows.0, read, group.as_deref())?)?)
        })
    }
}

fn widened(values: &[f32]) -> impl Iterator<Item = f64> {
    values.iter().copied().map(f64::from)
}

impl Model {
    /// Calls from several threads take turns.
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        job: &Job,
        words: &[OsString],
        work: impl FnOnce(&mut TrainedModel, &Inference) -> Result<T> + Send,
    ) -> PyResult<T> {
        detached(py, || {
            let mut options = for_inference(words)?;
            options.read.cancel = job.cancel.clone();
            let trained = self.trained.as_ref().filter(|_| self.process == process::id());
            let locked = trained.context("the model belongs to another process")?.lock();
            work(&mut *locked.ok().context("an earlier call broke the model: load it again")?, &options)
        })
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        // In a forked child, dropping would wait for threads that are not there, and remove the parent's files.
        if self.process != process::id() {
            std::mem::forget(self.trained.take());
        }
    }
}
