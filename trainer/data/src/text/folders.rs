//! Which files of a folder are data.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oarlock_messages::{Cancel, cannot, note};

use super::files::{DataFile, name};

const DOCUMENTS: [&str; 3] = ["readme", "license", "licence"];
/// Delta Lake and Hudi keep the files of deleted and outdated rows beside the others.
const LOGS: [&str; 2] = ["_delta_log", ".hoodie"];

/// `path` itself, or the files of that folder in name order.
///
/// Names that start with `.` or `_` are other programs' bookkeeping, such as `.DS_Store` and `_SUCCESS`. Of
/// subfolders, only the partitions of a Parquet data set are read.
pub fn list(path: &Path) -> Result<Vec<PathBuf>> {
    if !fs::metadata(path).with_context(cannot("read", path))?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    add_files(path, &mut files)?;
    ensure!(!files.is_empty(), "{}: the folder holds no data files", path.display());
    files.sort();
    Ok(files)
}

fn add_files(folder: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    let cannot_read = cannot("read", folder);
    for entry in fs::read_dir(folder).with_context(cannot_read)? {
        let file = entry.with_context(cannot_read)?.path();
        ensure!(
            !LOGS.contains(&name(&file).as_str()),
            "{}: only its {} tells which files are still part of the table: export that as plain Parquet",
            folder.display(),
            name(&file)
        );
        if is_partition(&file) {
            add_files(&file, files)?;
        } else if name(&file).starts_with(['.', '_']) {
            continue;
        } else if file.is_dir() {
            note(format_args!("{}: not read, as it is a folder", file.display()));
        } else if DOCUMENTS.iter().any(|document| name(&file).split('.').next() == Some(document)) {
            note(format_args!("{}: not read, as its name is a document's", file.display()));
        } else {
            files.push(file);
        }
    }
    Ok(())
}

/// Whether it is a folder such as `day=31`, with Parquet files in it or in its own partitions.
fn is_partition(path: &Path) -> bool {
    let is_parquet = |path: &Path| {
        path.is_file() && DataFile::new(path, &Cancel::new(), None).is_ok_and(|file| file.is_parquet())
    };
    let entries = || fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    name(path).contains('=')
        && !name(path).starts_with('.')
        && entries().any(|entry| is_parquet(&entry) || is_partition(&entry))
}
