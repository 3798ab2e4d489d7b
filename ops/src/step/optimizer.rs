//! An optimizer as the user chooses it: a rule with its settings.

use anyhow::{Result, bail, ensure};
use oarlock_ir::Op;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rule {
    Sgd,
    Adagrad,
    Adam,
    AdamW,
}

/// An update rule with its settings. Rules and defaults are those of `torch.optim`.
///
/// A setting that the rule does not have is an error when training is compiled.
#[derive(Clone, Debug, PartialEq)]
pub struct Optimizer {
    rule: Rule,
    rate: f64,
    momentum: Option<f64>,
    betas: Option<[f64; 2]>,
    epsilon: Option<f64>,
    weight_decay: Option<f64>,
    lazy: bool,
}

impl Optimizer {
    /// Stochastic gradient descent at this learning rate.
    pub fn sgd(rate: f64) -> Self {
        Self {
            rule: Rule::Sgd,
            rate,
            momentum: None,
            betas: None,
            epsilon: None,
            weight_decay: None,
            lazy: false,
        }
    }

    /// Adagrad at this learning rate.
    pub fn adagrad(rate: f64) -> Self {
        Self { rule: Rule::Adagrad, ..Self::sgd(rate) }
    }

    /// Adam at this learning rate.
    pub fn adam(rate: f64) -> Self {
        Self { rule: Rule::Adam, ..Self::sgd(rate) }
    }

    /// Adam with decoupled weight decay, at this learning rate.
    pub fn adamw(rate: f64) -> Self {
        Self { rule: Rule::AdamW, ..Self::sgd(rate) }
    }

    /// SGD's momentum. Default: 0.
    #[must_use]
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum: Some(momentum), ..self }
    }

    /// How slowly Adam's two moments forget. Default: 0.9 and 0.999.
    #[must_use]
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { betas: Some([first, second]), ..self }
    }

    /// What is added to the divisor. Default: 1e-10 for Adagrad, 1e-8 for Adam.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon: Some(epsilon), ..self }
    }

    /// Default: 0.01 for AdamW, else 0.
    #[must_use]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: Some(weight_decay), ..self }
    }

    /// Whether a sparse gradient updates only its own rows, leaving momentum and decay to wait
    /// on the others. Faster, but no longer the dense result. Default: false.
    #[must_use]
    pub fn lazy(self, lazy: bool) -> Self {
        Self { lazy, ..self }
    }

    /// The learning rate to start with.
    pub fn rate(&self) -> f64 {
        self.rate
    }

    /// The names of the values that the rule keeps for each element of a parameter.
    pub fn state_names(&self) -> &'static [&'static str] {
        match self.rule {
            Rule::Sgd if self.momentum.unwrap_or(0.0) == 0.0 => &[],
            Rule::Sgd => &["velocity"],
            Rule::Adagrad => &["squares"],
            Rule::Adam | Rule::AdamW => &["first_moment", "second_moment"],
        }
    }

    /// The op that applies the rule, or the reason why the settings are not valid.
    pub fn to_op(&self) -> Result<Op> {
        let [beta1, beta2] = self.betas.unwrap_or([0.9, 0.999]);
        let decay = self.weight_decay.unwrap_or(if self.rule == Rule::AdamW { 0.01 } else { 0.0 });
        let epsilon = self.epsilon.unwrap_or(if self.rule == Rule::Adagrad { 1e-10 } else { 1e-8 });
        let momentum = self.momentum.unwrap_or(0.0);
        for (name, value) in [("learning rate", self.rate), ("momentum", momentum), ("weight decay", decay)] {
            ensure!(
                value >= 0.0 && (value as f32).is_finite(),
                "the {name} must be finite and not negative, but is {value}"
            );
        }
        ensure!((epsilon as f32).is_normal() && epsilon > 0.0, "epsilon must be positive, but is {epsilon}");
        ensure!(
            [beta1, beta2].iter().all(|beta| (0.0..1.0).contains(beta)),
            "betas must be at least 0 and below 1"
        );
        let op = match (self.rule, self.momentum, self.betas, self.epsilon) {
            (Rule::Sgd, _, None, None) => Op::new("sgd").with("momentum", momentum),
            (Rule::Adagrad, None, None, _) => Op::new("adagrad").with("epsilon", epsilon),
            (Rule::Adam | Rule::AdamW, None, ..) => {
                let op = Op::new("adam").with("beta1", beta1).with("beta2", beta2).with("epsilon", epsilon);
                op.with("decoupled", self.rule == Rule::AdamW)
            }
            (rule, ..) => bail!(
                "{rule:?} was given a setting that it lacks: momentum is SGD's, betas are Adam's, and SGD has no epsilon"
            ),
        };
        Ok(op.with("weight_decay", decay).with("lazy", self.lazy))
    }
}
