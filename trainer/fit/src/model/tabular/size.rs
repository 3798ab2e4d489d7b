//! How large the tabular model is, and how long and how fast it trains, for a number of rows.
//!
//! The figures were chosen on the tables that `benches/quality.py` calls `tuning`.

use crate::config::HiddenLayers;

/// With fewer rows, a part of them says too little to be worth holding out.
pub const FEWEST_ROWS_TO_HOLD_OUT: usize = 30;
/// More held-out rows than this for each member would not judge the model any better.
pub const MOST_HELD_OUT: usize = 5000;
pub const WEIGHT_DECAY: f64 = 0.1;
/// From here on, a network errs more by being too small than by chance.
const MANY_ROWS: usize = 100_000;

pub fn members(rows: usize) -> usize {
    if rows < MANY_ROWS { 8 } else { 4 }
}

pub fn hidden(rows: usize) -> HiddenLayers {
    HiddenLayers(vec![if rows < MANY_ROWS { 64 } else { 160 }; 2])
}

pub fn dropout(rows: usize) -> f32 {
    if rows < 10_000 { 0.08 } else { 0.0 }
}

/// The batch is evened out, since a short last one would make a full-sized step on little evidence.
pub fn batch(rows: usize) -> usize {
    let wanted = (80.0 * (rows as f64 / 1000.0).powf(0.3)).min(2048.0);
    rows.div_ceil((rows as f64 / wanted).ceil() as usize)
}

pub fn epochs(rows: usize) -> usize {
    (70.0 * (rows as f64 / 1000.0).powf(-0.36)).clamp(3.0, 200.0).round() as usize
}

pub fn learning_rate(is_amount: bool) -> f64 {
    if is_amount { 0.016 } else { 0.006 }
}

/// The share by which the members' loss may exceed its lowest, and their later weights still be kept. Members that
/// have learnt a little of the noise err in different ways, so their mean is at its best after each one is.
pub fn tolerance(held_out_rows: usize) -> f64 {
    0.3 / (held_out_rows as f64).sqrt()
}

/// A small table has many short epochs. The first 16 are all scored, and then 8 whenever their number doubles.
pub fn is_scored(epoch: usize) -> bool {
    epoch.is_multiple_of(1 << epoch.max(1).ilog2().saturating_sub(3))
}
