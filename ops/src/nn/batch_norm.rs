//! Batch normalisation.
//!
//! `channel_moments` counts and sums each channel's values and their squares, in `f64`, which keeps
//! a large mean from swamping the variance. Like any sum over rows, they are then added over places.
//! `channel_statistics` turns them into what `batch_norm` applies; for evaluation the engine takes
//! that input away, and the op uses the running statistics.

use anyhow::{Context, Result, bail, ensure};
use oarlock_ir::{
    Attributes, DType, GradContext, Op, OpSchema, Output, Program, Property, Schemas, ShapeContext,
    Statement, Tensor, Var, VarType, attributes,
};

use super::layer_norm::check_epsilon;
use crate::plain::plain;
use crate::step::gate::verdict_type;
use crate::tensor::arithmetic::{add, div, mul, sub};
use crate::tensor::axes::{channels, rank};
use crate::tensor::constant::constant;
use crate::tensor::view::{reshape, slice};

attributes! {
    /// The attributes of `channel_statistics`.
    #[derive(Copy)]
    pub struct ChannelStatistics {
        /// What is added to the variance.
        pub epsilon: f64,
        /// What the engine passes on to `update_running`.
        pub momentum: f64,
    }

    /// The attributes of `update_running`.
    #[derive(Copy)]
    pub struct UpdateRunning {
        /// The batch's share in the running statistics.
        pub momentum: f64,
    }
}

/// The operands and settings of [`Ops::batch_norm`](crate::Ops::batch_norm).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct BatchNorm {
    scale: Var,
    bias: Var,
    mean: Var,
    variance: Var,
    epsilon: f32,
    momentum: f32,
    is_frozen: bool,
}

impl BatchNorm {
    /// Each has one `f32` for each channel. The running statistics are [buffers](Program::buffer).
    pub fn new(scale: Var, bias: Var, running_mean: Var, running_variance: Var) -> Self {
        let (mean, variance) = (running_mean, running_variance);
        Self { scale, bias, mean, variance, epsilon: 1e-5, momentum: 0.1, is_frozen: false }
    }

    /// Sets what is added to the variance. Default: 1e-5.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// Sets each batch's share in the running statistics, from 0 to 1. Default: 0.1.
    pub fn momentum(self, momentum: f32) -> Self {
        Self { momentum, ..self }
    }

    /// Uses the given statistics in training too, and leaves them alone. They need not be buffers.
    pub fn frozen(self) -> Self {
        Self { is_frozen: true, ..self }
    }

    pub(crate) fn apply(self, program: &mut Program, x: Var) -> Result<Var> {
        let ty = program.var_type(x)?.clone();
        let expected = per_channel(&ty, DType::F32, &[])?;
        for operand in [self.scale, self.bias, self.mean, self.variance] {
            let found = program.var_type(operand)?;
            ensure!(
                *found == expected,
                "{ty} needs {expected}, but {} is {found}",
                program.describe(operand)
            );
        }
        let statistics = ChannelStatistics { epsilon: self.epsilon.into(), momentum: self.momentum.into() };
        if self.is_frozen {
            return check_epsilon(statistics.epsilon).and_then(|()| self.apply_frozen(program, x, &ty));
        }
        let is_buffer = |var| {
            program.statements().iter().any(|line| matches!(*line, Statement::Buffer(own, _) if own == var))
        };
        ensure!(
            is_buffer(self.mean) && is_buffer(self.variance) && self.mean != self.variance,
            "the running mean and variance must be two buffers"
        );
        let moments = program.apply(Op::new("channel_moments"), &[x])?;
        let statistics =
            program.apply(statistics.op("channel_statistics"), &[self.mean, self.variance, moments])?;
        program.apply(Op::new("batch_norm"), &[x, self.scale, self.bias, statistics])
    }

    fn apply_frozen(self, program: &mut Program, x: Var, ty: &VarType) -> Result<Var> {
        let mut dims = vec![1; rank(ty) - 1];
        dims[0] = channels(ty)[0];
        let epsilon = constant(program, &Tensor::scalar(self.epsilon))?;
        let deviation =
            add(program, self.variance, epsilon).and_then(|sum| program.apply(Op::new("sqrt"), &[sum]))?;
        let factors = div(program, self.scale, deviation)?;
        let [mean, factors, bias] = [self.mean, factors, self.bias].map(|var| reshape(program, var, &dims));
        let centred = sub(program, x, mean?)?;
        mul(program, centred, factors?).and_then(|scaled| add(program, scaled, bias?))
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let moments = plain("channel_moments", |cx| Ok(vec![Output::New(triples(&cx.dense_f32::<1>()?[0])?)]));
    schemas.add(moments.sums_rows())?;

    let statistics = OpSchema::typed("channel_statistics", |cx, ChannelStatistics { epsilon, momentum }| {
        check_epsilon(epsilon)?;
        Ok(vec![Output::New(check_running(cx, cx.inputs(), momentum)?)])
    });
    schemas.add(statistics.with_property(Property::RunningStatistics))?;

    let update = OpSchema::typed("update_running", |cx, UpdateRunning { momentum }| {
        let [running @ .., verdict] = cx.exactly::<4>()?;
        ensure!(*verdict == verdict_type(), "expected the gate's verdict, found {verdict}");
        check_running(cx, running, momentum).map(|_| vec![Output::InPlace(0), Output::InPlace(1)])
    });
    schemas.add(update.with_property(Property::Pure))?;

    let norm = plain("batch_norm", |cx| {
        let [x, ..] = cx.exactly::<4>()?;
        let vector = per_channel(x, DType::F32, &[])?;
        expect(cx, &[x, &vector, &vector, &triples(x)?]).map(|()| vec![Output::New(x.clone())])
    });
    schemas.add(norm.row_wise().gradient(gradient))?;

    let sums = plain("batch_norm_sums", |cx| {
        let [x, ..] = cx.exactly::<3>()?;
        expect(cx, &[x, x, &triples(x)?])?;
        Ok(vec![Output::New(per_channel(x, DType::F32, &[2])?)])
    });
    schemas.add(sums.row_wise().sums_rows())?;

    let grad = plain("batch_norm_grad", |cx| {
        let [x, ..] = cx.exactly::<5>()?;
        let (scale, sums) = (per_channel(x, DType::F32, &[])?, per_channel(x, DType::F32, &[2])?);
        expect(cx, &[x, x, &triples(x)?, &scale, &sums]).map(|()| vec![Output::InPlace(0)])
    });
    schemas.add(grad.row_wise())
}

/// The type with `leading` dimensions and then the channels of `x`.
fn per_channel(x: &VarType, dtype: DType, leading: &[usize]) -> Result<VarType> {
    let is_batch = x.dtype() == DType::F32 && !x.is_sparse() && rank(x) >= 2;
    ensure!(is_batch, "expected dense f32 with channels on axis 1, found {x}");
    Ok(VarType::fixed(dtype, [leading, &channels(x)[..1]].concat()))
}

/// The type of the moments: counts, sums and sums of squares. Also that of the statistics: counts,
/// means and inverse standard deviations.
fn triples(x: &VarType) -> Result<VarType> {
    per_channel(x, DType::F64, &[3])
}

fn expect(cx: &ShapeContext<'_>, types: &[&VarType]) -> Result<()> {
    match cx.inputs().iter().zip(types).find(|(found, expected)| found != *expected) {
        Some((found, expected)) => bail!("expected {expected}, found {found}"),
        None => Ok(()),
    }
}

/// Checks a running mean, a running variance and perhaps moments, and returns the type of those.
fn check_running(cx: &ShapeContext<'_>, inputs: &[VarType], momentum: f64) -> Result<VarType> {
    ensure!((0.0..=1.0).contains(&momentum), "the momentum must lie between 0 and 1, but is {momentum}");
    let mean = inputs.first().filter(|_| matches!(inputs.len(), 2 | 3));
    let channels = mean.context("expected a mean, a variance and perhaps moments")?.width();
    let (vector, moments) =
        (VarType::fixed(DType::F32, [channels]), VarType::fixed(DType::F64, [3, channels]));
    expect(cx, &[&vector, &vector, &moments]).map(|()| moments)
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (grad, x, scale, statistics) = (cx.grad()?, cx.inputs()[0], cx.inputs()[1], cx.inputs()[3]);
    let (has_rows, vector) = (cx.var_type(x)?.has_rows(), cx.var_type(scale)?);
    let sums = cx.program().apply(Op::new("batch_norm_sums"), &[grad, x, statistics])?;
    for (input, row) in [(1, 1), (2, 0)] {
        cx.set(input, |program| {
            slice(program, sums, 0, row, row + 1, 1).and_then(|row| reshape(program, row, vector.dims()))
        })?;
    }
    cx.set(0, |program| {
        // Each row's gradient depends on every other row's, so these sums cannot stay partial.
        let totals = if has_rows { program.sum_places(sums) } else { sums };
        program.apply(Op::new("batch_norm_grad"), &[grad, x, statistics, scale, totals])
    })
}
