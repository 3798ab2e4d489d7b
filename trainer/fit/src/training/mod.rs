//! Training: from a configuration to a plan, to a compiled step, through the loop of updates to a saved run.

mod agreement;
mod announce;
mod facts;
mod ledger;
mod passes;
mod pause;
mod plan;
mod pool;
mod repeats;
mod run;
mod shuffle;
mod trace;
mod trainer;
mod updates;

pub use plan::{Found, Plan};
pub use run::{Fitted, fit};
pub use trainer::Trainer;
