//! The formats, and which one a path has.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage, EnumString, IntoStaticStr, VariantArray};

use super::files::{self, DataFile};
use super::options::{DialectOptions, ReadOptions};
use super::text::{Head, trim};
use super::{foreign, idx, slots, table};
use oarlock_messages::{ensure_usage, note};

/// A kind of data file. The variants' comments are also the command line's help.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    Display,
    EnumMessage,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// CSV, TSV and the like
    Table,
    /// No header: a label, 13 integers and 26 hex ids
    Criteo,
    /// For each slot in turn, a count and that many values
    Multislot,
    /// Pairs such as click:1 user:42
    #[strum(to_string = "slot:id")]
    #[serde(rename = "slot:id")]
    SlotId,
    /// Pairs such as 42:user, perhaps after a label
    #[strum(to_string = "id:slot")]
    #[serde(rename = "id:slot")]
    IdSlot,
    /// A label, then amounts such as 3:0.5; those left out are 0
    #[strum(to_string = "libsvm", serialize = "svmlight")]
    Libsvm,
    /// A folder in MNIST's layout
    Idx,
    /// A model's inputs by name, and the label
    Safetensors,
}

impl Format {
    pub(crate) fn has_slots(self) -> bool {
        matches!(self, Format::Multislot | Format::SlotId | Format::IdSlot | Format::Libsvm)
    }

    /// Whether the options say so, or else the name of the file, or of any in a folder.
    pub(crate) fn is_safetensors(path: &Path, options: &ReadOptions) -> bool {
        let is_named = |path: &Path| files::name(path).trim_end_matches(".gz").ends_with(".safetensors");
        let by_name = || match std::fs::read_dir(path) {
            Ok(entries) => entries.flatten().any(|entry| is_named(&entry.path())),
            Err(_) => is_named(path),
        };
        options.format.map_or_else(by_name, |format| format == Format::Safetensors)
    }

    pub(crate) fn is_table(self) -> bool {
        matches!(self, Format::Table | Format::Criteo)
    }
}

/// The files of a path, and their format.
pub struct Located {
    pub name: String,
    pub paths: Vec<PathBuf>,
    pub files: Vec<DataFile>,
    pub format: Format,
}

impl Located {
    /// `trained_on` is the model's format, if there is a model yet.
    pub fn new(path: &Path, options: &ReadOptions, trained_on: Option<Format>) -> Result<Self> {
        Self::expecting(path, options, trained_on, false)
    }

    /// If `wants_ids`, lines that could be LIBSVM's or a slot format's are the latter.
    pub fn expecting(
        path: &Path,
        options: &ReadOptions,
        trained_on: Option<Format>,
        wants_ids: bool,
    ) -> Result<Self> {
        let (name, paths) = (path.display().to_string(), files::list(path)?);
        let files = paths.iter().map(|path| DataFile::new(path)).collect::<Result<Vec<_>>>()?;
        let format = match options.format {
            Some(format) => format,
            None if Format::is_safetensors(path, options) => Format::Safetensors,
            None if paths.iter().any(|path| idx::is_idx(path)) => Format::Idx,
            None => match trained_on.filter(|format| format.has_slots()) {
                Some(format) => format,
                None => guess(&files, options, trained_on.is_none(), wants_ids)?,
            },
        };
        if options.format.is_none()
            && trained_on.is_none()
            && !matches!(format, Format::Table | Format::Idx | Format::Safetensors)
        {
            note(format_args!("{name}: reading it as --format {format}"));
        }
        check_options(format, options)?;
        Ok(Self { name, paths, files, format })
    }
}

/// By the first file that has text.
fn guess(files: &[DataFile], options: &ReadOptions, may_have_slots: bool, wants_ids: bool) -> Result<Format> {
    let is_table = options.dialect != DialectOptions::default() || options.list_separator.is_some();
    for file in files {
        let head = Head::read(file).with_context(|| file.name())?;
        if trim(&head.text).is_empty() {
            continue;
        }
        if options.dialect.separator.is_none() {
            foreign::refuse_text(&head.text).with_context(|| file.name())?;
        }
        let wants_ids = wants_ids || options.slots.is_some() || options.padding_id.is_some();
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
    ensure_usage!(
        format.is_table()
            || (options.dialect == DialectOptions::default() && options.list_separator.is_none()),
        "--separator, --decimal, --header and --list-separator are for tables, not --format {format}"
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
