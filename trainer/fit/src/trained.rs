//! Using a model whose training is over.

use std::path::{Path, PathBuf};

use anyhow::Result;
use oarlock_data::{Data, Loss, ReadOptions, Source};
use oarlock_engine::{Runtime, Tensor};
use oarlock_messages::{counted, note};

use crate::config::{PlaceOptions, StorageOptions, TableOptions};
use crate::description::Description;
use crate::disk::{Written, output};
use crate::groups::check_ranks_rows;
use crate::inference::Predictor;
use crate::metrics::Classification;
use crate::model::Model;
use crate::outputs::{self, Columns, Prediction, WriteOptions};
use crate::ranks::Ranks;
use crate::sparse::Store;
use crate::summary::Summary;
use crate::unknown_keys::UnknownKeys;
use crate::{run_folder, weights};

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

    /// Scores the model on the labelled rows in a file, a folder or a frame.
    pub fn evaluate(&mut self, data: impl Into<Data>, read: &ReadOptions) -> Result<Summary> {
        self.evaluate_in_groups(data, read, None)
    }

    /// The same. With a `group`, it also scores the order of the rows that have one value in that column.
    pub fn evaluate_in_groups(
        &mut self,
        data: impl Into<Data>,
        read: &ReadOptions,
        group: Option<&str>,
    ) -> Result<Summary> {
        let model = &self.description.model;
        group.iter().try_for_each(|_| check_ranks_rows(model))?;
        let rows = oarlock_data::load_to_score(&model.schema, &data.into(), read, group)?;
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

    /// Calls `visit` for each row of the data, in order. The rows need no labels.
    pub fn predict(
        &mut self,
        data: impl Into<Data>,
        read: &ReadOptions,
        visit: impl FnMut(Prediction<'_>) -> Result<()>,
    ) -> Result<UnknownKeys> {
        self.predict_as(None, &data.into(), read, visit)
    }

    /// As [`predict`](Self::predict), for the named output of an ONNX model. The rows need only the inputs
    /// that lead there.
    pub fn predict_output(
        &mut self,
        name: &str,
        data: impl Into<Data>,
        read: &ReadOptions,
        mut visit: impl FnMut(&[f32]) -> Result<()>,
    ) -> Result<UnknownKeys> {
        self.predict_as(Some(name), &data.into(), read, |prediction| match prediction {
            Prediction::Values(values) => visit(values),
            _ => Ok(()),
        })
    }

    /// Writes a file with a row for each row of the data: any kept columns, the prediction, and then the
    /// probabilities of any classes. It is Parquet if `out` ends in `.parquet`, and otherwise CSV.
    pub fn write_predictions(
        &mut self,
        data: impl Into<Data>,
        read: &ReadOptions,
        out: &Path,
        options: &WriteOptions,
    ) -> Result<()> {
        let data = data.into();
        output::check_apart("--out", out, self.files.iter().chain(&data.path().map(Path::to_owned)))?;
        let output = self.output(options.output.as_deref())?;
        let model = output.as_ref().map_or(&self.description.model, |(_, model)| model);
        let (rows, kept) = match &options.keep[..] {
            [] => (oarlock_data::load(&model.schema, &data, read, false)?, None),
            keep => oarlock_data::load_keeping(&model.schema, &data, read, keep, outputs::is_parquet(out))
                .map(|(rows, kept)| (rows, Some(kept)))?,
        };
        model.check_ids(&rows)?;
        let columns = Columns::of(model, output.as_ref().map(|(name, _)| name.as_str()));
        let mut unknown_keys = UnknownKeys::default();
        let written = output::write(out, |file| {
            let mut sink = outputs::open(out, file, columns, kept)?;
            unknown_keys = self.predict_rows(output.as_ref(), &rows, |prediction| sink.add(prediction))?;
            sink.finish()
        })?;
        announce(written, unknown_keys, &rows, out);
        Ok(())
    }

    /// The output to give as it stands, if one is named or the model has its own loss, and the model that ends in it.
    fn output(&self, named: Option<&str>) -> Result<Option<(String, Model)>> {
        let model = &self.description.model;
        let usual = || (model.loss == Loss::Own).then(|| outputs::predicted(model));
        let name = named.map(Ok).or_else(usual).transpose()?;
        name.map(|name| Ok((name.to_owned(), model.for_output(name)?))).transpose()
    }

    fn predict_as(
        &mut self,
        output: Option<&str>,
        data: &Data,
        read: &ReadOptions,
        visit: impl FnMut(Prediction<'_>) -> Result<()>,
    ) -> Result<UnknownKeys> {
        let output = self.output(output)?;
        let model = output.as_ref().map_or(&self.description.model, |(_, model)| model);
        let rows = oarlock_data::load(&model.schema, data, read, false)?;
        model.check_ids(&rows)?;
        self.predict_rows(output.as_ref(), &rows, visit)
    }

    fn predictor(&mut self) -> Result<Predictor<'_>> {
        let Description { model, recipe, .. } = &self.description;
        Predictor::new(model, &mut self.runtime, self.store.as_ref(), recipe.batch)
    }

    fn predict_rows(
        &mut self,
        output: Option<&(String, Model)>,
        rows: &Source,
        mut visit: impl FnMut(Prediction<'_>) -> Result<()>,
    ) -> Result<UnknownKeys> {
        if let Some((_, model)) = output {
            return Predictor::new(
                model,
                &mut self.runtime,
                self.store.as_ref(),
                self.description.recipe.batch,
            )?
            .for_each_row(rows, |values, _, _| visit(Prediction::Values(values)));
        }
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

fn announce(written: Written, unknown_keys: UnknownKeys, rows: &Source, out: &Path) {
    if written == Written::All {
        if unknown_keys.are_any() {
            note(unknown_keys);
        }
        note(format_args!("Wrote {} to {}", counted(rows.rows(), "prediction"), out.display()));
    }
}
