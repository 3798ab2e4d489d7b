//! The optimizer ops. One op updates any number of parameters.
//!
//! The inputs are, for each parameter, the parameter, its gradient and the rule's state; then the
//! gate's verdict and the learning rate. Parameters and state change in place.

use anyhow::{Result, bail, ensure};
use oarlock_ir::{
    Attributes, DType, Layout, Op, OpSchema, Output, Property, Schemas, ShapeContext, VarType, attributes,
};

use super::gate::verdict_type;
use crate::scalar::{RULE_SETTINGS, RuleKind};
use crate::tensor::embedding::is_selection_of;

attributes! {
    /// The attributes of `sgd`.
    #[derive(Copy)]
    pub struct Sgd {
        /// How much of the velocity is kept. With 0 there is no velocity.
        pub momentum: f64,
        /// What share of a weight is added to its gradient.
        pub weight_decay: f64,
        /// Whether a sparse gradient updates only its own rows.
        pub lazy: bool,
    }

    /// The attributes of `adagrad`.
    #[derive(Copy)]
    pub struct Adagrad {
        /// What is added to the divisor.
        pub epsilon: f64,
        /// What share of a weight is added to its gradient.
        pub weight_decay: f64,
        /// Whether a sparse gradient updates only its own rows.
        pub lazy: bool,
    }

    /// The attributes of `adam`.
    #[derive(Copy)]
    pub struct Adam {
        /// How slowly the first moment forgets.
        pub beta1: f64,
        /// How slowly the second moment forgets.
        pub beta2: f64,
        /// What is added to the divisor.
        pub epsilon: f64,
        /// Whether the decay shrinks the weights directly, as in AdamW.
        pub decoupled: bool,
        /// What share of a weight is added to its gradient.
        pub weight_decay: f64,
        /// Whether a sparse gradient updates only its own rows.
        pub lazy: bool,
    }
}

/// The names of the optimizer ops.
pub const OPTIMIZERS: &[&str] = &["sgd", "adagrad", "adam"];

/// What an optimizer op asks of its kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Update {
    /// The formulas to run.
    pub rule: RuleKind,
    /// The settings that the rule takes, and then zeros.
    pub settings: [f64; RULE_SETTINGS],
    /// Whether the rows that a sparse gradient lacks are updated too, with a gradient of 0.
    pub visits_all_rows: bool,
}

impl Update {
    /// Reads an optimizer op.
    pub fn of(op: &Op) -> Result<Self> {
        let (rule, settings, lazy) = match op.kind() {
            "sgd" => {
                let Sgd { momentum, weight_decay, lazy } = Sgd::of(op)?;
                let rule = if momentum == 0.0 { RuleKind::Sgd } else { RuleKind::Momentum };
                (rule, [weight_decay, momentum, 0.0, 0.0, 0.0], lazy)
            }
            "adagrad" => {
                let Adagrad { epsilon, weight_decay, lazy } = Adagrad::of(op)?;
                (RuleKind::Adagrad, [weight_decay, epsilon, 0.0, 0.0, 0.0], lazy)
            }
            "adam" => {
                let Adam { beta1, beta2, epsilon, decoupled, weight_decay, lazy } = Adam::of(op)?;
                let (coupled, decoupled) = if decoupled { (0.0, weight_decay) } else { (weight_decay, 0.0) };
                (RuleKind::Adam, [coupled, decoupled, beta1, beta2, epsilon], lazy)
            }
            other => bail!("there is no optimizer called `{other}`: there are sgd, adagrad and adam"),
        };
        // Without momentum and weight decay, a gradient of 0 changes nothing.
        let [weight_decay, ..] = settings;
        let ignores_zeros = matches!(rule, RuleKind::Sgd | RuleKind::Adagrad) && weight_decay as f32 == 0.0;
        Ok(Self { rule, settings, visits_all_rows: !ignores_zeros && !lazy })
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let optimizers = [
        OpSchema::typed("sgd", |cx, _: Sgd| shape(cx)),
        OpSchema::typed("adagrad", |cx, _: Adagrad| shape(cx)),
        OpSchema::typed("adam", |cx, _: Adam| shape(cx)),
    ];
    let declare = |schema: OpSchema| schema.with_property(Property::Update).with_property(Property::Pure);
    optimizers.into_iter().try_for_each(|schema| schemas.add(declare(schema)))
}

fn shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let states = Update::of(cx.op())?.rule.values() - 1;
    let controls = [verdict_type(), VarType::fixed(DType::F32, [])];
    let Some(groups) = cx.inputs().strip_suffix(&controls).filter(|groups| groups.len() % (2 + states) == 0)
    else {
        bail!("expected groups of a parameter, its gradient and {states} states, then a verdict and a rate");
    };
    for group in groups.chunks(2 + states) {
        let (parameter, gradient) = (&group[0], &group[1]);
        ensure!(
            parameter.dtype() == DType::F32 && parameter.layout() == Layout::Fixed,
            "{parameter} is no parameter"
        );
        ensure!(
            gradient == parameter || is_selection_of(gradient, parameter),
            "{gradient} is no gradient of {parameter}"
        );
        if let Some(state) = group[2..].iter().find(|state| *state != parameter) {
            bail!("the parameter is {parameter}, but its optimizer state is {state}");
        }
    }
    Ok((0..groups.len()).filter(|input| input % (2 + states) != 1).map(Output::InPlace).collect())
}
