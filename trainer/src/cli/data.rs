//! The arguments that say where the data is and how to read it. Each struct becomes its namesake in
//! `oarlock-data`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use oarlock_data::{self as data, DecimalMark, Format, Scale, Separator};
use strum::{EnumMessage, VariantArray};

use super::convert::choice;

#[derive(Args, Clone)]
#[command(next_help_heading = "Data")]
pub struct DataOptions {
    /// A file of rows, plain or gzip, or a folder of them or of IDX files [default: the built-in digits]
    #[arg(long, value_name = "PATH")]
    pub data: Option<PathBuf>,
    /// Rows to score after training [default: the data's own test split, if it has one]
    #[arg(long, value_name = "PATH")]
    pub eval_data: Option<PathBuf>,
    #[command(flatten)]
    pub roles: ColumnOptions,
    /// Make the label binary: 1 for these values
    #[arg(long, value_name = "A,B", value_delimiter = ',', allow_hyphen_values = true)]
    pub positive: Vec<String>,
    /// How to scale the dense columns; stored with the model [default: standard]
    #[arg(long, value_parser = choice::<Scale>())]
    pub scale: Option<Scale>,
    /// Hold this many rows in memory at a time, and mix them through the disk [default: what 1 GiB allows]
    #[arg(long, value_name = "N", help_heading = "Training")]
    pub shuffle_rows: Option<NonZeroUsize>,
    #[command(flatten)]
    pub read: ReadOptions,
}

/// Which columns or slots play which part.
#[derive(Args, Clone)]
pub struct ColumnOptions {
    /// Name or 1-based number of the label column [default: "label", else the last]
    #[arg(long, value_name = "COL")]
    pub label: Option<String>,
    /// Columns that are numeric features: names, numbers and ranges, as in 1,2,4..14
    #[arg(long, value_name = "COLS")]
    pub dense: Vec<String>,
    /// Columns whose cells are ids or categories [default: those that hold text or ids]
    #[arg(long, value_name = "COLS")]
    pub sparse: Vec<String>,
    /// Columns to leave out
    #[arg(long, value_name = "COLS")]
    pub ignore: Vec<String>,
    /// Column with each row's weight in the loss and the metrics [default: that of --init-from]
    #[arg(long, value_name = "COL")]
    pub weight: Option<String>,
    /// Give every row the weight 1, though the --init-from run had --weight
    #[arg(long, conflicts_with = "weight")]
    pub no_weight: bool,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "File format (guessed when absent)")]
pub struct ReadOptions {
    /// The kind of files
    #[arg(long, value_parser = format())]
    pub format: Option<Format>,
    #[command(flatten)]
    pub dialect: DialectOptions,
    /// What splits a table's sparse cell into several values; stored with the model
    #[arg(long, value_name = "C", value_parser = list_separator)]
    pub list_separator: Option<String>,
    /// The slots of a slot format, in multislot's order, as in click,dense,C1..C26 [default: those found]
    #[arg(long, value_name = "NAMES")]
    pub slots: Option<String>,
    /// An id that stands for no value in a slot format; stored with the model
    #[arg(long, value_name = "ID")]
    pub padding_id: Option<u64>,
}

/// Overrides for what is otherwise worked out from each table.
#[derive(Args, Clone)]
pub struct DialectOptions {
    /// What separates a table's cells: characters such as ; or ::, "tab" or "space"
    #[arg(long, value_name = "C")]
    pub separator: Option<Separator>,
    /// The decimal mark of a table's numbers
    #[arg(long, value_parser = choice::<DecimalMark>(), value_name = "MARK")]
    pub decimal: Option<DecimalMark>,
    /// Whether a table's first row names its columns
    #[arg(long, value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    pub header: Option<bool>,
}

impl DataOptions {
    pub fn plain(&self) -> data::DataOptions {
        let Self { data, eval_data, roles, positive, scale, shuffle_rows, read } = self.clone();
        let ColumnOptions { label, dense, sparse, ignore, weight, no_weight } = roles;
        let roles = data::ColumnOptions { label, dense, sparse, ignore, weight, no_weight };
        data::DataOptions { data, eval_data, roles, positive, scale, shuffle_rows, read: read.plain() }
    }
}

impl ReadOptions {
    pub fn plain(&self) -> data::ReadOptions {
        let Self { format, dialect, list_separator, slots, padding_id } = self.clone();
        let DialectOptions { separator, decimal, header } = dialect;
        let dialect = data::DialectOptions { separator, decimal, header };
        data::ReadOptions { format, dialect, list_separator, slots, padding_id }
    }
}

/// Like [`choice`], with each format's other names, and its comment as help.
fn format() -> impl TypedValueParser<Value = Format> {
    let described = |format: &Format| {
        let value =
            PossibleValue::new(<&str>::from(format)).help(format.get_documentation().unwrap_or_default());
        let aliases = format.get_serializations().iter().filter(|alias| **alias != format.to_string());
        value.aliases(aliases)
    };
    PossibleValuesParser::new(Format::VARIANTS.iter().map(described)).try_map(|name| name.parse())
}

fn list_separator(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("expected a character, \"tab\" or \"space\""),
        "tab" | "\\t" => Ok("\t".into()),
        "space" => Ok(" ".into()),
        _ => Ok(text.into()),
    }
}
