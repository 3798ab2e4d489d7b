//! The options that say where the data is and how to read it.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::scaling::Scale;
use super::table::{DecimalMark, Separator};

#[derive(Args)]
#[command(next_help_heading = "Data")]
pub struct DataOptions {
    /// A table, plain or gzip, or a folder of tables or of IDX files [default: the built-in digits]
    #[arg(long, value_name = "PATH")]
    pub data: Option<PathBuf>,
    /// Rows to score after training [default: the data's own test split, if it has one]
    #[arg(long, value_name = "PATH")]
    pub eval_data: Option<PathBuf>,
    #[command(flatten)]
    pub roles: ColumnOptions,
    /// Make the label binary: 1 for these values
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub positive: Vec<String>,
    /// How to scale a table's features; stored with the model [default: standard]
    #[arg(long, value_enum)]
    pub scale: Option<Scale>,
    #[command(flatten)]
    pub read: ReadOptions,
}

/// Which columns of a table play which part.
#[derive(Args, Default, PartialEq)]
pub struct ColumnOptions {
    /// Name or 1-based number of the label column [default: "label", else the last]
    #[arg(long, value_name = "COL")]
    pub label: Option<String>,
    /// Columns that are numeric features: names, numbers and ranges, as in 1,2,4..14
    #[arg(long, value_name = "COLS")]
    pub dense: Vec<String>,
    /// Columns whose cells are ids or categories [default: those that hold text]
    #[arg(long, value_name = "COLS")]
    pub sparse: Vec<String>,
    /// What splits a sparse cell into several values
    #[arg(long, value_name = "C")]
    pub list_separator: Option<String>,
    /// Columns to leave out
    #[arg(long, value_name = "COLS")]
    pub ignore: Vec<String>,
    /// Column with each row's weight in the loss and the metrics
    #[arg(long, value_name = "COL")]
    pub weight: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "File format (guessed when absent)")]
pub struct ReadOptions {
    /// The kind of files
    #[arg(long, value_enum)]
    pub format: Option<Format>,
    #[command(flatten)]
    pub dialect: DialectOptions,
}

/// Overrides for what is otherwise worked out from each table.
#[derive(Args, Default, PartialEq)]
pub struct DialectOptions {
    /// What separates a table's cells: one character, "tab" or "space"
    #[arg(long, value_name = "C")]
    pub separator: Option<Separator>,
    /// The decimal mark of a table's numbers
    #[arg(long, value_enum, value_name = "MARK")]
    pub decimal: Option<DecimalMark>,
    /// Whether a table's first row names its columns
    #[arg(long, value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    pub header: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Idx,
}
