//! The ops that the engine puts around a model to train it: the backward pass's seed, sums of
//! gradients, the gate, and the optimizers.

pub(crate) mod accumulate;
pub(crate) mod dgc;
pub(crate) mod gate;
pub(crate) mod optimizer;
pub(crate) mod seed;
pub(crate) mod update;

pub use accumulate::COPY_TOTALS;
pub use dgc::Selection;
pub use gate::{Gate, Gradients, Inspect, report, report_type, verdict, verdict_type};
pub use optimizer::Optimizer;
pub use seed::LossSeed;
pub use update::{Adagrad, Adam, OPTIMIZERS, Sgd, Update};

pub(crate) const FAMILIES: &[fn(&mut oarlock_ir::Schemas) -> anyhow::Result<()>] =
    &[accumulate::register, dgc::register, gate::register, seed::register, update::register];
