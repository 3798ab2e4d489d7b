//! `oarlock export`

use std::fs;

use anyhow::{Context, Result, ensure};
use oarlock_engine::Runtime;
use oarlock_table::Selection;
use serde_json::json;

use crate::cli::ExportArguments;
use crate::console::{UsageError, counted, ensure_usage, note};
use crate::inference::Restored;
use crate::run_folder::{self, Stamp};
use crate::sparse::unfiltered;
use crate::{output_file, weights};

const MANIFEST: &str = "export.json";
const ROWS: &str = "table.bin";
const FORMAT: &str = "oarlock-export";
const FORMAT_VERSION: u64 = 1;

pub fn export(arguments: &ExportArguments) -> Result<()> {
    let ExportArguments { run, out, delta, .. } = arguments;
    output_file::check_apart(&out.join(ROWS), &run_folder::files(run))?;
    let Restored { model, runtime, store } =
        Restored::open(run, Runtime::builder().cpu_places(1).threads(1).build()?, &arguments.storage)?;
    let (Some(ctr), Some(store)) = (model.ctr(), store) else {
        let shown = run.display();
        return Err(UsageError(format!("export is for ctr models: serve {shown}/model.onnx as it is")).into());
    };
    let mut files = weights::files(&model, &runtime, true)?;

    claim(arguments)?;

    let mut selection = unfiltered(if *delta { Selection::delta() } else { Selection::base() });
    selection = selection.min_score(arguments.min_score as f32);
    selection = selection.max_unseen_days(arguments.max_unseen_days.unwrap_or(u32::MAX));
    let mut keys = 0;
    output_file::write(&out.join(ROWS), |file| store.export(selection, file).map(|written| keys = written))?;
    let manifest = json!({
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "kind": if *delta { "delta" } else { "base" },
        "keys": keys,
        "slots": model.schema.slot_names(),
        "hashed_keys": model.schema.hashes_keys(),
        "list_separator": model.schema.list_separator(),
        "dense": model.schema.dense_names(),
        "classes": model.schema.class_names(),
        "embedding_width": ctr.width,
        "pooling": ctr.pooling,
        "cvm": ctr.cvm,
        "model": model,
    });
    // The manifest comes last, so that its presence shows a whole export.
    files.push((MANIFEST, (serde_json::to_string_pretty(&manifest)? + "\n").into_bytes()));
    for (name, bytes) in files {
        output_file::write(&out.join(name), |file| Ok(file.write_all(&bytes)?))?;
    }
    note(format_args!("Wrote {} of {} to {}", keys, counted(store.keys()? as usize, "key"), out.display()));
    Ok(())
}

/// Takes a new or empty folder, or one with an export that may be replaced.
fn claim(ExportArguments { out, overwrite, .. }: &ExportArguments) -> Result<()> {
    let cannot_write = || format!("cannot write to {}", out.display());
    fs::create_dir_all(out).with_context(cannot_write)?;
    let manifest = out.join(MANIFEST);
    let stamp = fs::read(&manifest).ok().and_then(|bytes| serde_json::from_slice::<Stamp>(&bytes).ok());
    if stamp.is_some_and(|stamp| stamp.format == FORMAT) {
        ensure_usage!(
            *overwrite,
            "{} already holds an export: pass --overwrite to replace it",
            out.display()
        );
        return fs::remove_file(&manifest).with_context(cannot_write);
    }
    let is_empty = fs::read_dir(out).with_context(cannot_write)?.next().is_none();
    ensure!(is_empty, "{} holds other files than a whole export: choose an empty folder", out.display());
    Ok(())
}
