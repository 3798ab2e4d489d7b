//! Writing a result file without harming an input or an earlier result.

use std::io::{BufWriter, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oarlock_messages::{cannot, ensure_usage};

use super::replace;
use super::stream::{Stream, Target};

/// Refuses an `option`'s `output` that is one of `inputs`, or that would join the files of an input folder.
pub fn check_apart<'a>(
    option: &str,
    output: &Path,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    // A terminal can be both input and output.
    if output.metadata().is_ok_and(|found| found.file_type().is_char_device()) {
        return Ok(());
    }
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

/// Whether `path` names a descriptor, a pipe or a device.
pub fn is_stream(path: &Path) -> bool {
    !path.is_dir() && matches!(Target::of(path), Ok(Target::Descriptor(_) | Target::Special))
}

/// How much of an output was written.
#[derive(PartialEq)]
pub enum Written {
    All,
    /// It went to standard output, whose reader left early, as `head` does. That is not a failure.
    AsMuchAsWasRead,
}

/// Has `fill` write `path`. A [stream](is_stream) is added to. A file is replaced only if `fill`
/// succeeds, and keeps its [`Access`].
pub fn write(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Written> {
    let write_to = |output: &mut dyn Write| {
        let mut writer = BufWriter::new(output);
        fill(&mut writer)?;
        Ok(writer.flush()?)
    };
    let write = || {
        let mut stream = match Target::of(path)? {
            Target::File(file) => {
                return replace::replace(&file, |file| write_to(file)).map(|()| Written::All);
            }
            Target::Descriptor(number) => Stream::inherit(number)?,
            Target::Special => Stream::open(path)?,
        };
        let result = write_to(&mut stream);
        if stream.is_abandoned { Ok(Written::AsMuchAsWasRead) } else { result.map(|()| Written::All) }
    };
    write().with_context(cannot("write", path))
}

/// `path` without links or dots, even if the file at their end does not exist yet.
fn resolve(path: &Path) -> PathBuf {
    let in_real_folder = || {
        let Ok(Target::File(file)) = Target::of(path) else { return None };
        Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?))
    };
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or_else(|| path.to_owned())
}
