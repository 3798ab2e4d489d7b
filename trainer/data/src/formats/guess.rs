//! Finds the files of a path, and works out their format.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use encoding_rs::Encoding;
use oarlock_messages::{ensure_usage, note};

use super::{Located, idx, slots, table};
use crate::cell::spelling::trim;
use crate::data::{Data, Whereabouts};
use crate::frames::{Frame, partitions};
use crate::options::{DialectOptions, Format, ReadOptions};
use crate::text::blocks::TextFile;
use crate::text::decoding::Charset;
use crate::text::files::{self, DataFile};
use crate::text::{folders, foreign};

/// What is known before the files are looked at.
#[derive(Clone, Copy, Default)]
pub struct Prior {
    /// The format of the model's training data, if there is a model yet.
    pub format: Option<Format>,
    /// The encoding of that data, if it was not Unicode.
    pub encoding: Option<&'static Encoding>,
    /// Whether lines that could be LIBSVM's or a slot format's are the latter.
    pub wants_ids: bool,
}

pub fn locate<'a>(data: &Data, options: &'a ReadOptions, prior: Prior) -> Result<Located<'a>> {
    let (name, cancel) = (data.to_string(), &options.cancel);
    cancel.check()?;
    let of_frames = |frames: Vec<Frame>| {
        check_options(Format::Parquet, options)?;
        let frames = frames.into_iter().map(Arc::new).collect();
        Ok(Located { name: data.to_string(), files: Vec::new(), frames, format: Format::Parquet, options })
    };
    let stored = match &data.0 {
        Whereabouts::Frame(name, batches) => {
            return of_frames(vec![Frame::of_batches(name, batches, cancel).context(name.clone())?]);
        }
        Whereabouts::Tensors(name, contents) => vec![DataFile::in_memory(name, contents, cancel)?],
        Whereabouts::Path(path) => folders::list(path)?
            .iter()
            .map(|path| DataFile::new(path, cancel, options.peers.clone()))
            .collect::<Result<Vec<_>>>()?,
    };
    // The options on text may be meant for the run's other data.
    let is_parquet = options.format.is_none_or(Format::is_table) && stored[0].is_parquet();
    if let Some(root) = data.path().filter(|_| is_parquet || options.format == Some(Format::Parquet)) {
        let open = |file: &DataFile| {
            cancel.check()?;
            Frame::of_parquet(file, partitions::of(root, &file.path)).with_context(|| file.name())
        };
        return of_frames(stored.iter().map(open).collect::<Result<_>>()?);
    }
    let charset = Arc::new(Charset::new(stored.clone(), prior.encoding));
    let as_text = |stored| TextFile { stored, charset: charset.clone(), separator: None, row_bytes: 0 };
    let files: Vec<_> = stored.into_iter().map(as_text).collect();
    let format = match (options.format, prior.format) {
        _ if is_safetensors(data, options) => Format::Safetensors,
        (Some(format), _) => format,
        _ if files.iter().any(|file| idx::is_idx(&file.stored)) => Format::Idx,
        (_, Some(format)) if format.has_slots() => format,
        _ => guess(&files, options, prior)?,
    };
    if options.format.or(prior.format).is_none() && (format.has_slots() || format == Format::Criteo) {
        note(format_args!("{name}: reading it as --format {format}"));
    }
    check_options(format, options)?;
    Ok(Located { name, files, frames: Vec::new(), format, options })
}

/// Whether the options say so, or else the name of the file, or of any in a folder.
pub fn is_safetensors(data: &Data, options: &ReadOptions) -> bool {
    let Some(path) = data.path() else { return matches!(data.0, Whereabouts::Tensors(..)) };
    let is_named = |path: &Path| files::name(path).trim_end_matches(".gz").ends_with(".safetensors");
    let by_name = || match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| is_named(&entry.path())),
        Err(_) => is_named(path),
    };
    options.format.map_or_else(by_name, |format| format == Format::Safetensors)
}

/// The format of the first file that has text.
fn guess(files: &[TextFile], options: &ReadOptions, prior: Prior) -> Result<Format> {
    let may_have_slots = prior.format.is_none();
    let is_table = options.dialect != DialectOptions::default() || options.list_separator.is_some();
    for file in files {
        let head = file.head().with_context(|| file.name())?;
        if trim(&head.text).is_empty() {
            continue;
        }
        if options.dialect.separator.is_none() {
            foreign::refuse_text(&head.text).with_context(|| file.name())?;
        }
        let wants_ids = prior.wants_ids || options.slots.is_some() || options.padding_id.is_some();
        let slots = match may_have_slots && !is_table {
            true if slots::is_libsvm(&file.name(), &head.text, wants_ids) => Ok(Some(Format::Libsvm)),
            true => slots::guess(&head.text),
            false => Ok(None),
        };
        let is_criteo = || {
            options.dialect.header != Some(true)
                && table::is_criteo(&head, options.dialect.separator.as_ref())
        };
        return Ok(match slots.with_context(|| file.name())? {
            Some(format) => format,
            None if options.slots.is_some() && may_have_slots => Format::Multislot,
            None if is_criteo() => Format::Criteo,
            None => Format::Table,
        });
    }
    Ok(Format::Table)
}

fn check_options(format: Format, options: &ReadOptions) -> Result<()> {
    ensure_usage!(options.list_separator.as_deref() != Some(""), "--list-separator cannot be empty");
    ensure_usage!(
        format.is_table()
            || (options.dialect == DialectOptions::default() && options.list_separator.is_none()),
        "--separator, --decimal, --header, --date-order and --list-separator are for tables, not --format {format}"
    );
    ensure_usage!(
        format != Format::Criteo || options.dialect.header != Some(true),
        "--format criteo has no header: a file with one is --format table"
    );
    ensure_usage!(
        format.has_slots() && format != Format::Libsvm
            || (options.slots.is_none() && options.padding_id.is_none()),
        "--slots and --padding-id are for multislot, slot:id and id:slot, not --format {format}"
    );
    Ok(())
}
