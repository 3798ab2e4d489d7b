//! How large the tabular model is, and how long and how fast it trains, for a number of rows.
//!
//! The figures were chosen on the tables of `benches/quality.py --tuning`.

use super::knob;
use crate::config::HiddenLayers;

/// With fewer rows, a fifth of them says too little to be worth holding out.
pub const FEWEST_ROWS_TO_HOLD_OUT: usize = 30;
/// More held-out rows than this for each member would not judge it any better.
pub const MOST_HELD_OUT: usize = 20_000;
/// About how often the held-out rows are scored.
pub const EVALUATIONS: usize = 24;

pub fn hidden(rows: usize) -> HiddenLayers {
    let width = match rows {
        ..200_000 => knob("WIDTH", 96.0) as usize,
        _ => 192,
    };
    HiddenLayers(vec![width; knob("DEPTH", 2.0) as usize])
}

/// The batch is evened out, since a short last one would make a full-sized step on little evidence.
pub fn batch(rows: usize) -> usize {
    let wanted = (knob("BATCH", 96.0) * (rows as f64 / 1000.0).powf(0.3)).min(2048.0);
    rows.div_ceil((rows as f64 / wanted).ceil() as usize)
}

pub fn epochs(rows: usize) -> usize {
    (knob("EPOCHS", 80.0) * (rows as f64 / 1000.0).powf(-0.36)).clamp(3.0, 200.0).round() as usize
}

pub fn learning_rate(is_amount: bool) -> f64 {
    if is_amount { knob("LRA", 0.01) } else { knob("LRC", 0.004) }
}

pub fn weight_decay() -> f64 {
    knob("WD", 0.1)
}
