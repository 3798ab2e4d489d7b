//! The model for tables: a few small networks, each of which is judged on rows that it does not train on.
//!
//! The gains and the clipping in these modules are part of what a stored run means, and so cannot change.
//!
//! It draws on RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024) for the clipping of numbers, the learned
//! scale of each input and the cycles of the rate, and on the piecewise-linear encoding of Gorishniy, Rubachev and Babenko (2022).

mod expansion;
pub mod growth;
mod member;
pub mod size;

use anyhow::{Context, Result};
use oarlock_data::{Dataset, Features, Source};
use oarlock_engine::{DType, Ops, Program, Tensor, Var, VarType};
use oarlock_onnx::Weight;
use serde::{Deserialize, Serialize};

use crate::config::HiddenLayers;
pub use expansion::{CLIP, Expansion};
pub use member::Member;

/// The input that says how much each row counts for each member.
pub const MEMBER_WEIGHTS: &str = "member_weights";
const MOST_MEMBERS: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub struct Tabular {
    pub hidden: HiddenLayers,
    pub members: usize,
    pub dropout: f32,
    /// The logits of a guess that knows only how common the classes are. The networks add to them.
    pub priors: Vec<f32>,
    /// The one member that is to speak for the model.
    #[serde(skip)]
    pub only: Option<usize>,
}

impl Tabular {
    /// A model with this many `outputs` for these rows. A model of amounts has no `classes`.
    pub fn new(hidden: Option<HiddenLayers>, rows: &Source, classes: usize, outputs: usize) -> Result<Self> {
        let hidden = hidden.unwrap_or_else(|| size::hidden(rows.rows()));
        let priors = if classes == 0 { vec![0.0] } else { priors(rows, classes, outputs)? };
        Ok(Self {
            hidden,
            members: size::members(rows.rows()),
            dropout: size::dropout(rows.rows()),
            priors,
            only: None,
        })
    }

    pub fn is_consistent(&self, outputs: usize) -> bool {
        (2..=MOST_MEMBERS).contains(&self.members)
            && (0.0..1.0).contains(&self.dropout)
            && self.priors.len() == outputs
            && !self.hidden.0.is_empty()
    }

    /// The members that speak for the model.
    pub fn members<'a>(&'a self, expansion: &'a Expansion) -> impl Iterator<Item = Member<'a>> {
        let numbers = (0..self.members).filter(|&number| self.only.is_none_or(|only| only == number));
        numbers.map(move |number| Member {
            number,
            expansion,
            hidden: &self.hidden.0,
            dropout: self.dropout,
            outputs: self.priors.len(),
        })
    }

    pub fn weights(&self, features: &Features) -> Vec<Weight> {
        self.members(&Expansion::new(features)).flat_map(|member| member.weights()).collect()
    }

    /// About how many values a step holds for each row.
    pub fn values_per_row(&self, features: &Features) -> usize {
        Expansion::new(features).width() + self.members * self.hidden.0.iter().sum::<usize>()
    }

    /// Each member's logits. `fed` holds the rows' features.
    pub fn add_members(&self, program: &mut Program, features: &Features, fed: Var) -> Result<Vec<Var>> {
        let expansion = Expansion::new(features);
        let (inputs, priors) =
            (expansion.add(program, fed)?, program.constant(&Tensor::vector(self.priors.clone()))?);
        self.members(&expansion).map(|member| member.add(program, &inputs, priors)).collect()
    }

    /// The model's logits, from its members'.
    pub fn add_mean(program: &mut Program, logits: &[Var]) -> Result<Var> {
        let (&first, rest) = logits.split_first().context("the model has no members")?;
        let sum = rest.iter().try_fold(first, |sum, &logits| program.add(sum, logits))?;
        program.scale(sum, 1.0 / logits.len() as f32)
    }

    /// Each row's loss, from that of each member.
    pub fn add_loss(&self, program: &mut Program, losses: &[Var]) -> Result<Var> {
        let weights = program.input(MEMBER_WEIGHTS, VarType::rows(DType::F32, [self.members]))?;
        let columns = losses.iter().map(|&loss| program.reshape(loss, &[1])).collect::<Result<Vec<_>>>()?;
        let losses = program.concat(&columns, 1)?;
        let weighted = program.mul(losses, weights)?;
        program.sum_columns(weighted)
    }

    /// [`MEMBER_WEIGHTS`]: a row's loss is the mean over all members but that of its fold, if it has one.
    pub fn member_weights(&self, data: &Dataset) -> Result<Tensor> {
        let of_row = |row| {
            let fold = data.unscaled.get(row).map(|&fold| fold as usize).filter(|&fold| fold < self.members);
            let share = 1.0 / (self.members - usize::from(fold.is_some())) as f32;
            (0..self.members).map(move |member| if fold == Some(member) { 0.0 } else { share })
        };
        Tensor::new([data.rows, self.members], (0..data.rows).flat_map(of_row).collect())
    }
}

fn priors(rows: &Source, classes: usize, outputs: usize) -> Result<Vec<f32>> {
    let mut weights = vec![0.0; classes];
    for window in rows.windows((1 << 20) / rows.bytes_per_row() + 1) {
        let window = window?;
        for (row, &class) in window.targets.iter().enumerate() {
            weights[class as usize] += window.weights.as_ref().map_or(1.0, |weights| f64::from(weights[row]));
        }
    }
    // A class with no rows gets the weight of half a row.
    let least = 0.5 * weights.iter().sum::<f64>() / rows.rows() as f64;
    let logits = weights.iter().map(|weight| (weight.max(least) / weights[0].max(least)).ln() as f32);
    Ok(logits.skip(classes - outputs).collect())
}
