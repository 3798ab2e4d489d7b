//! Training on data that kept only a share of its negative rows.
//!
//! Keeping the share `r` raises the log-odds of a positive by `-ln r`. A network learns the odds of the data that
//! it began on, and a shift of its logit then gives the true ones. If a later run's share differs, the logit is
//! shifted while it trains too, so that nothing has to be learnt again.

use anyhow::Result;
use oarlock_engine::{Ops, Program, Tensor, Var};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sampling {
    /// The share of negative rows that this run's data kept.
    pub rate: f64,
    /// That of the model's first run, whose odds the network itself gives.
    pub first_rate: f64,
}

impl Sampling {
    pub fn new(rate: f64) -> Self {
        Self { rate, first_rate: rate }
    }

    pub fn continued(earlier: Option<Self>, rate: Option<f64>) -> Option<Self> {
        let first_rate = earlier.map_or(1.0, |earlier| earlier.first_rate);
        rate.map(|rate| Self { rate, first_rate }).or(earlier)
    }

    /// The shift under which the model gives the odds of this run's data.
    pub fn as_trained(self) -> Self {
        Self::new(self.first_rate / self.rate)
    }

    pub fn is_valid(self) -> bool {
        [self.rate, self.first_rate].iter().all(|&rate| rate > 0.0 && rate <= 1.0)
    }

    /// What is added to each of a row's `outputs` logits, of which the last is the positive class's.
    pub fn shifts(self, outputs: usize, trains: bool) -> Vec<f32> {
        let shift = self.first_rate.ln() - if trains { self.rate.ln() } else { 0.0 };
        (1..=outputs).map(|output| if output == outputs { shift as f32 } else { 0.0 }).collect()
    }

    pub fn add_shift(self, program: &mut Program, logits: Var, trains: bool) -> Result<Var> {
        let shifts = self.shifts(program.var_type(logits)?.width(), trains);
        if shifts.iter().all(|&shift| shift == 0.0) {
            return Ok(logits);
        }
        let shifts = program.constant(&Tensor::vector(shifts))?;
        program.add(logits, shifts)
    }
}
