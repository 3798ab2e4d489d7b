//! The optimizer ops. One op updates any number of parameters.
//!
//! The inputs are, for each parameter, the parameter, its gradient and the rule's state; then the
//! gate's verdict and the learning rate. Parameters and state change in place.

use anyhow::{Result, bail, ensure};
use oarlock_ir::{DType, Layout, OpSchema, Output, Schemas, ShapeContext, VarType, attributes};

use super::gate::verdict_type;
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

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    schemas.add(OpSchema::typed("sgd", |cx, sgd: Sgd| shape(cx, usize::from(sgd.momentum != 0.0))))?;
    schemas.add(OpSchema::typed("adagrad", |cx, _: Adagrad| shape(cx, 1)))?;
    schemas.add(OpSchema::typed("adam", |cx, _: Adam| shape(cx, 2)))
}

fn shape(cx: &ShapeContext<'_>, states: usize) -> Result<Vec<Output>> {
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
