//! The numbers of the batch's rows, where they only serve to index those same rows.
//!
//! `x[arange(len(x)), last]` and every assignment to a slice export with a `Range` over the batch, though no row
//! reads another. Such a number is lowered as it is for row 0, with a note of how much it grows from row to row.
//! An index that grows by one row's entries then stays within its own row. Any other use is refused, as the
//! true numbers depend on how the rows are shared out.

use anyhow::{Result, bail, ensure};
use oarlock_engine::{DType, Ops};

use super::call::Call;
use super::growth::Growth;
use super::known::Known;
use super::lowering::Lowering;
use super::number::{Binary, Number, USES_BATCH_SIZE};
use super::value::{MIXES_ROWS, Rows, Value};

impl Lowering<'_> {
    /// `Range` from 0 to `end` times the batch size.
    pub(super) fn row_numbers(&mut self, end: i64, step: i64, dtype: DType) -> Result<Value> {
        ensure!(self.whole_rows.is_none() && step > 0 && end % step == 0, USES_BATCH_SIZE);
        let count = (end / step) as usize;
        ensure!(self.folds(&[count])?, "{count} numbers are too many");
        let first_row = Known::vector(dtype, (0..end).step_by(step as usize).map(Number::Int));
        let var = self.program.constant(&first_row.to_tensor()?)?;
        let var = self.for_each_row(var)?;
        self.growths.insert(var, Growth::Even(end));
        self.live(var, &[count], Rows::On { axis: 0, outer: 1 })
    }

    fn growth(&self, value: &Value) -> Option<&Growth> {
        if let Value::Live(view) = value { self.growths.get(&view.var) } else { None }
    }

    /// How the node's result will grow. It fails if the node needs the rows' true numbers.
    pub(super) fn growth_of(&self, call: &Call) -> Result<Option<Growth>> {
        use Growth::{Columns, Even, Unknown};
        let growths: Vec<_> = call.inputs.iter().map(|input| self.growth(input.as_ref()?)).collect();
        if growths.iter().all(Option::is_none) {
            return Ok(None);
        }
        let factor = |index| match call.optional(index).and_then(Value::single) {
            Some(Number::Int(factor @ 1..)) => Some(factor),
            _ => None,
        };
        Ok(Some(match (call.node.op_type.as_str(), &growths[..]) {
            ("Gather" | "GatherND" | "CastLike", [None, _])
            | ("ScatterND", [None, _, None])
            | ("Shape" | "Size", _) => {
                return Ok(None);
            }
            ("Identity" | "Max", [Some(own)]) => (*own).clone(),
            ("Cast", [Some(own)]) if call.node.casts_to_whole_numbers() => (*own).clone(),
            (
                "Expand" | "Flatten" | "Reshape" | "Slice" | "Squeeze" | "Tile" | "Transpose" | "Unsqueeze",
                [Some(own), ..],
            ) if !matches!(own, Columns(_)) => (*own).clone(),
            ("Mul", [Some(Even(step)), None]) => {
                factor(1).and_then(|it| step.checked_mul(it)).map_or(Unknown, Even)
            }
            ("Mul", [None, Some(Even(step))]) => {
                factor(0).and_then(|it| step.checked_mul(it)).map_or(Unknown, Even)
            }
            // With one entry for each row, any offset would reach another row.
            ("Add" | "Sub", [Some(Even(step @ 2..)), None]) | ("Add", [None, Some(Even(step @ 2..))]) => {
                Even(*step)
            }
            ("Add" | "Sub" | "Mul" | "Max", _) => Unknown,
            ("Concat", _) => {
                let column = |(part, growth): (&Option<Value>, &Option<&Growth>)| {
                    let part = part.as_ref().filter(|part| part.shape().last() == Some(&1))?;
                    part.axis(call.int("axis")?).ok().filter(|axis| axis + 1 == part.rank())?;
                    match growth {
                        None => Some(0),
                        Some(Even(step)) => Some(*step),
                        Some(_) => None,
                    }
                };
                call.inputs.iter().zip(&growths).map(column).collect::<Option<_>>().map_or(Unknown, Columns)
            }
            _ => bail!(USES_BATCH_SIZE),
        }))
    }

    pub(super) fn note_growth(&mut self, growth: Option<Growth>, outputs: &[Value]) {
        if let (Some(growth), [Value::Live(view)]) = (growth, outputs) {
            // A node that changes nothing gives its input's variable, whose note stands.
            self.growths.entry(view.var).or_insert(growth);
        }
    }

    /// Checks that indices into these `axes` of `x`, one for each in turn, stay within their own row.
    pub(super) fn check_own_rows(
        &self,
        x: &Value,
        indices: &Value,
        axes: std::ops::Range<usize>,
    ) -> Result<()> {
        let needed = |axis| match x.rows() {
            Rows::On { axis: batch, outer } if batch == axis => (outer == 1).then(|| x.shape()[axis] as i64),
            _ => Some(0),
        };
        let found = match self.growth(indices) {
            None => vec![0; axes.len()],
            Some(&Growth::Even(step)) => vec![step; axes.len()],
            Some(Growth::Columns(steps)) => steps.clone(),
            Some(Growth::Unknown) => bail!(MIXES_ROWS),
        };
        ensure!(axes.map(needed).eq(found.into_iter().map(Some)), MIXES_ROWS);
        Ok(())
    }

    /// Indices among a row's own `len` entries. A negative one means another row's, and so must not wrap.
    pub(super) fn within_row(&mut self, indices: &Value, len: usize) -> Result<Value> {
        if len == 1 {
            return Ok(indices.clone());
        }
        let is_negative = self.with_number(Binary::Less, indices, 0)?;
        let out_of_range = self.with_number(Binary::Sub, indices, len as f64)?;
        self.select(&is_negative, &out_of_range, indices)
    }
}
