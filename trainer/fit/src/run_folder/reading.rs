//! Finding out what a run's folder holds, without changing it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use oarlock_messages::ensure_usage;
use serde::Deserialize;

use super::attempt;
use super::checkpoint::{self, Checkpoint};
use super::destination::Destination;
use super::layout::{CLAIM, DESCRIPTION, METRICS, METRICS_BESIDE, RESULTS, STATE, read_description};
use super::origin::Origin;
use super::series::{self, Position};
use super::swap::Swap;
use crate::config::ModelOptions;
use crate::disk::digest_of;

/// The files of the run in `folder`, and of its checkpoints.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let own =
        [DESCRIPTION, CLAIM, METRICS, METRICS_BESIDE].iter().chain(RESULTS).map(|name| folder.join(name));
    let checkpoints = series::entries(folder).unwrap_or_default();
    own.chain(checkpoints.iter().flat_map(|it| checkpoint::FILES.map(|file| it.join(file.name)))).collect()
}

/// A finished run. Its files are in [`Origin::folder`], which is not `folder` while they are being replaced.
pub fn open(folder: &Path) -> Result<Origin> {
    let swap = Swap::of(folder);
    let Some(folder) = swap.finished() else {
        let is_ours = folder.join(CLAIM).exists();
        ensure!(!is_ours, "{}: the run has not finished; `train --resume` takes it on", folder.display());
        bail!("{}: expected the --out folder of a run, but found no {DESCRIPTION} there", folder.display());
    };
    let path = folder.join(DESCRIPTION);
    let description = serde_json::from_slice(&read_description(&path)?);
    Origin::new(folder, description.with_context(|| format!("{} is damaged", path.display()))?, &path)
}

/// The checkpoint that `--resume` goes on from, if there is one.
pub fn resume_point(out: &Destination<'_>) -> Result<Option<Checkpoint>> {
    if !out.resume {
        return Ok(None);
    }
    let all = series::list(out.folder)?;
    if attempt::is_pending(out, &all) { Ok(None) } else { series::newest(&all) }
}

/// Like [`resume_point`], while the run is being written. Only the manifest is read, as the files may go at any time.
pub fn resume_outline(out: &Destination<'_>) -> Result<Option<Checkpoint>> {
    const ATTEMPTS: usize = 20;
    let read = || {
        let all = if out.resume { series::list(out.folder)? } else { Vec::new() };
        let newest = all.last().filter(|_| !attempt::is_pending(out, &all));
        newest.map(|newest| Ok(checkpoint::read(&newest.folder)?.0)).transpose()
    };
    (1..ATTEMPTS).fold(read(), |found: Result<_>, _| found.or_else(|_| read()))
}

/// The position of the newest checkpoint in a run's folder. It changes whenever a run there adds one.
pub fn newest_checkpoint(folder: &Path) -> Option<Position> {
    Some(series::list(folder).ok()?.last()?.position)
}

/// The run's `started_from`. A resumed run may not name another start, though the file
/// that it did start from may be gone.
pub fn start_digest(options: &ModelOptions, resumed: Option<&Checkpoint>) -> Result<Option<String>> {
    let path = options.init.clone().or_else(|| Some(options.init_from.as_ref()?.join(STATE)));
    let digest = path.as_deref().map(digest_of).transpose();
    let Some(then) = resumed.map(|resumed| &resumed.origin.description.started_from) else { return digest };
    let is_alike = match digest {
        Ok(now) => now.is_none() || now == *then,
        Err(_) => then.is_some(),
    };
    ensure_usage!(
        is_alike,
        "--resume goes on as the run began, but it did not begin from this --init or --init-from"
    );
    Ok(then.clone())
}

/// The summary that the finished run in `folder` gave.
pub fn stored_summary(folder: &Path) -> Result<serde_json::Value> {
    #[derive(Deserialize)]
    struct Finished {
        summary: serde_json::Value,
    }
    let bytes = read_description(&folder.join(DESCRIPTION))?;
    Ok(serde_json::from_slice::<Finished>(&bytes)?.summary)
}
