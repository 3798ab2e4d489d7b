//! Opening more data for a model that has its schema already.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::columns::{Columns, Role};
use super::format::{Format, Located};
use super::header::Header;
use super::idx::{self, Split};
use super::labels::Labels;
use super::options::{DataOptions, ReadOptions};
use super::reader::Reader;
use super::schema::{Input, Schema};
use super::source::Source;
use super::survey::Survey;
use super::table::Tables;
use super::{TrainingData, Wanted, digits};
use oarlock_messages::{ensure_usage, note, quoted};

/// Opens data to score, or without its labels and weights, to predict on.
pub fn load(schema: &Schema, path: &Path, options: &ReadOptions, labelled: bool) -> Result<Source> {
    let Located { name, paths, files, format } = locate(schema, path, options)?;
    let labels = if labelled { schema.target.labels() } else { Labels::Unread };
    let reader = match &schema.input {
        Input::Table { columns, dialect, .. } => {
            Tables::open(name, &files, format, options, (Some(columns), dialect), labelled)?
                .into_reader(columns, dialect, labels)?
        }
        Input::Slots { slots, .. } => slots.reader(name, &files, format, options, labels)?,
        Input::Tensors(tensors) => return tensors.read(name, &files, labels, false)?.into_source(schema),
        Input::Images { shape } => {
            let split = if idx::has_split(&paths, Split::Test) { Split::Test } else { Split::Train };
            let source = idx::read_of_shape(&paths, split, shape, labels)?.into_source(schema)?;
            note(format_args!("Reading {}", source.name()));
            return Ok(source);
        }
    };
    survey(reader, schema)?.into_source(schema)
}

/// Opens new training and evaluation data under an earlier run's schema. Of the options on columns,
/// labels and scaling only the weight may change; the others must agree with the schema.
pub fn load_for_continuing(options: &DataOptions, mut schema: Schema) -> Result<TrainingData> {
    let earlier_weight = schema.columns().and_then(|columns| Some(columns.names[columns.weight?].clone()));
    if options.roles.no_weight || options.roles.weight.is_some() {
        schema.forget_weight();
    }
    check_unchanged(options, &schema)?;
    let labels = schema.target.labels();
    let Some(path) = &options.data else {
        super::check_options_for_digits(options, Wanted::ByData)?;
        let (columns, train, held_out) = digits::read(labels)?;
        let parts = |columns: &Columns| (columns.names.clone(), columns.features.clone(), columns.label);
        ensure_usage!(
            schema.columns().map(parts) == Some(parts(&columns)),
            "--data is needed: the earlier run was not trained on the built-in digits"
        );
        return TrainingData::new(schema, train, Some(held_out), options);
    };
    let Located { name, paths, files, format } = locate(&schema, path, &options.read)?;
    let weight = options.roles.weight.as_deref();
    let reader = match &mut schema.input {
        Input::Table { columns, dialect, .. } => {
            let tables = Tables::open(name, &files, format, &options.read, (Some(columns), dialect), true)?;
            let weight = weight.map(|text| tables.adopt_column(columns, text)).transpose();
            set_weight(columns, weight.context("--weight")?)?;
            tables.into_reader(columns, dialect, labels)?
        }
        Input::Slots { slots, .. } => {
            let known = weight.map(|text| Header::of_slots(&slots.columns.names).find(text)).transpose()?;
            let weight = weight.map(|text| known.flatten().unwrap_or_else(|| slots.columns.add(text)));
            set_weight(&mut slots.columns, weight)?;
            slots.reader(name, &files, format, &options.read, labels)?
        }
        Input::Tensors(tensors) => {
            super::tensors::check_options(options)?;
            tensors.label = options.roles.label.clone().unwrap_or_else(|| tensors.label.clone());
            if let (Some(earlier), Some(file)) = (&tensors.weight, files.first()) {
                let shapes = super::tensors::row_shapes(file)?;
                ensure!(shapes.iter().any(|(name, _)| name == earlier), lacks_weight(&name, earlier));
            }
            tensors.weight = weight.map(str::to_owned).or(tensors.weight.take());
            let train = tensors.read(name, &files, labels, true)?;
            return TrainingData::new(schema, train, None, options);
        }
        Input::Images { shape } => {
            super::check_options_for_images(options, Wanted::ByData)?;
            let train = idx::read_of_shape(&paths, Split::Train, shape, labels)?;
            let test = idx::read_own_test_split(&paths, shape, labels, options)?;
            return TrainingData::new(schema, train, test, options);
        }
    };
    let reader = super::weighted(reader, options)?;
    if let Some(earlier) = earlier_weight.filter(|_| !options.roles.no_weight) {
        ensure!(reader.has_weights, lacks_weight(&reader.name, &earlier));
    }
    let train = survey(reader, &schema)?;
    TrainingData::new(schema, train, None, options)
}

fn survey(reader: Reader, schema: &Schema) -> Result<Survey> {
    Survey::of_files(reader, schema.width(), schema.slots())
}

/// Finds the files, and refuses a format or an option that would give the model other inputs.
fn locate(schema: &Schema, path: &Path, options: &ReadOptions) -> Result<Located> {
    let located = Located::new(path, options, Some(schema.format()))?;
    let family = |format: Format| match format {
        Format::Table | Format::Criteo => "tables",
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

fn check_unchanged(options: &DataOptions, schema: &Schema) -> Result<()> {
    if let Some(columns) = schema.columns() {
        let names = &columns.names;
        let header =
            if schema.format().has_slots() { Header::of_slots(names) } else { Header::of_table(names) };
        columns.check_unchanged(&header, &options.roles)?;
    }
    if let (Some(given), Some(stored)) = (options.scale, schema.scaling().map(|scaling| scaling.scale())) {
        ensure_usage!(given == stored, "--scale conflicts with the earlier run, which has --scale {stored}");
    }
    schema.target.check_positive(&options.positive)?;
    Ok(())
}

/// Without a new weight, the earlier one stays.
fn set_weight(columns: &mut Columns, weight: Option<usize>) -> Result<()> {
    let Some(column) = weight else { return Ok(()) };
    ensure_usage!(
        columns.roles()[column] == Role::Ignored,
        "column {} cannot be --weight: the earlier run's model reads it",
        quoted(&columns.names[column])
    );
    columns.weight = weight;
    Ok(())
}

fn lacks_weight(data: &str, weight: &str) -> String {
    format!(
        "{data}: expected {}, the earlier run's --weight: name another with --weight, or pass --no-weight",
        quoted(weight)
    )
}
