//! The options that say where the data is and how to read it.

use std::num::NonZeroUsize;

use clap::builder::{PathBufValueParser, TypedValueParser};
use oarlock_data::*;
use oarlock_fit::WriteOptions;

use super::convert::{arguments, choice, described_choice};

arguments! {
    #[command(next_help_heading = "Data")]
    DataArguments => DataOptions {
        /// CSV, Parquet or another file of rows, or a folder of such files [default: the built-in digits]
        #[arg(long, value_name = "PATH", value_parser = PathBufValueParser::new().map(Data::from))]
        data: Option<Data>,
        /// Rows to score after training [default: the data's own test split, if it has one]
        #[arg(long, value_name = "PATH", value_parser = PathBufValueParser::new().map(Data::from))]
        eval_data: Option<Data>,
        /// Also score how --eval-data is ranked within each value of this column: GAUC and NDCG
        #[arg(long, value_name = "COL")]
        group: Option<String>,
        #[command(flatten)]
        roles: ColumnArguments,
        /// Make the label binary: 1 for these values
        #[arg(long, value_name = "A,B", value_delimiter = ',', allow_hyphen_values = true)]
        positive: Vec<String>,
        /// The classes and their order, whether or not all occur [default: the labels that occur]
        #[arg(long, value_name = "A,B", value_delimiter = ',', allow_hyphen_values = true)]
        classes: Vec<String>,
        /// How to scale the dense columns; stored with the model [default: standard]
        #[arg(long, value_parser = choice::<Scale>())]
        scale: Option<Scale>,
        /// Hold this many rows in memory at a time, and mix them through the disk [default: what 1 GiB allows]
        #[arg(long, value_name = "N", help_heading = "Training")]
        shuffle_rows: Option<NonZeroUsize>,
        #[command(flatten)]
        read: ReadArguments,
    }

    /// Which columns or slots play which part.
    ColumnArguments => ColumnOptions {
        /// Name or 1-based number of the label column [default: "label", else the last]
        #[arg(long, value_name = "COL")]
        label: Option<String>,
        /// Columns that are numeric features: names, numbers and ranges, as in 1,2,4..14
        #[arg(long, value_name = "COLS")]
        dense: Vec<String>,
        /// Columns whose cells are ids or categories [default: those that hold text or ids]
        #[arg(long, value_name = "COLS")]
        sparse: Vec<String>,
        /// Sparse columns that name the same things, so that a value has one row in the table; may be repeated
        #[arg(long, value_name = "COLS")]
        share_keys: Vec<String>,
        /// Columns to leave out
        #[arg(long, value_name = "COLS")]
        ignore: Vec<String>,
        /// Column with each row's weight in the loss and the metrics [default: that of --init-from]
        #[arg(long, value_name = "COL")]
        weight: Option<String>,
        /// Give every row the weight 1, though the --init-from run had --weight
        #[arg(long, conflicts_with = "weight")]
        no_weight: bool,
    }

    #[command(next_help_heading = "File format (guessed when absent)")]
    ReadArguments => ReadOptions {
        /// The kind of files
        #[arg(long, value_parser = described_choice::<Format>())]
        format: Option<Format>,
        #[command(flatten)]
        dialect: DialectArguments,
        /// What splits a table's sparse cell into several values; stored with the model
        #[arg(long, value_name = "C", value_parser = list_separator)]
        list_separator: Option<String>,
        /// The slots of a slot format, in multislot's order, as in click,dense,C1..C26 [default: those found]
        #[arg(long, value_name = "NAMES")]
        slots: Option<String>,
        /// An id that stands for no value in a slot format; stored with the model
        #[arg(long, value_name = "ID")]
        padding_id: Option<u64>,
    }

    /// Overrides for what is otherwise worked out from each table.
    DialectArguments => DialectOptions {
        /// What separates a table's cells: characters such as ; or ::, "tab" or "space"
        #[arg(long, value_name = "C")]
        separator: Option<Separator>,
        /// The decimal mark of a table's numbers
        #[arg(long, value_parser = choice::<DecimalMark>(), value_name = "MARK")]
        decimal: Option<DecimalMark>,
        /// Whether a table's first row names its columns
        #[arg(long, value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new())]
        #[arg(hide_possible_values = true)]
        header: Option<bool>,
        /// The order of day, month and year, in columns whose dates do not show it
        #[arg(long, value_parser = choice::<DateOrder>(), value_name = "ORDER")]
        date_order: Option<DateOrder>,
    }

    /// What `predict` writes.
    WriteArguments => WriteOptions {
        /// Columns of the data to copy before the predictions, such as an id
        #[arg(long, value_name = "COLS")]
        keep: Vec<String>,
        /// Write this output of an ONNX model as it stands, such as a tower's embedding
        #[arg(long, value_name = "NAME")]
        output: Option<String>,
    }
}

fn list_separator(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("expected a character, \"tab\" or \"space\""),
        "tab" | "\\t" => Ok("\t".into()),
        "space" => Ok(" ".into()),
        _ => Ok(text.into()),
    }
}
