//! How much memory there is, and whether a step fits in it.

use anyhow::Result;

use crate::cli::{StrategyChoice, TrainingOptions};
use crate::console::ensure_usage;
use crate::model::Model;
use crate::recipe::Recipe;

/// Refuses a step that cannot fit, since running out of memory ends the process without a word.
pub fn check_memory(model: &Model, recipe: &Recipe, options: &TrainingOptions, rows: usize) -> Result<()> {
    let Some(installed) = installed_memory() else { return Ok(()) };
    let places = options.places.count() as f64;
    let optimizer_values = recipe.optimizer_state().len() as f64;
    let optimizer_copies = match options.strategy {
        StrategyChoice::AllReduce => places,
        StrategyChoice::Reduce => 1.0,
    };
    // Each place has the parameters and their gradients.
    let state = model.parameter_count() as f64 * (2.0 * places + optimizer_values * optimizer_copies);
    let (row_values, other_values) = model.footprint();
    let state = state + other_values as f64 * places;
    let needed = (state + row_values as f64 * recipe.batch.min(rows) as f64) * size_of::<f32>() as f64;
    ensure_usage!(
        needed <= installed,
        "a step needs at least {:.1} GB of memory, and there is {:.1} GB: reduce --model, --places or --batch",
        needed / 1e9,
        installed / 1e9
    );
    Ok(())
}

/// Bytes of main memory, where the system tells.
pub fn installed_memory() -> Option<f64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes =
        text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?.trim().strip_suffix(" kB")?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0)
}
