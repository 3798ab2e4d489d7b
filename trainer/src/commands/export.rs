//! `oarlock export`

mod existing;
mod swap;

use std::io::Write;

use anyhow::{Context, Result, ensure};
use existing::Existing;
use oarlock_engine::Runtime;
use oarlock_table::{Selection, Table};
use serde_json::json;
use swap::Swap;
use xxhash_rust::xxh3::Xxh3;

use crate::cli::ExportArguments;
use crate::console::{UsageError, counted, ensure_usage, note};
use crate::inference::Restored;
use crate::run_folder::origin::Parent;
use crate::run_folder::{self, Origin};
use crate::sparse::{Store, unfiltered};
use crate::{output_file, weights};

const MANIFEST: &str = "export.json";
const ROWS: &str = "table.bin";
const REMOVED: &str = "removed.bin";
const FORMAT: &str = "oarlock-export";
const FORMAT_VERSION: u64 = 2;

pub fn export(arguments: &ExportArguments) -> Result<()> {
    let ExportArguments { run: folder, out, delta, .. } = arguments;
    output_file::check_apart(&out.join(ROWS), &run_folder::files(folder))?;
    let (run, shown) = (run_folder::open(folder)?, folder.display());
    let not_ctr = || UsageError(format!("export is for ctr models: serve {shown}/model.onnx as it is"));
    let ctr = run.description.model.ctr().ok_or_else(not_ctr)?;
    let (id, parent_id) = (run.id()?, run.ancestors().pop().filter(|_| *delta));
    ensure_usage!(
        !delta || parent_id.is_some(),
        "{shown} did not begin with --init-from, so a delta of it has no parent: leave out --delta"
    );
    let runtime = Runtime::builder().cpu_places(1).threads(1).build()?;
    let Restored { model, runtime, store, .. } = Restored::open(folder, runtime, &arguments.storage)?;
    let Some(Store::Local(table)) = store else { return Err(not_ctr().into()) };
    ensure!(run.id()? == id, "{shown} was replaced while it was read: export it again");
    let files = weights::files(&model, &runtime, true)?;

    let parent = run.description.lineage.as_ref().and_then(|it| it.parent.as_ref()).filter(|_| *delta);
    // A server can bring the unchanged rows up to date only if the decay has stayed the same.
    let comparable = parent.filter(|parent| parent.date.is_none() || parent.decay == ctr.table_decay);
    let changes = comparable.and_then(|parent| Some((parent, parent.read_keys(folder)?)));
    let is_complete = changes.is_none();
    let selection = unfiltered(if is_complete { Selection::base() } else { Selection::delta() })
        .min_score(arguments.min_score as f32)
        .max_unseen_days(arguments.max_unseen_days.unwrap_or(u32::MAX));

    let mut names = vec![ROWS];
    names.extend(changes.as_ref().map(|_| REMOVED));
    names.extend(files.iter().map(|(name, _)| *name));
    let cannot_write = || format!("cannot write to {}", out.display());
    let mut swap = Swap::open(out).with_context(cannot_write)?;
    let old = claim(arguments, &run, &id, &names)?;
    // A file that the old export lacks is as private as its table.
    let like = |name| if old.contains(&name) { name } else { ROWS };

    let (mut keys, mut removed) = (0, 0);
    swap.add(ROWS, ROWS, |file| table.export(selection, file).map(|written| keys = written))?;
    if let Some((parent, earlier)) = changes {
        swap.add(REMOVED, like(REMOVED), |file| {
            write_removed(&table, parent, earlier, selection, file).map(|written| removed = written)
        })?;
    }
    for (name, bytes) in &files {
        swap.add(name, like(name), |file| Ok(file.write_all(bytes)?))?;
    }
    let mut manifest = json!({
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "kind": if *delta { "delta" } else { "base" },
        "id": id,
        "files": names,
        "keys": keys,
        "complete": is_complete,
        "min_score": arguments.min_score,
        "max_unseen_days": arguments.max_unseen_days,
        "slots": model.schema.slot_names(),
        "hashed_keys": model.schema.hashes_keys(),
        "list_separator": model.schema.list_separator(),
        "key_rule": model.schema.key_rule(),
        "key_digits": model.schema.key_digits(),
        "dense": model.schema.dense_names(),
        "classes": model.schema.class_names(),
        "embedding_width": ctr.width,
        "pooling": ctr.pooling,
        "cvm": ctr.cvm,
        "model": model,
    });
    if *delta {
        manifest["parent"] = json!(parent_id);
        manifest["parent_weights"] = json!(parent.map(|parent| &parent.weights));
        manifest["removed"] = json!(removed);
    }
    swap.add(MANIFEST, MANIFEST, |file| Ok(writeln!(file, "{manifest:#}")?))?;
    swap.commit(&old).with_context(cannot_write)?;
    let removals =
        if removed > 0 { format!(", and {} to remove,", counted(removed, "key")) } else { String::new() };
    note(format_args!(
        "Wrote {keys} of {}{removals} to {}",
        counted(table.len() as usize, "key"),
        out.display()
    ));
    Ok(())
}

/// The files of the export that is to be replaced, if there is one. No other file may have one of the `names`.
fn claim(arguments: &ExportArguments, run: &Origin, id: &str, names: &[&str]) -> Result<Vec<&'static str>> {
    let (out, shown) = (&arguments.out, arguments.out.display());
    let existing = Existing::read(out)?;
    if let Some(existing) = &existing {
        if arguments.delta {
            existing.check_replaceable_by_delta(out, run, id)?;
        }
        ensure_usage!(arguments.overwrite, "{shown} already holds an export: pass --overwrite to replace it");
    }
    let old = existing.map(|existing| existing.files()).unwrap_or_default();
    // A run that is still training has yet to write files of these names.
    let wanted = names.iter().chain(&[MANIFEST, "run.json", "run.json.partial"]);
    for name in wanted.filter(|name| !old.contains(name)) {
        ensure!(
            out.join(name).symlink_metadata().is_err(),
            "{shown} holds other files than an export's, among them {name}: choose another folder"
        );
    }
    Ok(old)
}

/// Writes the keys in ascending order and then their XXH3-64, and says how many there are.
fn write_removed(
    table: &Table,
    parent: &Parent,
    parent_keys: impl Iterator<Item = Result<u64>>,
    selection: Selection,
    file: &mut dyn Write,
) -> Result<usize> {
    let (mut count, mut checksum) = (0, Xxh3::new());
    table.removed_since(parent_keys, parent.date, selection, |key| {
        count += 1;
        checksum.update(&key.to_le_bytes());
        Ok(file.write_all(&key.to_le_bytes())?)
    })?;
    file.write_all(&checksum.digest().to_le_bytes())?;
    Ok(count)
}
