//! How much memory there is, and whether a step fits in it.

mod cgroups;
mod limits;

use anyhow::Result;
use limits::Limit;
pub use limits::installed_memory;
use oarlock_messages::ensure_usage;
use oarlock_onnx::Footprint;
use oarlock_pserver::SyncMode;
use oarlock_rendezvous::Environment;

use crate::config::{Config, StrategyChoice};
use crate::model::Model;
use crate::recipe::Recipe;

/// Refuses a step that cannot fit, since running out of memory ends the process without a word.
pub fn check_memory(model: &Model, recipe: &Recipe, config: &Config, rows: usize) -> Result<()> {
    // `graph` comes here too, and joins no job. For `train`, bad variables have been reported.
    let job = Environment::read().ok().flatten();
    let Some(limit) = Limit::tightest(job.as_ref().and_then(|job| job.local_size).unwrap_or(1)) else {
        return Ok(());
    };
    let own_rows = recipe.batch.min(rows).div_ceil(job.map_or(1, |job| job.size));
    let needed = host_values(model, recipe, config, own_rows) * size_of::<f32>() as f64;
    ensure_usage!(
        needed <= limit.share(),
        "a step needs at least {:.2} GB of memory{}, and {} {:.2} GB: reduce --model, --places or --batch",
        needed * limit.ranks as f64 / 1e9,
        if limit.ranks > 1 { format!(" for the {} ranks on this host", limit.ranks) } else { String::new() },
        if limit.is_of_group {
            "the limit of the container, job or service (its cgroup) is"
        } else {
            "there is"
        },
        limit.bytes / 1e9
    );
    Ok(())
}

/// The least number of values that a rank holds in main memory, to train on this many rows.
fn host_values(model: &Model, recipe: &Recipe, config: &Config, rows: usize) -> f64 {
    let parameters = model.parameter_count() as f64;
    if config.places.cuda().is_some() {
        // The step is in the GPUs' memory, whose lack is an ordinary error. The weights pass through here.
        return parameters;
    }
    let places = config.places.count() as f64;
    let servers_optimize = config.servers.are_any() && config.servers.mode() != SyncMode::Geo;
    let optimizer_copies = match config.strategy {
        _ if servers_optimize => 0.0,
        StrategyChoice::AllReduce => places,
        StrategyChoice::Reduce => 1.0,
    };
    // Each place has the parameters and their gradients.
    let state = parameters * (2.0 * places + recipe.optimizer_state().len() as f64 * optimizer_copies);
    let Footprint { per_row, fixed } = model.footprint();
    state + fixed as f64 * places + per_row as f64 * rows as f64
}
