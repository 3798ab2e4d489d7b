//! Using a model whose training is over.

use std::path::{Path, PathBuf};

use anyhow::Result;
use oarlock_data::{Loss, ReadOptions, Source};
use oarlock_engine::{Runtime, Tensor};
use oarlock_messages::{counted, note};

use crate::config::{PlaceOptions, StorageOptions, TableOptions};
use crate::description::Description;
use crate::disk::{Written, output};
use crate::groups::check_ranks_rows;
use crate::inference::Predictor;
use crate::metrics::Classification;
use crate::model::Model;
use crate::ranks::Ranks;
use crate::sparse::Store;
use crate::summary::Summary;
use crate::unknown_keys::UnknownKeys;
use crate::{outputs, run_folder, weights};

/// A model with its weights, from [`fit`](crate::fit) or from a run's folder.
///
/// One that several ranks have trained still spans them, so they must all make the same calls.
pub struct TrainedModel {
    pub(crate) description: Description,
    pub(crate) runtime: Runtime,
    pub(crate) store: Option<Store>,
    /// The runtime and the store may reach other processes through these, so they are dropped last.
    pub(crate) ranks: Ranks,
    /// The files that it was loaded from, which no output may replace.
    pub(crate) files: Vec<PathBuf>,
}

/// What a model says of one row.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Prediction<'a> {
    /// The verdict of a classifier.
    Class {
        /// The most likely class, as a position in [`TrainedModel::classes`].
        index: usize,
        /// The probability of each class.
        probabilities: &'a [f32],
    },
    /// An amount, in the label's own units.
    Amount(f64),
    /// An output of an ONNX model as it stands. One with its own loss predicts its first other output.
    Values(&'a [f32]),
}

impl TrainedModel {
    /// Loads the finished run in `folder` onto some places.
    pub fn open(folder: &Path, places: &PlaceOptions, storage: &StorageOptions) -> Result<Self> {
        storage.check()?;
        let mut runtime = places.runtime()?;
        let run = run_folder::open(folder)?;
        let model = &run.description.model;
        weights::load(&run.folder.join(run_folder::WEIGHTS), model, &mut runtime)?;
        let table = TableOptions { storage: storage.clone(), ..TableOptions::default() };
        let store = Store::open(model, &table, run.table_file().as_deref(), None)?;
        let files = run_folder::files(folder);
        Ok(Self { description: run.description, runtime, store, ranks: Ranks::Alone, files })
    }

    /// The names of the classes. A model of amounts has none.
    pub fn classes(&self) -> Vec<&str> {
        self.description.model.schema.class_names()
    }

    /// The dense weights by name, as `weights.safetensors` holds them.
    pub fn weights(&self) -> Result<Vec<(String, Tensor)>> {
        weights::tensors(&self.description.model, &self.runtime)
    }

    /// Scores the model on the labelled rows in a file or folder.
    pub fn evaluate(&mut self, data: &Path, read: &ReadOptions) -> Result<Summary> {
        self.evaluate_in_groups(data, read, None)
    }

    /// The same. With a `group`, it also scores the order of the rows that have one value in that column.
    pub fn evaluate_in_groups(
        &mut self,
        data: &Path,
        read: &ReadOptions,
        group: Option<&str>,
    ) -> Result<Summary> {
        let model = &self.description.model;
        group.iter().try_for_each(|_| check_ranks_rows(model))?;
        let rows = oarlock_data::load_to_score(&model.schema, data, read, group)?;
        model.check_ids(&rows)?;
        self.description.check_evaluation(&rows)?;
        let eval = Some(self.predictor()?.score(&rows)?);
        Ok(Summary {
            training: None,
            eval,
            validation: None,
            importances: Vec::new(),
            table: self.store.as_ref().map(Store::summary).transpose()?,
        })
    }

    /// Calls `visit` for each row in a file or folder, in order. The rows need no labels.
    pub fn predict(
        &mut self,
        data: &Path,
        read: &ReadOptions,
        mut visit: impl FnMut(Prediction<'_>) -> Result<()>,
    ) -> Result<UnknownKeys> {
        if self.description.model.loss == Loss::Own {
            let name = outputs::predicted(&self.description.model)?.to_owned();
            return self.predict_output(&name, data, read, |values| visit(Prediction::Values(values)));
        }
        let rows = self.read_unlabelled(data, read)?;
        self.predict_rows(&rows, visit)
    }

    /// As [`predict`](Self::predict), for the named output of an ONNX model. The rows need only the inputs
    /// that lead there.
    pub fn predict_output(
        &mut self,
        name: &str,
        data: &Path,
        read: &ReadOptions,
        mut visit: impl FnMut(&[f32]) -> Result<()>,
    ) -> Result<UnknownKeys> {
        let model = self.description.model.for_output(name)?;
        let rows = read_rows(&model, data, read)?;
        let mut predictor =
            Predictor::new(&model, &mut self.runtime, self.store.as_ref(), self.description.recipe.batch)?;
        predictor.for_each_row(&rows, |values, _, _| visit(values))
    }

    /// Writes a CSV file with a line for each row, and a column for each value of the named output.
    pub fn write_output(&mut self, name: &str, data: &Path, read: &ReadOptions, out: &Path) -> Result<()> {
        output::check_apart("--out", out, self.files.iter().chain([&data.to_owned()]))?;
        let model = self.description.model.for_output(name)?;
        let (rows, mut unknown_keys) = (read_rows(&model, data, read)?, UnknownKeys::default());
        let mut predictor =
            Predictor::new(&model, &mut self.runtime, self.store.as_ref(), self.description.recipe.batch)?;
        let written = output::write(out, |file| {
            outputs::write_csv(&mut predictor, &model, name, &rows, file).map(|it| unknown_keys = it)
        })?;
        announce(written, unknown_keys, &rows, out);
        Ok(())
    }

    /// Writes a CSV file with a line for each row: the prediction, and then the probabilities of any classes.
    pub fn write_predictions(&mut self, data: &Path, read: &ReadOptions, out: &Path) -> Result<()> {
        if self.description.model.loss == Loss::Own {
            let name = outputs::predicted(&self.description.model)?.to_owned();
            return self.write_output(&name, data, read, out);
        }
        output::check_apart("--out", out, self.files.iter().chain([&data.to_owned()]))?;
        let rows = self.read_unlabelled(data, read)?;
        let classes: Vec<_> = self.classes().into_iter().map(as_plain_text).collect();
        let is_narrow = self.description.model.schema.amount_spread().is_none_or(|spread| spread.fits_f32());
        let mut unknown_keys = UnknownKeys::default();
        let written = output::write(out, |file| {
            let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(file);
            csv.write_field("prediction")?;
            csv.write_record(self.classes().iter().map(|class| format!("p_{class}")))?;
            unknown_keys = self.predict_rows(&rows, |prediction| {
                Ok(match prediction {
                    Prediction::Class { index, probabilities } => {
                        csv.serialize((&classes[index], probabilities))
                    }
                    Prediction::Amount(amount) if is_narrow => csv.serialize([amount as f32]),
                    Prediction::Amount(amount) => csv.serialize([amount]),
                    Prediction::Values(values) => csv.serialize(values),
                }?)
            })?;
            Ok(csv.flush()?)
        })?;
        announce(written, unknown_keys, &rows, out);
        Ok(())
    }

    fn read_unlabelled(&self, data: &Path, read: &ReadOptions) -> Result<Source> {
        read_rows(&self.description.model, data, read)
    }

    fn predictor(&mut self) -> Result<Predictor<'_>> {
        let Description { model, recipe, .. } = &self.description;
        Predictor::new(model, &mut self.runtime, self.store.as_ref(), recipe.batch)
    }

    fn predict_rows(
        &mut self,
        rows: &Source,
        mut visit: impl FnMut(Prediction<'_>) -> Result<()>,
    ) -> Result<UnknownKeys> {
        let (classes, spread) = (self.classes().len(), self.description.model.schema.amount_spread());
        let mut probabilities = Vec::new();
        self.predictor()?.for_each_row(rows, |logits, _, _| {
            if classes == 0 {
                return visit(Prediction::Amount(
                    spread.map_or(logits[0].into(), |it| it.restore(logits[0])),
                ));
            }
            let verdict = Classification::new(logits);
            probabilities.clear();
            probabilities.extend((0..classes).map(|class| verdict.log_probability(class).exp() as f32));
            visit(Prediction::Class { index: verdict.class, probabilities: &probabilities })
        })
    }
}

fn read_rows(model: &Model, data: &Path, read: &ReadOptions) -> Result<Source> {
    let rows = oarlock_data::load(&model.schema, data, read, false)?;
    model.check_ids(&rows).map(|()| rows)
}

fn announce(written: Written, unknown_keys: UnknownKeys, rows: &Source, out: &Path) {
    if written == Written::All {
        if unknown_keys.are_any() {
            note(unknown_keys);
        }
        note(format_args!("Wrote {} to {}", counted(rows.rows(), "prediction"), out.display()));
    }
}

/// Keeps a spreadsheet from running a class name as a formula.
fn as_plain_text(name: &str) -> String {
    let is_number = name.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = name.len() > 1 && name.starts_with(['=', '+', '-', '@']) && !is_number;
    if is_formula { format!("'{name}") } else { name.to_owned() }
}
