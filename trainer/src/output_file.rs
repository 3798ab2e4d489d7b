//! Writing a result file without harming an input or an earlier result.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::console::ensure_usage;

/// Refuses an `output` that is one of `inputs`, or that would join the files of an input folder.
pub fn check_apart<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    check_option_apart("--out", output, inputs)
}

/// Like [`check_apart`], for the output of another option.
pub fn check_option_apart<'a>(
    option: &str,
    output: &Path,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    let resolved = resolve(output);
    for input in inputs {
        let real = resolve(input);
        let (output, input) = (output.display(), input.display());
        ensure_usage!(resolved != real, "{option} {output} would overwrite the input {input}");
        ensure_usage!(
            resolved.parent() != Some(&real),
            "{option} {output} is among the input files in {input}"
        );
    }
    Ok(())
}

/// Has `fill` write `path`. A file already there is replaced only if that succeeds.
pub fn write(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let write_to = |file: File| {
        let mut writer = BufWriter::new(file);
        fill(&mut writer)?;
        Ok(writer.flush()?)
    };
    let result = if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        // A pipe or a device, such as /dev/stdout, must be written to and not replaced.
        File::create(path).map_err(Into::into).and_then(write_to)
    } else {
        replace(&resolve(path), write_to)
    };
    result.with_context(|| format!("cannot write {}", path.display()))
}

fn replace(path: &Path, write_to: impl FnOnce(File) -> Result<()>) -> Result<()> {
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let result = write_to(File::create_new(&partial)?).and_then(|()| Ok(fs::rename(&partial, path)?));
    if result.is_err() {
        // The first error is the one to report.
        let _ = fs::remove_file(&partial);
    }
    result
}

/// `path` without links or dots, even if its last part does not exist yet.
fn resolve(path: &Path) -> PathBuf {
    let in_real_folder = || {
        let absolute = std::path::absolute(path).ok()?;
        Some(absolute.parent()?.canonicalize().ok()?.join(absolute.file_name()?))
    };
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or_else(|| path.to_owned())
}
