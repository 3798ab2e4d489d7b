//! The way between a place's own rows and a value that holds all rows of the batch.
//!
//! `place_rows` puts a place's rows where they belong among those of the batch, with zeros around them, and the
//! sum over places then gives every place all rows. That is an all-gather for shares of any sizes. `own_rows`
//! picks a place's rows out again. Each is the other's gradient, so the all-gather's is a reduce-scatter.

use anyhow::{Context, Result, bail, ensure};
use oarlock_ir::{
    Attributes, DType, Layout, Op, OpSchema, Output, Program, Property, Schemas, ShapeContext, Var, VarType,
    attributes,
};

use crate::tensor::cast::cast;
use crate::tensor::view::reshape;

attributes! {
    /// The attributes of `oarlock.place_rows` and `oarlock.own_rows`.
    #[derive(Copy)]
    pub struct WholeBatch {
        /// The number of rows on all places and ranks.
        pub rows: usize,
        /// The op's place, counting through all ranks. The engine adds it together with each place's rows.
        pub member: Option<usize>,
    }
}

impl WholeBatch {
    /// The op that puts a place's rows among those of the batch.
    pub const PLACE: &str = "oarlock.place_rows";
    /// The op that picks a place's rows from those of the batch.
    pub const OWN: &str = "oarlock.own_rows";

    /// The op's place, which a kernel needs.
    pub fn position(self) -> Result<usize> {
        self.member.context("the op needs the attribute `member`, and each place's number of rows")
    }

    /// The first input, if it and any second one are as these ops need them.
    fn operand<'a>(self, cx: &ShapeContext<'a>) -> Result<&'a VarType> {
        let x = match (cx.inputs(), self.member) {
            ([x], None) => x,
            ([x, counts], Some(member))
                if *counts == VarType::fixed(DType::I64, [counts.width()]) && member < counts.width() =>
            {
                x
            }
            _ => bail!("expected a value and perhaps each place's number of rows, which needs a `member`"),
        };
        let is_number = matches!(x.dtype(), DType::F32 | DType::I32 | DType::I64);
        ensure!(is_number, "expected f32, i32 or i64, found {x}");
        Ok(x)
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let place = OpSchema::typed(WholeBatch::PLACE, |cx, batch: WholeBatch| {
        let x = batch.operand(cx)?;
        ensure!(x.layout() == Layout::Rows, "expected an entry for each row, found {x}");
        Ok(vec![Output::New(VarType::fixed(x.dtype(), [&[batch.rows], x.dims()].concat()))])
    });
    let own = OpSchema::typed(WholeBatch::OWN, |cx, batch: WholeBatch| {
        let x = batch.operand(cx)?;
        let is_whole = x.layout() == Layout::Fixed && x.dims().first() == Some(&batch.rows);
        ensure!(is_whole, "expected all {} rows of the batch, found {x}", batch.rows);
        Ok(vec![Output::New(VarType::rows(x.dtype(), &x.dims()[1..]))])
    });
    for (schema, backward) in [(place.sums_rows(), WholeBatch::OWN), (own, WholeBatch::PLACE)] {
        schemas.add(schema.with_property(Property::RowPosition).gradient(move |cx| {
            let (op, grad) = (WholeBatch::of(cx.op())?.op(backward), cx.grad()?);
            cx.set(0, |program| program.apply(op, &[grad]))
        }))?;
    }
    Ok(())
}

pub(crate) fn all_rows(program: &mut Program, x: Var, rows: usize) -> Result<Var> {
    apply(program, WholeBatch::PLACE, x, rows)
}

pub(crate) fn own_rows(program: &mut Program, x: Var) -> Result<Var> {
    let ty = program.var_type(x)?;
    let rows = *ty.dims().first().with_context(|| format!("own_rows: {ty} has no axis for the batch"))?;
    apply(program, WholeBatch::OWN, x, rows)
}

pub(crate) fn count(program: &mut Program) -> Result<Var> {
    let own = program.apply(Op::new("count_rows"), &[])?;
    let own = cast(program, own, DType::F32).and_then(|own| reshape(program, own, &[]))?;
    Ok(program.sum_places(own))
}

fn apply(program: &mut Program, kind: &str, x: Var, rows: usize) -> Result<Var> {
    let dtype = program.var_type(x)?.dtype();
    // Flags cannot be summed over places.
    let numbers = if dtype == DType::Bool { cast(program, x, DType::I32)? } else { x };
    let moved = program.apply(WholeBatch { rows, member: None }.op(kind), &[numbers])?;
    cast(program, moved, dtype)
}
