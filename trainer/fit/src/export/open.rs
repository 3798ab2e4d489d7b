//! From an export and its deltas to a model that predicts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Existing, MANIFEST, chain};
use crate::config::{Config, PlaceOptions, StorageOptions, TableOptions};
use crate::description::Description;
use crate::ranks::Ranks;
use crate::recipe::Recipe;
use crate::run_folder::{self, WEIGHTS};
use crate::settings::Settings;
use crate::sparse::Store;
use crate::trained::TrainedModel;
use crate::weights;

impl TrainedModel {
    /// Loads a base that [`export`](crate::export()) wrote, and then its deltas in order. The model predicts as
    /// the last one's run does, but for any keys that the exports' filters left out.
    ///
    /// An export does not tell which rows it was trained on, so [`evaluate`](Self::evaluate) cannot refuse them
    /// as it does for a run with `--cvm`.
    pub fn open_exports(
        folders: &[impl AsRef<Path>],
        places: &PlaceOptions,
        storage: &StorageOptions,
    ) -> Result<Self> {
        storage.check()?;
        let (mut runtime, chain) = (places.runtime()?, chain::read(folders)?);
        let newest = chain.last().context("the chain is empty")?;
        let model = newest.manifest.model.clone();
        weights::initialize(&newest.folder.join(WEIGHTS), &model, &mut runtime)?;
        let options = TableOptions { storage: storage.clone(), ..TableOptions::default() };
        let store = Store::open(&model, &options, None, None)?;
        let Some(Store::Local(table)) = &store else {
            bail!("{} is damaged: its model has no sparse table", newest.folder.join(MANIFEST).display())
        };
        chain::fill(table, storage.table_memory, &chain)?;
        chain.iter().try_for_each(chain::Link::check_unchanged)?;

        // Of the training only the batch matters here, and only to a model whose rows meet.
        let training = Config { batch: newest.manifest.batch, ..Config::default() };
        let recipe = Recipe::choose(&training, None, &model, usize::MAX)?;
        let description =
            Description { settings: Settings::new(), recipe, started_from: None, model, lineage: None };
        let files = chain.iter().map(|link| Self::stored_files(&link.folder)).collect::<Result<Vec<_>>>()?;
        Ok(Self { description, runtime, store, ranks: Ranks::Alone, files: files.concat() })
    }

    /// The files that make up the export or the finished run in `folder`, without checkpoints. The first
    /// describes the rest.
    pub fn stored_files(folder: &Path) -> Result<Vec<PathBuf>> {
        match Existing::read(folder)? {
            Some(export) => Ok(export.files().into_iter().map(|name| folder.join(name)).collect()),
            None => run_folder::finished_files(folder),
        }
    }

    /// Copies the finished run in `from` to the folder `to`, without its checkpoints. As in training, other
    /// files there stay, and an earlier run is replaced whole, and only with `overwrite`.
    pub fn copy_run(from: &Path, to: &Path, overwrite: bool) -> Result<()> {
        run_folder::copy(from, to, overwrite)
    }
}
