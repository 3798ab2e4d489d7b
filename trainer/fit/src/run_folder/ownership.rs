//! Who may write to a folder, and which files there a run may replace. A name alone never makes a file ours.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::destination::Destination;
use super::layout::{
    CLAIM, DESCRIPTION, METRICS, METRICS_BESIDE, REPORT, RESULTS, STATE, TABLE, WEIGHTS, WEIGHTS_CHECKSUM,
    WORK, read_description,
};
use super::swap::Swap;
use super::{attempt, series};
use crate::disk::{Access, create_file, digest_of, head, is_locked_by_another};

/// What a `run.json` says of the files beside it.
#[derive(Deserialize)]
struct Listing {
    /// Each result's checksum. Format 1 has none, and its kind of model tells which files it wrote.
    files: Option<BTreeMap<String, String>>,
    model: Value,
}

impl Listing {
    fn read(path: &Path) -> Result<Self> {
        serde_json::from_slice(&read_description(path)?)
            .with_context(|| format!("{} is damaged", path.display()))
    }

    fn owns(&self, folder: &Path, name: &str) -> bool {
        let path = folder.join(name);
        let holds = |bytes: Option<Vec<u8>>, text: &str| {
            bytes.is_some_and(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
        };
        let Some(files) = &self.files else {
            let is_ctr = self.model.pointer("/architecture/ctr").is_some();
            let export_holds = |text| !is_ctr && holds(fs::read(folder.join(oarlock_onnx::FILE)).ok(), text);
            return match name {
                TABLE => is_ctr,
                oarlock_onnx::FILE => export_holds("oarlock.loss"),
                oarlock_onnx::DATA_FILE => {
                    export_holds("oarlock.loss") && export_holds(oarlock_onnx::DATA_FILE)
                }
                _ => true,
            };
        };
        // A damaged file is still ours. One that someone has put in its place is not.
        files.get(name).is_some_and(|checksum| match name {
            STATE | TABLE => true,
            WEIGHTS => {
                head(&path, 64).is_some_and(|head| head.len() < 64 || holds(Some(head), WEIGHTS_CHECKSUM))
            }
            _ => digest_of(&path).is_ok_and(|found| found == *checksum),
        })
    }
}

/// The results in `folder` that its finished run wrote.
pub fn own_results(folder: &Path) -> Result<Vec<&'static str>> {
    let listing = match folder.join(DESCRIPTION) {
        path if path.exists() => Some(Listing::read(&path)?),
        // Format 1 kept the description here during its last renames.
        _ => Listing::read(&folder.join(CLAIM)).ok(),
    };
    let is_own =
        |name: &&str| folder.join(name).is_file() && listing.as_ref().is_some_and(|it| it.owns(folder, name));
    Ok(RESULTS.iter().copied().filter(is_own).collect())
}

/// Fails if something that is not among the `own` files has one of these `names`.
pub fn check_free(folder: &Path, names: &[&str], own: &[&str]) -> Result<()> {
    let others = names.iter().filter(|name| !own.contains(name));
    others
        .map(|name| folder.join(name))
        .find(|path| path.symlink_metadata().is_ok())
        .map_or(Ok(()), |path| refuse(&path))
}

fn refuse(path: &Path) -> Result<()> {
    bail!(
        "{} is not from an Oarlock run in that folder, or was changed since, so it is never replaced: \
         move it away, or choose another --out",
        path.display()
    )
}

/// Fails if `bytes`, read from the result `path`, are not what its run wrote.
pub fn check_unchanged(path: &Path, bytes: &[u8]) -> Result<()> {
    let Listing { files, .. } = Listing::read(&path.with_file_name(DESCRIPTION))?;
    let checksum = files.as_ref().and_then(|files| files.get(path.file_name()?.to_str()?));
    ensure!(
        checksum.is_none_or(|checksum| *checksum == format!("{:016x}", xxh3_64(bytes))),
        "{} is damaged, or is not the file that this run wrote; `train --init` starts from other weights",
        path.display()
    );
    Ok(())
}

/// Fails if a new run would replace something that it may not. Results that a kill left
/// half replaced are put back first.
pub fn check_writable(out: &Destination<'_>) -> Result<()> {
    let (folder, shown) = (out.folder, out.folder.display());
    ensure!(folder.is_dir() || !folder.exists(), "--out {shown} is a file: expected a folder");
    if Swap::of(folder).is_under_way() {
        let undone = claim(folder).and_then(|_claim| Ok(Swap::of(folder).undo()?));
        undone.with_context(|| format!("cannot write to {shown}"))?;
    }
    let mut own = own_results(folder).context("choose another --out")?;
    let (is_finished, checkpoints) = (folder.join(DESCRIPTION).exists(), series::list(folder)?);
    // Ours is empty, or in format 1 the start of a description.
    let start = b"{\n  \"format\": \"oarlock-run\"";
    let is_claimed = head(&folder.join(CLAIM), start.len()).is_some_and(|head| start.starts_with(&head));
    if is_claimed {
        own.extend([CLAIM, METRICS_BESIDE]);
    }
    if is_finished || is_claimed || !checkpoints.is_empty() {
        own.push(METRICS);
    } else if let Some(theirs) = series::entries(folder)?.first() {
        // The whole folder is another program's output.
        refuse(theirs)?;
    }
    own.extend(folder.join(series::FOLDER).is_dir().then_some(series::FOLDER));
    check_free(folder, &[WEIGHTS, REPORT, STATE, METRICS, METRICS_BESIDE, CLAIM, series::FOLDER], &own)?;

    let has_begun = attempt::is_pending(out, &checkpoints) || (is_claimed && !folder.join(WORK).exists());
    ensure!(
        !(out.resume && is_finished && checkpoints.is_empty()) || has_begun,
        "{shown} holds a finished run whose checkpoints are missing: use --init-from, or --overwrite"
    );
    ensure!(
        out.overwrite || out.resume || (!is_finished && checkpoints.is_empty()),
        "{shown} already holds a run: pass --resume to go on with it, or --overwrite to replace it"
    );
    Ok(())
}

/// Makes the folder if need be, and locks `run.json.partial`, which marks a run that has not finished. The folder
/// is this process's until the file is closed.
pub fn claim(folder: &Path) -> Result<File> {
    fs::create_dir_all(folder)?;
    let path = folder.join(CLAIM);
    let access = Access::of(&folder.join(METRICS)).map(Access::writable);
    let claim = match create_file(&path, access.as_ref()) {
        Err(_) if path.exists() => File::options().append(true).open(&path)?,
        created => created?,
    };
    let is_free = !is_locked_by_another(&claim);
    // A run that was finishing may have removed the file before it let go of the lock.
    let number = claim.metadata()?.ino();
    ensure!(is_free && path.metadata().is_ok_and(|now| now.ino() == number), "another run is writing there");
    Ok(claim)
}
