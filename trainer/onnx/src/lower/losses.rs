//! The losses that ONNX has ops for. PyTorch exports its others as arithmetic.

use anyhow::{Context, Result, bail, ensure};
use oarlock_engine::{DType, Ops, Program, Tensor};

use super::call::Call;
use super::lowering::Lowering;
use super::number::Binary;
use super::value::{Dim, Frame, MIXES_ROWS, Value};
use crate::reading::Rule;

pub const ATTRIBUTES: &str = "ignore_index reduction";

/// A loss before it is reduced.
struct Terms {
    /// One for each label.
    losses: Value,
    /// What each counts for in a mean. `None` if all count as 1.
    weights: Option<Value>,
}

/// What the scores are.
#[derive(Clone, Copy, PartialEq)]
enum Scores {
    Logits,
    LogProbabilities,
}

pub fn cross_entropy(to: &mut Lowering, call: &Call) -> Result<Vec<Value>> {
    let smoothing = match to.rule(call) {
        Some(&Rule::Smoothed(share)) => share,
        _ => 0.0,
    };
    // Where the node also gives the probabilities' logarithms, the loss is picked from those.
    let logarithms =
        call.wants(1).then(|| to.along(call.input(0)?, Some(1), Program::log_softmax)).transpose()?;
    let kind = if logarithms.is_some() { Scores::LogProbabilities } else { Scores::Logits };
    let loss = Loss::read(to, call, logarithms.as_ref().unwrap_or(call.input(0)?), kind, smoothing)?;
    let terms =
        if call.input(1)?.dtype().is_float() { loss.of_shares(to, call) } else { loss.of_classes(to, call) };
    Ok([reduced(to, call, terms?)?].into_iter().chain(logarithms).collect())
}

pub fn log_likelihood(to: &mut Lowering, call: &Call) -> Result<Value> {
    let terms = Loss::read(to, call, call.input(0)?, Scores::LogProbabilities, 0.0)?.of_classes(to, call)?;
    reduced(to, call, terms)
}

struct Loss {
    /// With the classes on the last axis.
    scores: Value,
    kind: Scores,
    classes: usize,
    class_weights: Option<Value>,
    /// The share of each label that is spread evenly over the classes.
    smoothing: f32,
}

impl Loss {
    fn read(to: &mut Lowering, call: &Call, scores: &Value, kind: Scores, smoothing: f32) -> Result<Self> {
        let scores = classes_last(to, scores)?;
        let classes = scores.shape()[scores.rank() - 1];
        ensure!(classes > 0, "it has no classes");
        let class_weights = call.optional(2).map(|weights| {
            let fits = weights.dims() == [Dim::fixed(classes)] && !weights.has_rows();
            ensure!(fits, "its weights have the shape {:?}, but there are {classes} classes", weights.dims());
            to.stop_gradient(weights)
        });
        Ok(Self { scores, kind, classes, class_weights: class_weights.transpose()?, smoothing })
    }

    /// For labels that give each class a probability. The exporters write these as if they were classes.
    fn of_shares(&self, to: &mut Lowering, call: &Call) -> Result<Terms> {
        let (labels, scores) = (call.input(1)?, call.input(0)?);
        ensure!(
            labels.dims() == scores.dims(),
            "labels that are floats must be probabilities of the shape {:?}, but have {:?}",
            scores.dims(),
            labels.dims()
        );
        let mut shares = classes_last(to, labels)?;
        if self.smoothing > 0.0 {
            shares = to.with_number(Binary::Mul, &shares, 1.0 - self.smoothing)?;
            shares = to.with_number(Binary::Add, &shares, self.smoothing / self.classes as f32)?;
        }
        let logarithms = self.weighted_logarithms(to)?;
        let products = to.binary(Binary::Mul, &logarithms, &shares)?;
        Ok(Terms { losses: sum_of_classes(to, &products, -1.0)?, weights: None })
    }

    fn of_classes(&self, to: &mut Lowering, call: &Call) -> Result<Terms> {
        let (labels, dims) = (call.input(1)?, self.scores.dims());
        ensure!(matches!(labels.dtype(), DType::I32 | DType::I64), "its labels must be whole numbers");
        let expected = &dims[..dims.len() - 1];
        ensure!(labels.dims() == expected, "its labels have the shape {:?}, not {expected:?}", labels.dims());
        ensure!(labels.rows() == self.scores.rows(), MIXES_ROWS);
        let mut labels = to.cast(labels, DType::I64)?;
        let is_ignored =
            call.int("ignore_index").map(|index| to.with_number(Binary::Equal, &labels, index as f64));
        let is_ignored = is_ignored.transpose()?;
        if let Some(is_ignored) = &is_ignored {
            labels = to.select(is_ignored, &Value::scalar(DType::I64, 0.0)?, &labels)?;
        }

        let mut losses = self.of_own_class(to, &labels)?;
        let mut weights = self.class_weights.as_ref().map(|table| look_up(to, table, &labels)).transpose()?;
        if let Some(weights) = &weights {
            losses = to.binary(Binary::Mul, &losses, weights)?;
        }
        if self.smoothing > 0.0 {
            let logarithms = self.weighted_logarithms(to)?;
            let spread = sum_of_classes(to, &logarithms, -self.smoothing / self.classes as f32)?;
            losses = to.with_number(Binary::Mul, &losses, 1.0 - self.smoothing)?;
            losses = to.binary(Binary::Add, &losses, &spread)?;
        }
        if let Some(is_ignored) = &is_ignored {
            let [zero, one] = [Value::scalar(DType::F32, 0.0)?, Value::scalar(DType::F32, 1.0)?];
            losses = to.select(is_ignored, &zero, &losses)?;
            weights = Some(to.select(is_ignored, &zero, weights.as_ref().unwrap_or(&one))?);
        }
        Ok(Terms { losses, weights })
    }

    /// Minus the logarithm of each label's probability. A label that is no class fails the run.
    fn of_own_class(&self, to: &mut Lowering, labels: &Value) -> Result<Value> {
        let (scores, last) = (&self.scores, self.scores.rank() - 1);
        if self.kind == Scores::Logits {
            let dims = Frame::of(&[scores])?.dims(scores.shape());
            let (logits, classes) = (to.var(scores, &dims)?, to.var(labels, &dims[..dims.len() - 1])?);
            let losses = to.program.cross_entropy(logits, classes)?;
            return to.live(losses, labels.shape(), labels.rows());
        }
        // The look-up checks the labels, which a comparison would not.
        let numbers = to.class_numbers(self.classes)?;
        let own = look_up(to, &numbers, labels)?;
        let own = to.regroup(&own, last..last, &[Dim::ONE])?;
        let is_own = to.binary(Binary::Equal, &own, &numbers)?;
        let picked = to.select(&is_own, scores, &Value::scalar(DType::F32, 0.0)?)?;
        sum_of_classes(to, &picked, -1.0)
    }

    fn weighted_logarithms(&self, to: &mut Lowering) -> Result<Value> {
        let logarithms = to.along(&self.scores, None, Program::log_softmax)?;
        self.class_weights.iter().try_fold(logarithms, |x, weights| to.binary(Binary::Mul, &x, weights))
    }
}

impl Lowering<'_> {
    /// The numbers from 0, as floats.
    fn class_numbers(&mut self, classes: usize) -> Result<Value> {
        ensure!(classes <= 1 << f32::MANTISSA_DIGITS, "it has too many classes");
        self.count_folded(classes)?;
        self.constant(&Tensor::vector((0..classes).map(|class| class as f32).collect()))
    }
}

fn classes_last(to: &mut Lowering, x: &Value) -> Result<Value> {
    ensure!(x.dtype() == DType::F32, "expected float32, found {}", x.dtype());
    x.axis(1).context("its classes are on axis 1").and_then(|_| x.axis_in_row(1))?;
    let order: Vec<usize> = [0].into_iter().chain(2..x.rank()).chain([1]).collect();
    to.transpose(x, &order)
}

/// The entry of a vector for each label.
fn look_up(to: &mut Lowering, table: &Value, labels: &Value) -> Result<Value> {
    let (table, ids) = (to.var(table, table.shape())?, to.any_var(labels)?);
    let entries = to.program.embedding(table, ids)?;
    to.live(entries, labels.shape(), labels.rows())
}

/// `factor` times the sum along the last axis.
fn sum_of_classes(to: &mut Lowering, x: &Value, factor: f32) -> Result<Value> {
    let last = [x.rank() - 1];
    let sums = to.sum(x, &last, false)?;
    let sums = to.without_axes(&sums, &last)?;
    to.with_number(Binary::Mul, &sums, factor)
}

fn reduced(to: &mut Lowering, call: &Call, Terms { losses, weights }: Terms) -> Result<Value> {
    let axes: Vec<usize> = (0..losses.rank()).collect();
    let result = match (call.text("reduction"), weights) {
        (b"none", _) => return Ok(losses),
        (b"sum", _) => to.sum(&losses, &axes, false)?,
        (b"mean" | b"", None) => to.sum(&losses, &axes, true)?,
        (b"mean" | b"", Some(weights)) => {
            let (total, weight) = (to.sum(&losses, &axes, false)?, to.sum(&weights, &axes, false)?);
            // Where every label is ignored, PyTorch's gradients are 0. Its loss is NaN, which would hide the
            // other terms of a sum.
            let is_empty = to.with_number(Binary::Equal, &weight, 0)?;
            let divisor = to.select(&is_empty, &Value::scalar(DType::F32, 1.0)?, &weight)?;
            to.binary(Binary::Div, &total, &divisor)?
        }
        _ => bail!("its reduction must be none, sum or mean"),
    };
    to.without_axes(&result, &axes)
}
