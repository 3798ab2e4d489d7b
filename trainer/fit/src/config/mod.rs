//! What a caller asks for, as plain data.
//!
//! Start from a struct's `Default`, and set its fields. A field is the command-line option of the same name,
//! and messages call it by that name: `clip_norm` is `--clip-norm`. `None` leaves the choice to the library,
//! which makes it from the data or from the run that is continued. Every entry point checks its options first,
//! and refuses senseless ones with a [`UsageError`](crate::UsageError).

mod model;
mod places;
mod ranges;
mod ranks;
mod saving;
mod schedule;
mod table;
mod training;

pub use oarlock_data::Loss;
pub use oarlock_rendezvous::Rendezvous;

pub(crate) use model::WIDEST_EMBEDDING;
pub use model::{CtrOptions, HiddenLayers, ModelChoice, ModelOptions, SlotPooling};
#[cfg(test)]
pub(crate) use places::SIMULATOR;
pub(crate) use places::abandon_on_break;
pub use places::{GpuOptions, PlaceOptions, Places, StepSize};
pub use ranks::{ModeChoice, RankOptions, ServeOptions, ServerOptions, Shard, parse_listening_address};
pub use saving::{Interval, RunOptions, TraceOptions};
pub use schedule::{ScheduleChoice, ScheduleOptions};
pub use table::{Date, ExportOptions, StorageOptions, TableOptions, parse_size};
pub use training::{Config, NonFiniteChoice, OptimizerChoice, PrecisionChoice, StrategyChoice};
