//! Opening training data for a run that resumes, or that continues an earlier one.

use anyhow::{Context, Error, Result, anyhow, ensure};
use oarlock_messages::{ensure_usage, quoted};

use super::features;
use super::matching::locate_for;
use super::training::{Splits, TrainingData, check_options_for_images};
use crate::columns::header::Header;
use crate::columns::roles::{Columns, Role};
use crate::formats::idx::{self, Split};
use crate::formats::table::Tables;
use crate::formats::{Located, digits, tensors};
use crate::options::DataOptions;
use crate::rows::reader::Reader;
use crate::schema::{Input, Schema};

/// Opens new training and evaluation data under an earlier run's schema. Of the options on columns,
/// labels and scaling only the weight may change; the others must agree with the schema.
pub fn load_for_continuing(options: &DataOptions, mut schema: Schema) -> Result<TrainingData> {
    if options.roles.no_weight || options.roles.weight.is_some() {
        schema.forget_weight();
    }
    check_unchanged(options, &mut schema)?;
    let (labels, hashing) = (schema.target.labels(), schema.hashing);
    let Some(path) = &options.data else {
        let splits = Splits::of_digits(labels, options)?;
        let parts = |columns: &Columns| (columns.names.clone(), columns.features.clone(), columns.label);
        ensure_usage!(
            schema.columns().map(parts) == Some(parts(&digits::columns())),
            "--data is needed: the earlier run was not trained on the built-in digits"
        );
        return splits.finish(schema, options);
    };
    let data = locate_for(&schema, path, &options.read)?;
    let weight = options.roles.weight.as_deref();
    let kept_weight = schema.columns().and_then(|columns| Some(columns.names[columns.weight?].clone()));
    let of_files = |reader: Reader| match &kept_weight {
        Some(kept) if !reader.has_weights => Err(lacks_weight(&data, kept)),
        _ => Splits::of_files(reader, hashing, options),
    };
    let splits = match &mut schema.input {
        Input::Table { columns, dialect, .. } => {
            dialect.gives_texts = schema.features.is_some();
            let tables = Tables::open(&data, Some(columns), dialect, true)?;
            let weight = weight.map(|text| tables.adopt_column(columns, text)).transpose();
            set_weight(columns, weight.context("--weight")?)?;
            of_files(tables.reader(columns, dialect, labels)?)
        }
        Input::Slots { slots, .. } => {
            let known = weight.map(|text| Header::of_slots(&slots.columns.names).find(text)).transpose()?;
            let weight = weight.map(|text| known.flatten().unwrap_or_else(|| slots.columns.add(text)));
            set_weight(&mut slots.columns, weight)?;
            of_files(slots.reader(&data, labels)?)
        }
        Input::Tensors(tensors) => {
            tensors::check_options(options)?;
            tensors.label = tensors.label.take().map(|kept| options.roles.label.clone().unwrap_or(kept));
            if let Some(kept) = &tensors.weight {
                ensure!(tensors::row_shapes(&data)?.contains_key(kept), lacks_weight(&data, kept));
            }
            tensors.weight = weight.map(str::to_owned).or(tensors.weight.take());
            Splits::of_files(tensors.reader(&data, labels, true)?, hashing, options)
        }
        Input::Images { shape } => {
            check_options_for_images(options)?;
            Splits::of_images(idx::read_of_shape(&data, Split::Train, shape, labels)?, &data, shape, options)
        }
    };
    let splits = splits?;
    features::extend(&mut schema, &splits.train, options.scale)?;
    splits.finish(schema, options)
}

fn check_unchanged(options: &DataOptions, schema: &mut Schema) -> Result<()> {
    if let Some(columns) = schema.columns() {
        let names = &columns.names;
        let header =
            if schema.format().has_slots() { Header::of_slots(names) } else { Header::of_table(names) };
        columns.check_unchanged(&header, &options.roles)?;
    }
    if let (Some(given), Some(stored)) = (options.scale, schema.fitted_scaling().map(|scaling| scaling.scale))
    {
        ensure_usage!(given == stored, "--scale conflicts with the earlier run, which has --scale {stored}");
    }
    schema.target.check_positive(&options.positive)?;
    schema.target.check_classes(&options.classes)?;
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

fn lacks_weight(data: &Located, weight: &str) -> Error {
    anyhow!(
        "{}: expected {}, the earlier run's --weight: name another with --weight, or pass --no-weight",
        data.name,
        quoted(weight)
    )
}
