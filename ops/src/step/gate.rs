//! The one decision that precedes a step's update.
//!
//! Each place fills a report: `loss_totals` starts it, and `inspect` adds what it sees in that
//! place's gradients before they are exchanged. The reports are all-gathered, so `gate` comes to
//! the same verdict everywhere. Optimizers read the verdict, and do nothing unless it allows them.

use anyhow::{Result, bail, ensure};
use oarlock_ir::{
    AttrValue, DType, Op, OpSchema, Output, Property, Schemas, ShapeContext, VarType, attributes,
};

use super::seed::weighted_loss;
use crate::plain::plain;

/// The elements of a place's report.
pub mod report {
    /// The weighted sum of the rows' losses.
    pub const LOSS: usize = 0;
    /// The sum of the rows' weights.
    pub const WEIGHT: usize = 1;
    /// The largest magnitude in any gradient; infinite if one is not finite.
    pub const LARGEST: usize = 2;
    /// Which gradient holds that value.
    pub const VARIABLE: usize = 3;
    /// The number of elements.
    pub const LEN: usize = 4;
}

/// The elements of the verdict, which lasts from step to step.
pub mod verdict {
    /// 1 if the update goes ahead, else 0.
    pub const APPLY: usize = 0;
    /// What the optimizers multiply gradients by: the weighting and the clipping.
    pub const FACTOR: usize = 1;
    /// The number of updates so far, this one included.
    pub const UPDATES: usize = 2;
    /// The weighted mean loss.
    pub const LOSS: usize = 3;
    /// The total weight.
    pub const WEIGHT: usize = 4;
    /// The gradients' norm before clipping; 0 without clipping.
    pub const NORM: usize = 5;
    /// The first gradient that is not finite, or -1.
    pub const BAD_VARIABLE: usize = 6;
    /// Its place, counting through all ranks.
    pub const BAD_PLACE: usize = 7;
    /// The number of elements.
    pub const LEN: usize = 8;
}

/// The type of a report.
pub fn report_type() -> VarType {
    VarType::fixed(DType::F64, [report::LEN])
}

/// The type of a verdict.
pub fn verdict_type() -> VarType {
    VarType::fixed(DType::F64, [verdict::LEN])
}

attributes! {
    /// The attributes of `inspect`.
    pub struct Inspect {
        /// The number by which a report names each of the op's gradients.
        pub variables: Vec<i64>,
    }

    /// The attributes of `gate`.
    #[derive(Copy)]
    pub struct Gate {
        /// What was exchanged.
        pub gradients: Gradients,
        /// The norm that the gradients are scaled down to, if theirs is larger.
        pub clip_norm: Option<f64>,
    }
}

/// What the gradients are when they reach the gate, which decides what it multiplies them by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gradients {
    /// Those of the loss's sum over rows.
    Sum,
    /// Those of that sum over the number of rows.
    Mean,
    /// Something that the user has scaled, to be taken as it is.
    Scaled,
}

impl Gradients {
    /// What the loss's sum has been divided by already; `None` if the gate is not to weigh it.
    pub fn divisor(self, total_rows: usize) -> Option<f64> {
        match self {
            Self::Sum => Some(1.0),
            Self::Mean => Some(total_rows as f64),
            Self::Scaled => None,
        }
    }
}

impl AttrValue for Gradients {
    fn read(op: &Op, name: &str) -> Result<Self> {
        match op.text(name)? {
            "sum" => Ok(Self::Sum),
            "mean" => Ok(Self::Mean),
            "scaled" => Ok(Self::Scaled),
            other => bail!("`{name}` must be sum, mean or scaled, but is `{other}`"),
        }
    }

    fn write(&self, op: Op, name: &str) -> Op {
        let word = match self {
            Self::Sum => "sum",
            Self::Mean => "mean",
            Self::Scaled => "scaled",
        };
        op.with(name, word)
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let totals = plain("loss_totals", |cx| weighted_loss(cx).map(|_| vec![Output::New(report_type())]));
    schemas.add(totals.sums_rows())?;
    schemas.add(OpSchema::typed("inspect", inspect_shape).with_property(Property::Inspection))?;

    let square_sum = plain("square_sum", |cx| {
        check_gradients(cx.inputs()).map(|()| vec![Output::New(VarType::fixed(DType::F64, [1]))])
    });

    schemas.add(square_sum.with_property(Property::Pure))?;
    schemas.add(OpSchema::typed("gate", gate_shape).fence().gate().with_property(Property::Pure))
}

fn check_gradients(gradients: &[VarType]) -> Result<()> {
    match gradients.iter().find(|ty| ty.dtype() != DType::F32) {
        Some(ty) => bail!("gradients must be f32, but one is {ty}"),
        None => Ok(()),
    }
}

/// The inputs are the report, then gradients, which the attribute `variables` numbers.
fn inspect_shape(cx: &ShapeContext<'_>, Inspect { variables }: Inspect) -> Result<Vec<Output>> {
    ensure!(cx.inputs().first() == Some(&report_type()), "the first input must be {}", report_type());
    ensure!(variables.len() == cx.inputs().len() - 1, "`variables` must number each gradient");
    check_gradients(&cx.inputs()[1..]).map(|()| vec![Output::InPlace(0)])
}

/// The inputs are the verdict, every place's report and, with `clip_norm`, the squared norm.
fn gate_shape(cx: &ShapeContext<'_>, gate: Gate) -> Result<Vec<Output>> {
    let mut expected =
        vec![verdict_type(), VarType::fixed(DType::F64, [report::LEN * cx.places() * cx.world().size()])];
    if gate.clip_norm.is_some() {
        expected.push(VarType::fixed(DType::F64, [1]));
    }
    ensure!(cx.inputs() == expected, "expected a verdict, each place's report and, to clip, a squared norm");
    Ok(vec![Output::InPlace(0)])
}
