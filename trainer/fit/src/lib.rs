//! Oarlock's trainer as a library: everything that the `oarlock` command does with models and runs.
//!
//! [`fit`] trains a model, and a [`TrainedModel`] evaluates and predicts. Nothing here reads the process's
//! arguments, handles a signal, draws on a terminal or exits. What a user should know goes to the `log` crate,
//! under the target `oarlock`.
//!
//! ```
//! use oarlock_fit::{Cancel, Config, DataOptions, fit};
//!
//! let mut config = Config::default();
//! config.model.model = Some("mlp:32".parse()?);
//! config.epochs = Some(1);
//! // The default data is the built-in digits, which have their own test split.
//! let fitted = fit(&config, &DataOptions::default(), &mut (), &Cancel::new())?;
//! assert!(fitted.summary.eval.is_some_and(|scores| scores.rows > 0));
//! # anyhow::Ok(())
//! ```

mod batches;
pub mod config;
mod course;
mod description;
mod disk;
mod draw;
mod export;
mod groups;
mod holdout;
mod inference;
mod insight;
mod lineage;
mod memory;
mod metrics;
mod model;
mod observer;
mod outputs;
mod own_scores;
mod ranks;
mod recipe;
mod run_folder;
mod schedule;
mod serve;
mod settings;
mod sparse;
mod summary;
mod trained;
mod training;
mod unknown_keys;
mod weights;

pub use oarlock_data::{Data, DataOptions, DateOrder, ReadOptions};
pub use oarlock_messages::UsageError;

pub use config::Config;
pub use draw::draw;
pub use export::export;
pub use metrics::Scores;
pub use observer::{AlreadyTrained, Cancel, Cancelled, Evaluation, Observer, Progress, Start};
pub use outputs::{Prediction, WriteOptions};
pub use ranks::{TOKEN_VARIABLE, check_spans_ranks};
pub use run_folder::{Position, newest_checkpoint};
pub use serve::serve;
pub use summary::{Importance, Kept, Summary, TableSummary, Totals};
pub use trained::TrainedModel;
pub use training::{Fitted, fit};
pub use unknown_keys::UnknownKeys;
