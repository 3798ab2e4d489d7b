//! Loading data. Parsers turn blocks of text into raw rows, a survey checks and measures them once, and a
//! schema makes them what the model reads.

mod blocks;
mod columns;
mod digits;
mod effect;
mod files;
mod foreign;
mod format;
mod header;
mod idx;
mod imported;
mod keys;
mod labels;
mod limits;
mod matching;
mod named;
mod names;
mod options;
mod reader;
mod rows;
mod scaling;
mod schema;
mod settings;
mod slots;
mod source;
mod survey;
mod table;
mod target;
mod tensors;
#[cfg(test)]
mod tests;
mod text;
mod training;

use anyhow::{Result, ensure};

pub use format::Format;
pub use imported::{ModelEnds, load_for_network, row_shape};
pub use keys::KeyRule;
pub use matching::{load, load_for_continuing};
pub use named::{InputType, NamedInput};
pub use options::{ColumnOptions, DataOptions, DialectOptions, Loss, ReadOptions};
pub use scaling::{Scale, Scaling, Spread};
pub use schema::Schema;
pub use source::{BUDGET_BYTES, Dataset, Mixed, SHUFFLE_BYTES_PER_ROW, Source};
pub use table::{DecimalMark, Separator};
pub use tensors::floats;
pub use training::{TrainingData, load_for_training, load_for_weights};

use format::Located;
use idx::Split;
use labels::Labels;
use oarlock_messages::ensure_usage;
use reader::Reader;
use schema::Input;
use slots::Slots;
use survey::Survey;
use table::{Dialect, Tables};

const COLUMN_OPTIONS: &str = "--label, --dense, --sparse, --ignore and --weight";

/// What the model can read.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    /// Numbers only, and every column as it stands, as the model's weights or inputs are given.
    Dense,
    /// Numbers only, for a model that is made to fit them.
    Mlp,
    /// At least one sparse slot, beside any numbers.
    Ctr,
    /// Text as sparse slots, and every column of numbers as it stands, as the model's weights are given.
    AsWritten,
    /// Whatever the data holds.
    ByData,
}

impl Wanted {
    pub(crate) fn is_dense(self) -> bool {
        matches!(self, Self::Dense | Self::Mlp)
    }
}

/// The kind of input, its training rows, and the test split that comes with them.
fn survey_training_rows(
    options: &DataOptions,
    labels: Labels,
    wanted: Wanted,
) -> Result<(Input, Survey, Option<Survey>)> {
    let scaling = |survey: &Survey| Scaling::new(options.scale.unwrap_or(Scale::Standard), &survey.moments);
    let Some(path) = &options.data else {
        check_options_for_digits(options, wanted)?;
        let (columns, train, held_out) = digits::read(labels)?;
        let input = Input::Table { columns, scaling: scaling(&train), dialect: Dialect::default() };
        return Ok((input, train, Some(held_out)));
    };
    let wants_ids =
        wanted == Wanted::Ctr || !options.roles.sparse.is_empty() || !options.roles.dense.is_empty();
    let Located { name, paths, files, format } = Located::expecting(path, &options.read, None, wants_ids)?;
    if format == Format::Idx {
        check_options_for_images(options, wanted)?;
        let (shape, train) = idx::read(&paths, Split::Train, labels)?;
        let test = idx::read_own_test_split(&paths, &shape, labels, options)?;
        Ok((Input::Images { shape }, train, test))
    } else if format == Format::Safetensors {
        ensure_usage!(
            wanted != Wanted::Ctr,
            "a ctr model needs sparse columns, which safetensors do not have"
        );
        let tensors = tensors::Tensors::choose(&files, options, None)?;
        let train = tensors.read(name, &files, labels, true)?;
        Ok((Input::Tensors(tensors), train, None))
    } else if format.has_slots() {
        let slots = Slots::choose(&name, &files, format, (&options.roles, &options.read), wanted)?;
        let reader = weighted(slots.reader(name, &files, format, &options.read, labels)?, options)?;
        let train = Survey::of_files(reader, slots.width(), slots.columns.sparse.len())?;
        Ok((Input::Slots { slots, scaling: scaling(&train) }, train, None))
    } else {
        let mut dialect = Dialect::new(&options.read);
        let tables = Tables::open(name, &files, format, &options.read, (None, &dialect), true)?;
        let columns = tables.choose_columns(&options.roles, &mut dialect, wanted)?;
        let reader = weighted(tables.into_reader(&columns, &dialect, labels)?, options)?;
        let train = Survey::of_files(reader, columns.features.len(), columns.sparse.len())?;
        Ok((Input::Table { columns, scaling: scaling(&train), dialect }, train, None))
    }
}

/// Applies the options that only training data has. Evaluation data may lack the weights, but it may not.
fn weighted(reader: Reader, options: &DataOptions) -> Result<Reader> {
    let name = &reader.name;
    ensure!(reader.has_weights || options.roles.weight.is_none(), "{name}: expected the column of --weight");
    Ok(Reader { kept_rows: options.shuffle_rows.map_or(usize::MAX, usize::from), ..reader })
}

fn check_options_for_digits(options: &DataOptions, wanted: Wanted) -> Result<()> {
    ensure_usage!(options.roles == ColumnOptions::default(), "{COLUMN_OPTIONS} need a table in --data");
    ensure_usage!(
        options.read == ReadOptions::default() || options.eval_data.is_some(),
        "--format and the other options on the file format need --data"
    );
    ensure_usage!(wanted != Wanted::Ctr, "a ctr model needs --data with sparse columns");
    Ok(())
}

fn check_options_for_images(options: &DataOptions, wanted: Wanted) -> Result<()> {
    ensure_usage!(
        options.roles == ColumnOptions::default(),
        "{COLUMN_OPTIONS} are for tables, not IDX files"
    );
    ensure_usage!(
        matches!(options.scale, None | Some(Scale::None)),
        "--scale is for tables: the pixels of IDX files are always divided by 255"
    );
    ensure_usage!(wanted != Wanted::Ctr, "a ctr model needs sparse columns, which IDX files do not have");
    Ok(())
}
