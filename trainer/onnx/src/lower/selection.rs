//! The entries that a mask selects, as in `losses[is_real].mean()`.
//!
//! Their number depends on the data, and no variable's shape may. So a selection keeps all entries along its
//! axis 0, with the mask beside it. An op that treats those entries one by one passes the mask on, and a sum or
//! mean over them leaves out the others. Anything else is refused.

use anyhow::{Context, Result, bail, ensure};
use oarlock_engine::DType;

use super::call::Call;
use super::lowering::{Lowering, Selection, Stage};
use super::number::Binary;
use super::reductions::with_axes;
use super::value::{Dim, Value};

pub const VARYING_LENGTH: &str = "the number of entries that a mask selects depends on the data, so they can \
     only go through arithmetic and then into a sum, mean or loss: multiply by the mask instead";

/// Ops that treat each element by itself.
const ELEMENTWISE: &str = "Abs Add And Cast CastLike Clip Cos Div Elu Equal Erf Exp Gelu Greater \
    GreaterOrEqual Identity IsNaN LeakyRelu Less LessOrEqual Log Max Min Mul Neg Not Or Pow Reciprocal Relu \
    Sigmoid Sign Sin Softplus Sqrt Sub Sum Tanh Where";

/// `NonZero`. Its value stands in for the positions, and is never read.
pub fn positions(to: &mut Lowering, call: &Call) -> Result<Value> {
    let mask = to.cast(call.input(0)?, DType::Bool)?;
    let selection =
        Selection { name: call.node.input[0].clone(), mask: mask.clone(), stage: Stage::Positions };
    to.selections.insert(call.name().to_owned(), selection);
    Ok(mask)
}

impl Lowering<'_> {
    /// Lowers a node by `rule`, unless it reads a selection.
    pub(super) fn with_selections(
        &mut self,
        call: &Call,
        rule: impl Fn(&mut Self, &Call) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let op = call.node.op_type.as_str();
        // Only the dtype of the second input of `CastLike` counts.
        let names = call.node.input.iter().take(if op == "CastLike" { 1 } else { usize::MAX });
        let read: Vec<(usize, Selection)> = names
            .enumerate()
            .filter_map(|(at, name)| Some((at, self.selections.get(name)?.clone())))
            .collect();
        let Some((first, selection)) = read.first().cloned() else { return rule(self, call) };
        ensure!(
            read.iter().all(|(_, other)| other.name == selection.name),
            "it reads entries that different masks select: compute the mask once"
        );
        let stages: Vec<Stage> = read.iter().map(|(_, selection)| selection.stage).collect();
        // For whole rows, the exporter takes the list of positions apart and puts it together again.
        let is_list = selection.mask.rank() == 1 && first == 0;
        let (value, stage) = match (selection.stage, op, first) {
            (Stage::Positions, "Transpose", _) => (selection.mask.clone(), Some(Stage::Indices)),
            (Stage::Indices, "Squeeze" | "Unsqueeze", _) if is_list && read.len() == 1 => {
                (selection.mask.clone(), Some(Stage::Indices))
            }
            (Stage::Indices, "Max" | "Concat", _) if is_list && call.inputs.len() == 1 => {
                (selection.mask.clone(), Some(Stage::Indices))
            }
            (Stage::Indices, "Shape", _) if is_list => (selection.mask.clone(), Some(Stage::Count)),
            (_, "Expand", _) if is_list && stages == [Stage::Indices, Stage::Count] => {
                (selection.mask.clone(), Some(Stage::Indices))
            }
            (Stage::Indices, "GatherND", 1) if call.int("batch_dims").unwrap_or(0) == 0 => {
                let (x, mask) = (call.input(0)?, &selection.mask);
                ensure!(x.dims().starts_with(&mask.dims()), "its mask has the shape {:?}", mask.dims());
                (self.regroup(x, 0..mask.rank(), &[Dim::product(&mask.dims())?])?, Some(Stage::Entries))
            }
            _ if stages.iter().all(|&stage| stage == Stage::Entries) => {
                let positions: Vec<usize> = read.iter().map(|(at, _)| *at).collect();
                let (value, keeps_entries) = self.on_entries(call, &positions, &selection.mask, rule)?;
                (value, keeps_entries.then_some(Stage::Entries))
            }
            _ => bail!(VARYING_LENGTH),
        };
        let Some(stage) = stage else { return Ok(vec![value]) };
        let value = match stage {
            // No op turns these into an infinity, which would make a gradient NaN although it is masked.
            Stage::Entries => self.filled(&value, &selection.mask, f64::from(value.dtype().is_float()))?,
            _ => value,
        };
        self.selections.insert(call.name().to_owned(), Selection { stage, ..selection });
        Ok(vec![value])
    }

    /// The node's value, and whether that still has the selected entries. The inputs at `positions` have them.
    fn on_entries(
        &mut self,
        call: &Call,
        positions: &[usize],
        mask: &Value,
        rule: impl Fn(&mut Self, &Call) -> Result<Vec<Value>>,
    ) -> Result<(Value, bool)> {
        let (op, x) = (call.node.op_type.as_str(), call.input(positions[0])?);
        let apply =
            |to: &mut Self, call: &Call| rule(to, call)?.into_iter().next().context("it has no output");
        let treats_one_by_one = match op {
            "ReduceSum" | "ReduceMean" if positions == [0] => return self.sum_of_entries(call, mask),
            "SoftmaxCrossEntropyLoss" | "NegativeLogLikelihoodLoss" if positions == [0, 1] => {
                let ignored =
                    call.int("ignore_index").filter(|_| call.input(1).is_ok_and(|it| !it.dtype().is_float()));
                let mut inputs = call.inputs.clone();
                inputs[1] =
                    Some(self.filled(call.input(1)?, mask, ignored.context(VARYING_LENGTH)? as f64)?);
                return Ok((apply(self, &Call { inputs, ..*call })?, call.text("reduction") == b"none"));
            }
            "Softmax" | "LogSoftmax" | "LayerNormalization" => {
                positions == [0] && x.axis(call.int("axis").unwrap_or(-1))? > 0
            }
            "MatMul" | "Gemm" => {
                positions == [0] && x.rank() > 1 && call.input(1)?.rank() <= 2 && !call.flag("transA", false)
            }
            "Transpose" => call.node.attribute("perm").is_some_and(|order| order.ints.first() == Some(&0)),
            "Gather" => positions == [0] && x.axis(call.int("axis").unwrap_or(0))? > 0,
            _ => {
                // Broadcasting must leave the entries on axis 0.
                let rank = call.inputs.iter().flatten().map(Value::rank).max().unwrap_or(0);
                let leads = |&at: &usize| call.optional(at).is_some_and(|input| input.rank() == rank);
                ELEMENTWISE.split(' ').any(|known| known == op) && positions.iter().all(leads)
            }
        };
        ensure!(treats_one_by_one, VARYING_LENGTH);
        Ok((apply(self, call)?, true))
    }

    fn sum_of_entries(&mut self, call: &Call, mask: &Value) -> Result<(Value, bool)> {
        let (is_mean, mut keeps_entries) = (call.node.op_type == "ReduceMean", true);
        let result = with_axes(self, call, |to, x, axes| {
            let within = axes.strip_prefix(&[0]).inspect(|_| keeps_entries = false).unwrap_or(axes);
            let each = if is_mean { to.sum(x, within, true) } else { to.reduce(Binary::Add, x, within) }?;
            if keeps_entries {
                return Ok(each);
            }
            let terms = to.filled(&each, mask, 0.0)?;
            let total = to.reduce(Binary::Add, &terms, &[0])?;
            if !is_mean {
                return Ok(total);
            }
            let ones = to.cast(mask, DType::F32)?;
            let count = to.sum(&ones, &(0..mask.rank()).collect::<Vec<_>>(), false)?;
            // With no entries PyTorch's gradients are 0, and its NaN would hide the loss's other terms.
            let count = to.reshape(&count, &[]).and_then(|count| to.with_number(Binary::Max, &count, 1))?;
            to.binary(Binary::Div, &total, &count)
        })?;
        Ok((result, keeps_entries))
    }

    /// The entries, with `filling` in place of those that are not selected.
    fn filled(&mut self, entries: &Value, mask: &Value, filling: f64) -> Result<Value> {
        let mut dims = vec![Dim::ONE; entries.rank().max(1)];
        dims[0] = Dim::product(&mask.dims())?;
        let flags = self.reshape(mask, &dims)?;
        self.select(&flags, entries, &Value::scalar(entries.dtype(), filling)?)
    }
}
