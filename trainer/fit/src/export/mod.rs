//! Exports: a click model's dense part and table, in files that other programs serve, and the way
//! back from those files to a model.

mod chain;
mod open;
mod swap;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use oarlock_data::{FilledInput, Filling, Schema};
use oarlock_messages::{UsageError, cannot, counted, ensure_usage, note};
use oarlock_table::Selection;
use serde::Deserialize;
use serde_json::json;

use crate::config::{ExportOptions, PlaceOptions, Places};
use crate::disk::{output, write_keys};
use crate::run_folder::{self, Origin, Stamp, WEIGHTS, parent_keys};
use crate::sparse::{Store, unfiltered};
use crate::trained::TrainedModel;
use crate::weights;
use swap::Swap;

const MANIFEST: &str = "export.json";
const ROWS: &str = "table.bin";
const REMOVED: &str = "removed.bin";
const FORMAT: &str = "oarlock-export";
const FORMAT_VERSION: u64 = 2;

/// Writes the finished click model in `folder` to the folder `out`, for serving elsewhere.
pub fn export(folder: &Path, out: &Path, options: &ExportOptions) -> Result<()> {
    options.check()?;
    let delta = options.delta;
    output::check_apart("--out", &out.join(ROWS), &run_folder::files(folder))?;
    let (run, shown) = (run_folder::open(folder)?, folder.display());
    let not_ctr = || {
        UsageError(format!(
            "export is for ctr models, and others on the sparse table: serve {shown}/model.onnx as it is"
        ))
    };
    let settings = run.description.model.table().ok_or_else(not_ctr)?;
    let (id, parent_id) = (run.id()?, run.description.ancestors().pop().filter(|_| delta));
    ensure_usage!(
        !delta || parent_id.is_some(),
        "{shown} did not begin with --init-from, so a delta of it has no parent: leave out --delta"
    );
    let places = PlaceOptions { places: Some(Places::Cpu(1)), threads: Some(1), ..PlaceOptions::default() };
    let TrainedModel { description, runtime, store, .. } =
        TrainedModel::open(folder, &places, &options.storage)?;
    let model = description.model;
    let Some(Store::Local(table)) = store else { return Err(not_ctr().into()) };
    ensure!(run.id()? == id, "{shown} was replaced while it was read: export it again");
    let files = weights::files(&model, &runtime, true)?;

    let parent = run.description.parent().filter(|_| delta);
    // A server can bring the unchanged rows up to date only if the decay has stayed the same.
    let comparable = parent.filter(|parent| parent.date.is_none() || parent.decay == settings.table_decay);
    let changes = comparable.and_then(|parent| Some((parent, parent_keys::read(parent, folder)?)));
    let is_complete = changes.is_none();
    let selection = unfiltered(if is_complete { Selection::base() } else { Selection::delta() })
        .min_score(options.min_score as f32)
        .max_unseen_days(options.max_unseen_days.unwrap_or(u32::MAX));

    let mut names = vec![ROWS];
    names.extend(changes.as_ref().map(|_| REMOVED));
    names.extend(files.iter().map(|(name, _)| *name));
    let mut swap = Swap::open(out).with_context(cannot("write to", out))?;
    let old = claim(out, options, &run, &id, &names)?;
    // A file that the old export lacks is as private as its table.
    let like = |name| if old.contains(&name) { name } else { ROWS };

    let (mut keys, mut removed) = (0, 0);
    swap.add(ROWS, ROWS, |file| table.export(selection, file).map(|written| keys = written))?;
    if let Some((parent, earlier)) = changes {
        swap.add(REMOVED, like(REMOVED), |file| {
            removed =
                write_keys(file, |add| table.removed_since(earlier, parent.date, selection, add).map(drop))?;
            Ok(())
        })?;
    }
    for (name, bytes) in &files {
        swap.add(name, like(name), |file| Ok(file.write_all(bytes)?))?;
    }
    let mut manifest = json!({
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "kind": if delta { "delta" } else { "base" },
        "id": id,
        "files": names,
        "keys": keys,
        "complete": is_complete,
        "min_score": options.min_score,
        "max_unseen_days": options.max_unseen_days,
        "slots": model.schema.slot_names(),
        "hashed_keys": model.schema.hashes_keys(),
        "list_separator": model.schema.list_separator(),
        "key_rule": model.schema.key_rule(),
        "key_names": model.schema.key_names(),
        "key_digits": model.schema.key_digits(),
        "dense": model.schema.dense_names(),
        "inputs": describe_inputs(&model.schema),
        "classes": model.schema.class_names(),
        "embedding_width": settings.width,
        "pooling": settings.pooling,
        "cvm": settings.cvm,
        "batch": description.recipe.batch,
        "model": model,
    });
    if delta {
        manifest["parent"] = json!(parent_id);
        manifest["parent_weights"] = json!(parent.map(|parent| &parent.weights));
        manifest["removed"] = json!(removed);
    }
    swap.add(MANIFEST, MANIFEST, |file| Ok(writeln!(file, "{manifest:#}")?))?;
    swap.commit(&old).with_context(cannot("write to", out))?;
    let removals =
        if removed > 0 { format!(", and {} to remove,", counted(removed, "key")) } else { String::new() };
    note(format_args!(
        "Wrote {keys} of {}{removals} to {}",
        counted(table.len() as usize, "key"),
        out.display()
    ));
    Ok(())
}

/// What a server gives each input of an imported model. A built-in model has only `pooled` and `dense`.
fn describe_inputs(schema: &Schema) -> serde_json::Value {
    let describe = |FilledInput { input, filling }: &FilledInput| {
        let (gets, column) = match *filling {
            Filling::Dense => ("dense", None),
            Filling::Pooled => ("pooled", None),
            Filling::History(column) => ("history", schema.column_name(column)),
            Filling::Mask(column) => ("mask", schema.column_name(column)),
            Filling::Column(column) => ("column", schema.column_name(column)),
        };
        json!({ "name": input.name, "gets": gets, "column": column, "shape": input.dims })
    };
    schema.filled_inputs().iter().map(describe).collect()
}

/// The files of the export that is to be replaced, if there is one. No other file may have one of the `names`.
fn claim(
    out: &Path,
    options: &ExportOptions,
    run: &Origin,
    id: &str,
    names: &[&str],
) -> Result<Vec<&'static str>> {
    let shown = out.display();
    let existing = Existing::read(out)?;
    if let Some(existing) = &existing {
        if options.delta {
            existing.check_replaceable_by_delta(out, run, id)?;
        }
        ensure_usage!(options.overwrite, "{shown} already holds an export: pass --overwrite to replace it");
    }
    let old = existing.map(|existing| existing.files()).unwrap_or_default();
    // A run that is still training has yet to write files of these names.
    let wanted = names.iter().chain(&[MANIFEST, run_folder::DESCRIPTION, run_folder::CLAIM]);
    for name in wanted.filter(|name| !old.contains(name)) {
        ensure!(
            out.join(name).symlink_metadata().is_err(),
            "{shown} holds other files than an export's, among them {name}: choose another folder"
        );
    }
    Ok(old)
}

/// The export that a folder holds already, as far as `export.json` decides whether it may be replaced.
#[derive(Deserialize)]
struct Existing {
    #[serde(flatten)]
    stamp: Stamp,
    kind: String,
    /// Absent in format 1.
    id: Option<String>,
    /// Absent in format 1, which had the same three always.
    files: Option<Vec<String>>,
}

impl Existing {
    fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(MANIFEST);
        let found = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        let found = found.filter(|found| found.stamp.format == FORMAT);
        let is_known = found.as_ref().is_none_or(|found| found.stamp.format_version <= FORMAT_VERSION);
        ensure!(
            is_known,
            "{} is from a newer Oarlock: install that, or choose another folder",
            path.display()
        );
        Ok(found)
    }

    /// Its files' names. Whatever the manifest says, only names that an export can have are given.
    fn files(&self) -> Vec<&'static str> {
        let is_listed = |name: &&str| self.files.iter().flatten().any(|listed| listed == name);
        let optional = [REMOVED, oarlock_onnx::DATA_FILE].into_iter().filter(is_listed);
        [MANIFEST, ROWS, WEIGHTS, oarlock_onnx::FILE].into_iter().chain(optional).collect()
    }

    /// A delta is of no use alone, so it replaces no base but one of its own run, and no delta that it needs.
    fn check_replaceable_by_delta(&self, folder: &Path, run: &Origin, id: &str) -> Result<()> {
        let is_needed = match &self.id {
            Some(found) => {
                run.description.ancestors().contains(found) || (self.kind != "delta" && found != id)
            }
            None => fs::read(folder.join(WEIGHTS)).ok() != fs::read(run.folder.join(WEIGHTS)).ok(),
        };
        ensure_usage!(
            !is_needed,
            "{} holds an earlier {}, and a delta never replaces what it may be laid over: choose another --out",
            folder.display(),
            if self.kind == "delta" { "delta" } else { "base" }
        );
        Ok(())
    }
}
