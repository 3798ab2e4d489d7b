//! Random numbers as methods of a program.

use anyhow::Result;
use oarlock_ir::{Program, Var};

use super::ops::Ops;
use crate::nn::{Distribution, noise};

impl NoiseOps for Program {}

/// Random changes of `f32` values, as methods of a [`Program`].
///
/// They act in a training step. Evaluation gives the input as it is, which is their mean. The numbers follow
/// from the seed and the row as those of [`Ops::dropout`] do, so they are the same for any places, ranks and
/// merged steps.
pub trait NoiseOps: Ops {
    /// Adds a number from -0.5 to below 0.5 to each element.
    fn add_uniform_noise(&mut self, x: Var) -> Result<Var> {
        noise::noise(self.program(), x, Distribution::Uniform)
    }

    /// Adds a standard normal number to each element.
    fn add_normal_noise(&mut self, x: Var) -> Result<Var> {
        noise::noise(self.program(), x, Distribution::Normal)
    }

    /// 1 with each element's probability, and otherwise 0. No gradient passes.
    fn bernoulli(&mut self, probabilities: Var) -> Result<Var> {
        noise::noise(self.program(), probabilities, Distribution::Bernoulli)
    }
}
