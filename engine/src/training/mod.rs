//! Training, on top of the runtime: a step is compiled by the passes, and then run, saved and restored.

mod batch_loss;
mod compile;
mod rate;
mod saving;
mod servers;
mod step;

pub use step::{Outcome, TrainStep, Update};

pub use crate::passes::{Compression, LossScale, OnNonFinite, Precision, Strategy, Training};
