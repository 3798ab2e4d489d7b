//! Copying a finished run to another folder, by the rules that training writes one by.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oarlock_messages::{cannot, ensure_usage};

use super::destination::Destination;
use super::layout::{CLAIM, DESCRIPTION, METRICS, METRICS_BESIDE, STATE, WEIGHTS, WORK};
use super::ownership::{check_free, check_writable, claim, own_results};
use super::swap::Swap;
use super::{parent_keys, reading, series};
use crate::config::RunOptions;
use crate::disk::{Access, copy_file, create_folder, unless_missing};
use crate::insight::EventWriter;

/// The finished run's description, and then its other files. Checkpoints are not among them.
pub fn finished_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let run = reading::open(folder)?;
    let names = [DESCRIPTION, METRICS].into_iter().chain(own_results(&run.folder)?);
    let keys = run.description.parent().map(|parent| parent_keys::keys_file(parent, folder));
    Ok(names.map(|name| run.folder.join(name)).chain(keys).filter(|path| path.is_file()).collect())
}

pub fn copy(from: &Path, to: &Path, overwrite: bool) -> Result<()> {
    let (run, files) = (reading::open(from)?, finished_files(from)?);
    let names = Vec::from_iter(files.iter().filter_map(|path| path.file_name()?.to_str()));
    ensure_usage!(
        overwrite || !(to.join(DESCRIPTION).exists() || reading::newest_checkpoint(to).is_some()),
        "{} already holds a run: pass --overwrite to replace it",
        to.display()
    );
    let options = &RunOptions::default();
    check_writable(&Destination { folder: to, overwrite, resume: false, options, request: 0 })?;
    // The keys' file is named for its contents, so one that is there already is the same.
    let keys = run.description.parent().map(|parent| parent_keys::keys_file(parent, to));
    let new = Vec::from_iter(
        names[1..].iter().copied().filter(|name| Some(to.join(name)) != keys || !to.join(name).exists()),
    );
    let old = own_results(to)?;
    check_free(to, &new, &[&old[..], &[METRICS]].concat())?;

    let (_claim, swap) = (claim(to).with_context(cannot("write to", to))?, Swap::of(to));
    let replace = || {
        if !to.join(WORK).exists() {
            create_folder(&to.join(WORK), Access::of(to).as_ref())?;
        }
        swap.clear().and_then(|()| fs::create_dir(&swap.staged))?;
        // A file that replaces none is as private as the rest of the run.
        let usual = Access::strictest([to.join(WEIGHTS), to.join(STATE)]);
        for (file, name) in files.iter().zip(&names) {
            copy_file(file, &swap.staged.join(name), Access::of(&to.join(name)).or(usual.clone()).as_ref())?;
        }
        // These go first, or a kill could leave them for `--resume` to take as the new run's.
        series::list(to)?.iter().for_each(|checkpoint| series::remove(&checkpoint.folder));
        swap.commit(&new, &old)?;
        if new.contains(&METRICS) {
            EventWriter::create(to, &to.join(METRICS))?.remove_earlier();
        } else {
            unless_missing(fs::remove_file(to.join(METRICS)))?;
        }
        anyhow::Ok(())
    };
    // The first error is the one to report.
    let replaced = replace().inspect_err(|_| _ = swap.undo().and_then(|()| swap.clear()));
    replaced.with_context(cannot("save to", to))?;
    parent_keys::remove_others(to, run.description.parent());
    // The run is whole, whatever becomes of these.
    let _ = unless_missing(fs::remove_file(to.join(METRICS_BESIDE)))
        .and_then(|()| fs::remove_dir_all(to.join(WORK)))
        .and_then(|()| fs::remove_file(to.join(CLAIM)));
    Ok(())
}
