//! Dropout, and the count of rows that its random numbers follow.
//!
//! A mask is a hash of the seed, the op, the row's number among all rows ever trained on, and the
//! column. So it needs no storage, and does not depend on how the rows are shared out. A value
//! without rows goes by the number of the update instead.
//!
//! A position is those two numbers. The step's own is advanced by `advance_position`, and
//! `share_position` adds the rows of the places before this one. In a training step the engine gives
//! `dropout` that as a second input; without one, the op does nothing.

use anyhow::{Result, bail, ensure};
use oarlock_backend::scattered::split_mix;
use oarlock_backend::{Kernel, KernelRequest};
use oarlock_cpu::vectorized;
use oarlock_ir::{DType, Layout, Op, OpSchema, Output, Program, ShapeContext, Var, VarType};

use crate::registry::F32;
use crate::{Registry, math};

const I64: &[DType] = &[DType::I64];
const ROWS: usize = 0;
const UPDATES: usize = 1;

/// The type of a position.
pub fn position_type() -> VarType {
    VarType::fixed(DType::I64, [2])
}

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    let dropout = OpSchema::new("dropout", shape).gradient(|cx| {
        let (op, grad) = (cx.op(), cx.grad()?);
        cx.set(0, |program| program.apply(op.clone(), &[grad]))
    });
    registry.define(dropout, F32, kernel)?;

    let count = OpSchema::new("count_rows", |cx| {
        cx.exactly::<0>().map(|_| vec![Output::New(VarType::fixed(DType::I64, [1]))])
    });
    registry.define(count, I64, |request| {
        let rows = request.rows() as i64;
        Ok(Kernel::new(move |args| {
            args.output(0)[0] = rows;
            Ok(())
        }))
    })?;
    registry.define(OpSchema::new("share_position", position_shape), I64, position_kernel)?;
    // The step's position outlives it, so it changes only once nothing can fail.
    registry.define(OpSchema::new("advance_position", position_shape).fence(), I64, position_kernel)
}

pub(crate) fn dropout(program: &mut Program, x: Var, rate: f32) -> Result<Var> {
    if rate == 0.0 {
        return program.var_type(x).map(|_| x);
    }
    let op = Op::new("dropout").with("rate", f64::from(rate)).with("stream", program.var_count() as i64);
    program.apply(op, &[x])
}

fn shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let rate = cx.op().int("stream").and(cx.op().float("rate"))?;
    ensure!((0.0..=1.0).contains(&rate), "the rate must lie between 0 and 1, but is {rate}");
    let x = match cx.inputs() {
        [x] => x,
        [x, position] if *position == position_type() => x,
        _ => bail!("expected a value and perhaps a position"),
    };
    ensure!(x.dtype() == DType::F32 && !x.is_growable(), "expected f32 with no sequences, found {x}");
    Ok(vec![Output::InPlace(0)])
}

/// The inputs are a position and perhaps each place's rows, of which the first `places` are added.
/// With no rows, an update is.
fn position_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let is_valid = match cx.inputs() {
        [position] => *position == position_type(),
        [position, counts] => {
            let is_list = *counts == VarType::fixed(DType::I64, [counts.width()]);
            *position == position_type() && is_list && cx.op().count("places")? <= counts.width()
        }
        _ => false,
    };
    ensure!(is_valid, "expected a position and perhaps each place's number of rows");
    Ok(vec![Output::InPlace(0)])
}

fn position_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let places = (request.inputs().len() > 1).then(|| request.op().count("places")).transpose()?;
    Ok(Kernel::new(move |args| {
        let (field, amount) = match places {
            Some(places) => (ROWS, args.input::<i64>(1)[..places].iter().sum()),
            None => (UPDATES, 1),
        };
        let position = args.output::<i64>(0);
        position[field] = position[field].wrapping_add(amount);
        Ok(())
    }))
}

/// 24 random bits. The arithmetic is 32 bits wide, which vectorises well.
#[inline(always)]
fn draw(row_key: u64, column: u32) -> u32 {
    let x = (row_key as u32).wrapping_add(column.wrapping_mul(0x9e37_79b9));
    let x = (x ^ x >> 16).wrapping_mul(0x85eb_ca6b) ^ (row_key >> 32) as u32;
    let x = (x ^ x >> 13).wrapping_mul(0xc2b2_ae35);
    (x ^ x >> 16).wrapping_mul(0x85eb_ca6b) >> 8
}

fn kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    if request.inputs().len() == 1 {
        return Ok(Kernel::from_parts([]));
    }
    let (op, ty) = (request.op(), &request.inputs()[0]);
    let (key, rate) =
        (split_mix(split_mix(0, op.int("seed")? as u64), op.int("stream")? as u64), op.float("rate")?);
    let threshold = (rate * f64::from(1 << 24)).round() as u32;
    let scale = if rate < 1.0 { (1.0 - rate).recip() as f32 } else { 0.0 };
    let (width, field) = (ty.width(), if ty.layout() == Layout::Fixed { UPDATES } else { ROWS });
    Ok(Kernel::new(move |args| {
        let first = args.input::<i64>(1)[field] as u64;
        let values = args.output::<f32>(0);
        vectorized(
            #[inline(always)]
            move || {
                for (index, row) in math::rows_mut(values, width).enumerate() {
                    let row_key = split_mix(key, first.wrapping_add(index as u64));
                    for (column, value) in row.iter_mut().enumerate() {
                        *value *= if draw(row_key, column as u32) < threshold { 0.0 } else { scale };
                    }
                }
            },
        );
        Ok(())
    }))
}
