//! How much memory there is, and whether a step fits in it.

mod cgroups;

use anyhow::Result;
use oarlock_messages::ensure_usage;
use oarlock_onnx::Footprint;
use oarlock_pserver::SyncMode;
use oarlock_rendezvous::Environment;
use sysinfo::{MemoryRefreshKind, System};

use crate::config::{Config, PlaceOptions};
use crate::model::Model;
use crate::recipe::Recipe;
use cgroups::GroupLimit;

/// Refuses a step that cannot fit, since running out of memory ends the process without a word.
pub fn check_memory(
    model: &Model,
    recipe: &Recipe,
    config: &Config,
    places: &PlaceOptions,
    rows: usize,
) -> Result<()> {
    // `graph` comes here too, and joins no job. For `train`, bad variables have been reported.
    let job = Environment::read().ok().flatten();
    let Some(limit) = Limit::tightest(job.as_ref().and_then(|job| job.local_size).unwrap_or(1)) else {
        return Ok(());
    };
    let fewest_ranks = config.ranks.min_ranks.unwrap_or_else(|| job.map_or(1, |job| job.size));
    let own_rows = recipe.batch.min(rows).div_ceil(fewest_ranks);
    let needed = host_values(model, recipe, config, places.count(), own_rows) * size_of::<f32>() as f64;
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
fn host_values(model: &Model, recipe: &Recipe, config: &Config, places: usize, rows: usize) -> f64 {
    let parameters = model.parameter_count() as f64;
    if config.places.cuda().is_some() {
        // The step is in the GPUs' memory, whose lack is an ordinary error. The weights pass through here.
        return parameters;
    }
    let servers_optimize = config.servers.are_any() && config.servers.mode() != SyncMode::Geo;
    let optimizer_state = if servers_optimize { 0 } else { recipe.optimizer_state().len() };
    // The places share the parameters and the optimizer's state, and often one gradient too.
    let copies = match config.dgc {
        // Each place has a gradient, a velocity and what it has not sent.
        Some(_) => 3 * places,
        None if config.merge_steps > 1 || config.servers.are_any() => optimizer_state + places,
        None => optimizer_state + 1,
    };
    // Ranks that regroup keep a copy of the state, and have two while they take the next.
    let kept = config.ranks.min_ranks.map_or(0, |_| 2 * (1 + recipe.optimizer_state().len()));
    let state = parameters * (1 + copies + kept) as f64;
    let Footprint { per_row, fixed } = model.footprint();
    state + fixed as f64 + per_row as f64 * rows as f64
}

/// An amount of memory, and the number of ranks that must fit in it.
struct Limit {
    bytes: f64,
    ranks: usize,
    /// Whether a control group sets it, and not the host's hardware.
    is_of_group: bool,
}

impl Limit {
    /// The limit that leaves least for each of the `local_ranks` on this host, where the system tells.
    fn tightest(local_ranks: usize) -> Option<Self> {
        let mut system = System::new();
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let installed = Some(system.total_memory()).filter(|&bytes| bytes > 0);
        let groups =
            GroupLimit::all().into_iter().filter(|group| installed.is_none_or(|all| group.bytes < all));
        let groups = groups.map(|group| Self {
            bytes: group.bytes as f64,
            ranks: if local_ranks > 1 { group.sharers().clamp(1, local_ranks) } else { 1 },
            is_of_group: true,
        });
        let host = installed.map(|bytes| Self {
            bytes: bytes as f64,
            ranks: local_ranks.max(1),
            is_of_group: false,
        });
        groups.chain(host).min_by(|first, second| first.share().total_cmp(&second.share()))
    }

    fn share(&self) -> f64 {
        self.bytes / self.ranks as f64
    }
}

/// Bytes of main memory, or the limit of this process's control groups if that is less.
pub fn installed_memory() -> Option<f64> {
    Limit::tightest(1).map(|limit| limit.bytes)
}
