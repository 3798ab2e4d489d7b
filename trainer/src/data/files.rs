//! Finding data files, and reading them whether or not they are compressed.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// `path` itself, or the files of that folder in name order.
///
/// Names that start with `.` or `_` are other programs' bookkeeping, such as `.DS_Store` and `_SUCCESS`.
pub fn list(path: &Path) -> Result<Vec<PathBuf>> {
    let cannot_read = || format!("cannot read {}", path.display());
    if !fs::metadata(path).with_context(cannot_read)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path).with_context(cannot_read)? {
        let file = entry.with_context(cannot_read)?.path();
        if name(&file).starts_with(['.', '_']) {
            continue;
        }
        if file.is_dir() {
            crate::console::note(format_args!("{}: not read, as it is a folder", file.display()));
        } else {
            files.push(file);
        }
    }
    ensure!(!files.is_empty(), "{}: the folder holds no data files", path.display());
    files.sort();
    Ok(files)
}

/// The last part of `path`, in lower case.
pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// The contents of a plain or gzip file.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    if !bytes.starts_with(&GZIP_MAGIC) {
        return Ok(bytes);
    }
    gunzip(&bytes).with_context(|| format!("{}: the gzip file is truncated or damaged", path.display()))
}

pub fn gunzip(compressed: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    MultiGzDecoder::new(compressed).read_to_end(&mut bytes)?;
    Ok(bytes)
}
