//! What decides how a graph trains, beyond what its nodes compute.
//!
//! A graph gives only a forward pass, and several backward passes may fit it. The importer settles on the one
//! that the model's author had, and calls that its reading of the graph.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// For each node, the positions of the inputs that get no gradient from it.
pub type Detached = BTreeMap<String, BTreeSet<usize>>;

/// A reading is settled when a model is imported, and stored with the run. Nodes go by their first output.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reading {
    pub detached: Detached,
    pub rules: BTreeMap<String, Rule>,
    /// How the logits are had, if the output is probabilities.
    pub closing: Option<Closing>,
    /// Whether softplus and ELU use a series where their formulas cancel. Runs of format 1 do not, as
    /// the added ops would give their dropout other masks.
    pub has_exact_tails: bool,
    /// Whether the first output is the loss. An earlier version's run trained it as logits, whatever its name.
    #[serde(default)]
    pub has_own_loss: bool,
}

/// What a node does where its op leaves a choice.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    /// A `Gather` whose ids may not be negative, and whose row of padding gets no gradient.
    Embedding { padding: Option<i64> },
    /// A gather, scatter or one-hot encoding whose indices may not be negative, nor too large.
    FromStart,
    /// A `Resize` that leaves an axis as it is if its size stays, whatever the scale.
    KeepsWithSize,
    /// A value that lies on a bound gets no gradient.
    FlatAtBounds,
    /// A root has no gradient at 0, rather than an infinite one.
    FlatAtZero,
    /// Equal extremes get equal shares of the gradient.
    SharedTies,
    /// The first of equal extremes gets the whole gradient.
    FirstTie,
    /// A `Log` of the sigmoid of this value, which is computed without rounding the sigmoid to 0 or 1.
    LogSigmoid(String),
    /// The same for a `Log` of one less the sigmoid of this value.
    LogOfComplement(String),
    /// A `Log` whose result is raised to a bound. At 0 it has no gradient, rather than NaN.
    BoundedLog,
    /// A cross-entropy that spreads this share of each label evenly over the classes.
    Smoothed(f32),
}

/// How a classifier that ends in probabilities is made to give logits.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Closing {
    /// This `Sigmoid` is left out, or this `Softmax` becomes its logarithm. Later nodes only move values.
    Undone(String),
    /// The logits are computed from the output.
    Inverted,
}
