//! Loading data: files become raw rows, and a schema turns those into what the model reads.

mod digits;
mod files;
mod idx;
mod keys;
mod labels;
mod options;
mod scaling;
mod schema;
mod source;
mod table;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

pub use options::{DataOptions, ReadOptions};
pub use schema::Schema;
pub use source::{Dataset, Source};

use crate::console::{ensure_usage, note};
use crate::model::Loss;
use idx::Split;
use labels::{LabelColumn, Target};
use options::{ColumnOptions, DialectOptions, Format};
use scaling::{Scale, Scaling};
use schema::Input;

/// Rows as a file gave them.
pub struct RawRows {
    /// Where they came from, for messages.
    source: String,
    width: usize,
    /// Row after row; NaN marks a missing value.
    features: Vec<f32>,
    labels: LabelColumn,
    weights: Option<Vec<f32>>,
    keys: Vec<u64>,
    key_ends: Vec<usize>,
}

impl RawRows {
    fn new(source: String, width: usize) -> Self {
        Self {
            source,
            width,
            features: Vec::new(),
            labels: LabelColumn::default(),
            weights: None,
            keys: Vec::new(),
            key_ends: Vec::new(),
        }
    }
}

/// What the model can read.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    /// Numbers only.
    Dense,
    /// Sparse slots, beside any numbers.
    Ctr,
    /// Whatever the data holds.
    ByData,
}

pub struct TrainingData {
    pub schema: Schema,
    pub train: Source,
    pub eval: Option<Source>,
}

/// Reads the training and evaluation data, and fits a schema to the former.
pub fn load_for_training(options: &DataOptions, loss: Option<Loss>, wanted: Wanted) -> Result<TrainingData> {
    let (input, train, held_out) = read_training_rows(options, wanted)?;
    let target = Target::fit(&train.labels, loss.unwrap_or(Loss::CrossEntropy), &options.positive)?;
    let schema = Schema { input, target };
    let eval = match &options.eval_data {
        Some(path) => Some(load(&schema, path, &options.read, true)?),
        None => held_out.map(|rows| schema.encode(rows)).transpose()?,
    };
    Ok(TrainingData { train: schema.encode(train)?, eval, schema })
}

/// Opens new training and evaluation data under an earlier run's schema.
pub fn load_for_continuing(options: &DataOptions, schema: Schema) -> Result<TrainingData> {
    let Some(path) = &options.data else { bail!("--init-from needs --data") };
    let train = load(&schema, path, &options.read, true)?;
    let eval = options.eval_data.as_ref().map(|path| load(&schema, path, &options.read, true)).transpose()?;
    Ok(TrainingData { schema, train, eval })
}

/// Reads more data for an existing schema, with or without its labels and weights.
pub fn load(schema: &Schema, path: &Path, options: &ReadOptions, labelled: bool) -> Result<Source> {
    let files = files::list(path)?;
    let rows = match (&schema.input, format_of(&files, options)?) {
        (Input::Table { columns, .. }, Format::Table) => {
            table::read_matching(path, &files, &options.dialect, columns, labelled)?
        }
        (Input::Images { shape }, Format::Idx) => {
            let split = if idx::has_split(&files, Split::Test) { Split::Test } else { Split::Train };
            let rows = read_images_of_shape(&files, split, shape, labelled)?;
            note(format_args!("Reading {}", rows.source));
            rows
        }
        (Input::Table { .. }, Format::Idx) => {
            bail!("{}: the model reads tables, not IDX files", path.display())
        }
        (Input::Images { .. }, Format::Table) => {
            bail!("{}: the model reads folders of IDX files, not tables", path.display())
        }
    };
    schema.encode(rows)
}

/// The kind of input, its training rows, and the test split that comes with them.
fn read_training_rows(options: &DataOptions, wanted: Wanted) -> Result<(Input, RawRows, Option<RawRows>)> {
    let table_input = |columns, rows: &RawRows| {
        let scale = options.scale.unwrap_or(Scale::Standard);
        Input::Table { columns, scaling: Scaling::fit(scale, &rows.features, rows.width) }
    };
    let chooses_columns = options.roles != ColumnOptions::default();
    let Some(path) = &options.data else {
        ensure_usage!(!chooses_columns, "--label, --dense, --ignore and --weight need a table in --data");
        let describes_files =
            options.read.format.is_some() || options.read.dialect != DialectOptions::default();
        ensure_usage!(
            !describes_files || options.eval_data.is_some(),
            "--format, --separator, --decimal and --header need --data"
        );
        let (columns, train, held_out) = digits::read()?;
        return Ok((table_input(columns, &train), train, Some(held_out)));
    };
    let files = files::list(path)?;
    if format_of(&files, &options.read)? == Format::Table {
        let (columns, train) =
            table::read_choosing(path, &files, &options.read.dialect, &options.roles, wanted)?;
        return Ok((table_input(columns, &train), train, None));
    }
    ensure_usage!(!chooses_columns, "--label, --dense, --ignore and --weight are for tables, not IDX files");
    ensure_usage!(
        matches!(options.scale, None | Some(Scale::None)),
        "--scale is for tables: the pixels of IDX files are always divided by 255"
    );
    let (shape, train) = idx::read(&files, Split::Train, true)?;
    let has_test = options.eval_data.is_none() && idx::has_split(&files, Split::Test);
    let test = has_test.then(|| read_images_of_shape(&files, Split::Test, &shape, true)).transpose()?;
    Ok((Input::Images { shape }, train, test))
}

fn read_images_of_shape(files: &[PathBuf], split: Split, shape: &[usize], labelled: bool) -> Result<RawRows> {
    let (found, rows) = idx::read(files, split, labelled)?;
    ensure!(found == shape, "{}: expected images of {shape:?} as in training, found {found:?}", rows.source);
    Ok(rows)
}

fn format_of(files: &[PathBuf], options: &ReadOptions) -> Result<Format> {
    let guess = if files.iter().any(|file| idx::is_idx(file)) { Format::Idx } else { Format::Table };
    let format = options.format.unwrap_or(guess);
    ensure_usage!(
        format == Format::Table || options.dialect == DialectOptions::default(),
        "--separator, --decimal and --header are for tables, not IDX files"
    );
    Ok(format)
}
