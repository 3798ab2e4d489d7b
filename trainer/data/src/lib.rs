//! Reads tables, click logs, images and tensors as rows for a model.
//!
//! [`load_for_training`] opens the data of a new run. It works out the format and the columns, checks every
//! row, and fits a [`Schema`]: what the model reads and predicts. A run stores that schema, and [`load`] and
//! [`load_for_continuing`] open more data under it. Opened data is a [`Source`], which gives runs of rows as
//! [`Dataset`]s.
//!
//! ```
//! use oarlock_data::{DataOptions, Wanted, load_for_training};
//!
//! // With no path in the options, the built-in digits are opened.
//! let data = load_for_training(&DataOptions::default(), None, Wanted::ByData)?;
//! assert_eq!(data.schema.class_names().len(), 10);
//! for batch in data.train.windows(64) {
//!     let batch = batch?;
//!     assert_eq!(batch.features.len(), batch.rows * data.schema.width());
//! }
//! # anyhow::Ok(())
//! ```
//!
//! Nothing is printed. What was guessed, skipped or filled in is told through [`oarlock_messages::note`].

// Each of these modules uses only those above it.
mod limits;
mod peers;
mod settings;

mod workers;

mod cell;

mod text;

mod frames;

mod data;

mod options;

mod columns;
mod rows;

mod formats;
mod tabular;

mod schema;

mod source;

mod open;

#[cfg(test)]
mod tests;

pub use cell::dates::{DateLayouts, DateOrder, Temporal};
pub use cell::flags::TRUTH_SPELLINGS;
pub use cell::keys::{KeyRule, NO_KEY};
pub use cell::number::DecimalMark;
pub use columns::inputs::{FilledInput, Filling, InputType, NamedInput};
pub use data::Data;
pub use formats::table::kept::KeptColumns;
pub use formats::tensors::floats;
pub use oarlock_messages::{Cancel, Cancelled};
pub use open::continuing::load_for_continuing;
pub use open::imported::{ModelEnds, load_for_network, row_shape};
pub use open::matching::{load, load_keeping, load_to_score};
pub use open::training::{TrainingData, load_for_training, load_for_weights};
pub use options::{ColumnOptions, DataOptions, DialectOptions, Format, Loss, ReadOptions, Scale, Wanted};
pub use peers::Peers;
pub use rows::moments::Spread;
pub use schema::Schema;
pub use schema::read::ReadColumn;
pub use schema::scaling::Scaling;
pub use source::dataset::Dataset;
pub use source::dealing::Draw;
pub use source::mixed::Mixed;
pub use source::scattered::{AllGather, Scattered};
pub use source::windows::{BUDGET_BYTES, SHUFFLE_BYTES_PER_ROW, Source};
pub use tabular::{Category, DatePart, Features, KeyCount, Level, Number, Origin};
pub use text::separator::Separator;
