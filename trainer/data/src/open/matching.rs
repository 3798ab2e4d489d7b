//! Opening more data for a model that has its schema already.

use anyhow::{Context, Result, bail, ensure};
use oarlock_messages::{UsageError, counted, ensure_usage, note, quoted};

use crate::data::Data;
use crate::formats::Located;
use crate::formats::guess::{Prior, locate};
use crate::formats::idx::{self, Split};
use crate::formats::table::Tables;
use crate::formats::table::kept::KeptColumns;
use crate::formats::tensors::Tensors;
use crate::options::{Format, ReadOptions};
use crate::rows::labels::Labels;
use crate::schema::{Input, Schema};
use crate::source::survey::Survey;
use crate::source::windows::Source;

/// Opens data to score, or if it is not `labelled`, to predict on, without its labels and weights.
pub fn load(schema: &Schema, data: &Data, options: &ReadOptions, labelled: bool) -> Result<Source> {
    let labels = if labelled { schema.target.labels() } else { Labels::Unread };
    survey(schema, &locate_for(schema, data, options)?, labels, None)?.into_new_source(schema)
}

/// Opens a table to predict on, and its columns that are named in `keep`, which the model need not know. They
/// are text, unless they come from a frame and it `keeps_types`.
pub fn load_keeping(
    schema: &Schema,
    data: &Data,
    options: &ReadOptions,
    keep: &[String],
    keeps_types: bool,
) -> Result<(Source, KeptColumns)> {
    let Input::Table { columns, dialect, .. } = &schema.input else {
        bail!(UsageError("--keep copies the columns of a table, but the model reads another format".into()));
    };
    let tables = Tables::open(&locate_for(schema, data, options)?, Some(columns), dialect, false)?;
    let kept = tables.keep(columns, dialect, keep, keeps_types)?;
    let survey =
        Survey::of_files(tables.reader(columns, dialect, Labels::Unread)?, schema.hashing, &options.cancel)?;
    Ok((survey.into_new_source(schema)?, kept))
}

/// Opens data to score. With a `group`, each row also tells its value in that column, slot or tensor, which the
/// model need not know.
pub fn load_to_score(
    schema: &Schema,
    data: &Data,
    options: &ReadOptions,
    group: Option<&str>,
) -> Result<Source> {
    let survey = survey(schema, &locate_for(schema, data, options)?, schema.target.labels(), group)?;
    if let Some(group) = group.map(quoted) {
        let (name, others) = (&survey.name, survey.rows - survey.rows_in_groups);
        ensure!(survey.rows_in_groups > 0, "{name}: no row has a value in {group}, for --group");
        if others > 0 {
            note(format_args!("{name}: GAUC and NDCG leave out {} with no {group}", counted(others, "row")));
        }
    }
    survey.into_new_source(schema)
}

fn survey(schema: &Schema, data: &Located, labels: Labels, group: Option<&str>) -> Result<Survey> {
    let cancel = &data.options.cancel;
    match schema.input.clone() {
        Input::Table { mut columns, dialect, .. } => {
            let tables = Tables::open(data, Some(&columns), &dialect, labels != Labels::Unread)?;
            let group = group.map(|text| tables.adopt_column(&mut columns, text)).transpose();
            columns.group = group.context("--group")?;
            Survey::of_files(tables.reader(&columns, &dialect, labels)?, schema.hashing, cancel)
        }
        Input::Slots { mut slots, .. } => {
            slots.columns.group =
                group.map(|text| slots.adopt_slot(data, text)).transpose().context("--group")?;
            Survey::of_files(slots.reader(data, labels)?, schema.hashing, cancel)
        }
        Input::Tensors(tensors) => Survey::of_files(
            Tensors { group: group.map(str::to_owned), ..tensors }.reader(data, labels, false)?,
            schema.hashing,
            cancel,
        ),
        Input::Images { shape } => {
            ensure_usage!(group.is_none(), "--group needs columns, which IDX files do not have");
            let split = if idx::has_test_split(data) { Split::Test } else { Split::Train };
            let held = idx::read_of_shape(data, split, &shape, labels)?;
            note(format_args!("Reading {}", held.name));
            Survey::of_held(held, cancel)
        }
    }
}

/// Finds the files, and refuses a format or an option that would give the model other inputs.
pub fn locate_for<'a>(schema: &Schema, data: &Data, options: &'a ReadOptions) -> Result<Located<'a>> {
    let prior = Prior { format: Some(schema.format()), encoding: schema.encoding, wants_ids: false };
    let located = locate(data, options, prior)?;
    let family = |format: Format| match format {
        Format::Table | Format::Parquet | Format::Criteo => "tables",
        Format::Multislot | Format::SlotId | Format::IdSlot => "files in a slot format",
        Format::Libsvm => "LIBSVM files",
        Format::Idx => "folders of IDX files",
        Format::Safetensors => "safetensors files",
    };
    let (expected, found) = (family(schema.format()), family(located.format));
    if expected != found {
        bail!("{}: the model reads {expected}, not {found}", located.name);
    }
    let (option, given, stored) = match &schema.input {
        // Text has no other way to write what a frame had as lists.
        Input::Table { columns, dialect, .. }
            if dialect.list_separator.is_none()
                && (!dialect.lists.is_empty() || columns.unscaled().any(|(_, input)| input.width() > 1)) =>
        {
            return Ok(located);
        }
        Input::Table { dialect, .. } => {
            ("--list-separator", options.list_separator.clone(), dialect.list_separator.clone())
        }
        Input::Slots { slots, .. } => {
            let [given, stored] = [options.padding_id, slots.padding_id].map(|id| Some(id?.to_string()));
            ("--padding-id", given, stored)
        }
        Input::Images { .. } | Input::Tensors(_) => return Ok(located),
    };
    let shown = stored.as_deref().map_or_else(|| "none".to_owned(), quoted);
    ensure_usage!(
        given.is_none() || given == stored,
        "{option} conflicts with the model, which was trained with {shown}"
    );
    Ok(located)
}
