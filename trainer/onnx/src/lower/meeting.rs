//! Nodes in which the rows of a batch meet, or which compute with its size.
//!
//! A rule refuses such a node, since each place has only its own rows. But for a known size of the batch, the
//! same tensor can be held in two ways: by rows, or *whole* on every place, as a value of a fixed shape. Every
//! rule works on whole values. So a refused node is tried again with its inputs held in other ways, from the
//! cheapest on. In `users @ items.T` only the items become whole, and each place scores its own users.

use anyhow::{Context, Error, Result};
use oarlock_engine::{BatchOps, DType};

use super::call::Call;
use super::known::Known;
use super::lowering::{Batch, Lowering};
use super::number::{Binary, Number, USES_BATCH_SIZE};
use super::value::{Dim, MIXES_ROWS, Rows, Value};

/// A way to hold a node's inputs.
#[derive(Clone, Copy, PartialEq)]
enum Holding {
    AsTheyAre,
    /// Whole inputs go by rows, on the axis that broadcasting lines up with the others' batch.
    SharedOutToBroadcast,
    /// Whole inputs go by rows on axis 0, as labels such as `arange(batch)` do.
    SharedOut,
    /// All inputs with rows but the first become whole.
    OthersWhole,
    AllWhole,
}

impl Lowering<'_> {
    /// Applies a node's rule, and if that fails, again with inputs that are held in other ways.
    pub(super) fn with_meeting(
        &mut self,
        call: &Call,
        rule: impl Fn(&mut Self, &Call) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        use Holding::{AllWhole, AsTheyAre, OthersWhole, SharedOut, SharedOutToBroadcast};
        let refusal = match rule(self, call) {
            Err(refusal) if self.batch == Batch::Dynamic => refusal,
            result => return result,
        };
        let has_size = call.inputs.iter().flatten().any(has_batch_size);
        let Some(rows) = self.whole_rows else {
            return if has_size { self.with_counted_size(call, rule).or(Err(refusal)) } else { Err(refusal) };
        };
        let inputs = call.inputs.iter().map(|input| input.as_ref().map(|it| sized(it, rows)).transpose());
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let mut last = None;
        for holding in [AsTheyAre, SharedOutToBroadcast, SharedOut, OthersWhole, AllWhole] {
            let held = self.held(&inputs, holding, rows)?;
            let Some(inputs) = held.or_else(|| (holding == AsTheyAre && has_size).then(|| inputs.clone()))
            else {
                continue;
            };
            match rule(self, &Call { inputs, ..*call }) {
                // What follows is then shared among the places again.
                Ok(outputs) => {
                    return outputs.iter().map(|output| self.by_rows_again(output, rows)).collect();
                }
                Err(error) => last = Some(error),
            }
        }
        let is_about_rows = |error: &Error| [MIXES_ROWS, USES_BATCH_SIZE].contains(&&*error.to_string());
        Err(last.filter(|_| is_about_rows(&refusal)).unwrap_or(refusal))
    }

    /// For arithmetic with the batch size, such as `total / len(x)`, which the engine can count as it runs.
    fn with_counted_size(
        &mut self,
        call: &Call,
        rule: impl Fn(&mut Self, &Call) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let count = self.program.count_rows()?;
        let count = self.live(count, &[], Rows::None)?;
        let mut inputs = call.inputs.clone();
        for input in inputs.iter_mut().flatten().filter(|input| has_batch_size(input)) {
            let known = input.known()?;
            let part = |is_factor: bool| {
                let pick = |number| match (number, is_factor) {
                    (Number::Rows(factor), true) => Ok(Number::Int(factor)),
                    (Number::Rows(_), false) | (_, true) => Ok(Number::Int(0)),
                    (other, false) => Ok(other),
                };
                known.map(known.dtype, pick).map(Value::Known)
            };
            let count = self.cast(&count, known.dtype)?;
            let multiples = self.binary(Binary::Mul, &part(true)?, &count)?;
            *input = self.binary(Binary::Add, &multiples, &part(false)?)?;
        }
        rule(self, &Call { inputs, ..*call })
    }

    /// The inputs in this holding, or `None` if it changes none of them.
    fn held(
        &mut self,
        inputs: &[Option<Value>],
        holding: Holding,
        rows: usize,
    ) -> Result<Option<Vec<Option<Value>>>> {
        let Some((first, leader)) = inputs
            .iter()
            .enumerate()
            .find_map(|(at, input)| Some((at, input.as_ref().filter(|it| it.has_rows())?)))
        else {
            return Ok(None);
        };
        let from_end = leader.rank() - leader.rows().axis().context(MIXES_ROWS)?;
        let (mut held, mut is_changed) = (inputs.to_vec(), false);
        for (at, input) in held.iter_mut().enumerate() {
            let Some(input) = input else { continue };
            let is_batch = |axis: &usize| input.shape().get(*axis) == Some(&rows);
            let changed = match (holding, input.has_rows()) {
                (Holding::SharedOutToBroadcast, false) => {
                    let axis = input.rank().checked_sub(from_end).filter(is_batch);
                    axis.map(|axis| self.by_rows(input, axis))
                }
                (Holding::SharedOut, false) => is_batch(&0).then(|| self.by_rows(input, 0)),
                (Holding::OthersWhole, true) => (at != first).then(|| self.whole(input, rows)),
                (Holding::AllWhole, true) => Some(self.whole(input, rows)),
                _ => None,
            };
            if let Some(changed) = changed {
                (*input, is_changed) = (changed?, true);
            }
        }
        Ok(is_changed.then_some(held))
    }

    /// A value with rows, as all `rows` of them on every place.
    fn whole(&mut self, x: &Value, rows: usize) -> Result<Value> {
        let Rows::On { axis, outer } = x.rows() else { return Ok(x.clone()) };
        let before = x.shape()[..axis].iter().product::<usize>() * outer;
        let after = x.shape()[axis..].iter().product::<usize>() / outer;
        let own = self.any_var(x)?;
        let all = match self.wholes.get(&own) {
            Some(&all) => all,
            None => self.program.all_rows(own, rows)?,
        };
        self.wholes.insert(own, all);
        let all = self.live(all, &[rows, before, after], Rows::None)?;
        let ordered = self.transpose(&all, &[1, 0, 2])?;
        let size = |dim: Dim| Dim::fixed(if dim.per_row { dim.size * rows } else { dim.size });
        self.reshape(&ordered, &x.dims().into_iter().map(size).collect::<Vec<_>>())
    }

    /// A whole value, of which each place keeps its own entries along an axis that has the batch's size.
    fn by_rows(&mut self, x: &Value, axis: usize) -> Result<Value> {
        let mut shape = x.shape().to_vec();
        let rows = std::mem::replace(&mut shape[axis], 1);
        let (before, after) = (shape[..axis].iter().product(), shape[axis..].iter().product());
        let grouped = self.reshape(x, &[before, rows, after].map(Dim::fixed))?;
        let ordered = self.transpose(&grouped, &[1, 0, 2])?;
        let all = self.var(&ordered, &[rows, before * after])?;
        let own = self.program.own_rows(all)?;
        self.wholes.insert(own, all);
        self.live(own, &shape, Rows::On { axis, outer: 1 })
    }

    fn by_rows_again(&mut self, x: &Value, rows: usize) -> Result<Value> {
        // With one row, any axis of one entry could be taken for the batch.
        let is_batch = rows > 1 && x.shape().first() == Some(&rows) && x.dtype() != DType::F64;
        if is_batch && x.known().is_err() && !x.has_rows() { self.by_rows(x, 0) } else { Ok(x.clone()) }
    }

    /// An output with the batch alone on axis 0, if it is whole or has the batch merged with other axes.
    pub fn with_leading_rows(&mut self, x: &Value) -> Result<Value> {
        let is_leading = matches!(x.rows(), Rows::On { axis: 0, outer: 1 });
        let Some(rows) = self.whole_rows.filter(|_| !is_leading) else { return Ok(x.clone()) };
        let whole = self.whole(x, rows)?;
        if whole.shape().first() == Some(&rows) { self.by_rows(&whole, 0) } else { Ok(x.clone()) }
    }
}

fn has_batch_size(x: &Value) -> bool {
    matches!(x, Value::Known(known) if known.values.iter().any(|number| matches!(number, Number::Rows(_))))
}

/// The value for a batch of this many rows.
fn sized(x: &Value, rows: usize) -> Result<Value> {
    let Value::Known(known @ Known { dtype, .. }) = x else { return Ok(x.clone()) };
    if !has_batch_size(x) {
        return Ok(x.clone());
    }
    let size = |number| match number {
        Number::Rows(factor) => {
            factor.checked_mul(rows as i64).map(Number::Int).context("a size is too large")
        }
        other => Ok(other),
    };
    known.map(*dtype, size).map(Value::Known)
}
