//! Matrix products, on faer.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use oarlock_backend::{Args, Kernel, KernelRequest, Operand, Part, Span};
use oarlock_ir::{GradContext, Layout, Op, OpSchema, Output, ShapeContext, VarType};

use crate::Registry;
use crate::axes::rank;
use crate::registry::F32;

/// A part of a product is worth a task of its own from about 40 microseconds of work.
const MIN_PART_MULTIPLIES: usize = 2 << 20;
/// Each part reads all of `b`, which a part of fewer rows does not repay.
const MIN_PART_ROWS: usize = 64;
/// All places together cut one product into at most this many parts. The cut must not depend on
/// the number of threads, or the bits could.
const MAX_PARTS: usize = 16;

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    registry.define(OpSchema::new("matmul", shape).row_wise().sums_rows().gradient(gradient), F32, kernel)
}

pub(crate) fn op(kind: &str, [transpose_a, transpose_b]: [bool; 2]) -> Op {
    let flags = [("transpose_a", transpose_a), ("transpose_b", transpose_b)];
    flags.into_iter().filter(|flag| flag.1).fold(Op::new(kind), |op, (name, _)| op.with(name, true))
}

pub(crate) fn transposes(op: &Op) -> Result<[bool; 2]> {
    Ok([op.flag("transpose_a")?, op.flag("transpose_b")?])
}

/// A matrix's rows and columns, each as a shape. All axes but the last make up the stored rows.
fn axes(ty: &VarType, transposed: bool) -> Result<[VarType; 2]> {
    let found = ty.dims().split_last().filter(|_| rank(ty) >= 2);
    let (&columns, rows) = found.with_context(|| format!("{ty} is not a matrix"))?;
    let [rows, columns] = [ty.with_dims(rows), VarType::fixed(ty.dtype(), [columns])];
    Ok(if transposed { [columns, rows] } else { [rows, columns] })
}

pub(crate) fn check_inner(agree: bool, [a, b]: [&VarType; 2], transposed: [bool; 2]) -> Result<()> {
    let [a_mark, b_mark] = transposed.map(|transposed| if transposed { " transposed" } else { "" });
    ensure!(agree, "inner dimensions differ: {a}{a_mark} times {b}{b_mark}");
    Ok(())
}

fn shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let ([a, b], transposed) = (cx.dense_f32()?, transposes(cx.op())?);
    let ([rows, inner], [other_inner, columns]) = (axes(a, transposed[0])?, axes(b, transposed[1])?);
    check_inner(inner == other_inner, [a, b], transposed)?;
    ensure!(
        columns.layout() == Layout::Fixed,
        "the product mixes rows of the batch: they would become its columns"
    );
    ensure!(rank(&columns) == 1, "{b} is not a matrix");
    Ok(vec![Output::New(rows.with_dims([rows.dims(), columns.dims()].concat()))])
}

pub(crate) fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (grad, a, b, kind) = (cx.grad()?, cx.inputs()[0], cx.inputs()[1], cx.op().kind());
    let [transpose_a, transpose_b] = transposes(cx.op())?;
    // The gradient of `b` first: it is usually a parameter's, whose exchange can then start.
    cx.set(1, |program| match transpose_b {
        false => program.apply(op(kind, [!transpose_a, false]), &[a, grad]),
        true => program.apply(op(kind, [true, transpose_a]), &[grad, a]),
    })?;
    cx.set(0, |program| match transpose_a {
        false => program.apply(op(kind, [false, !transpose_b]), &[grad, b]),
        true => program.apply(op(kind, [transpose_b, true]), &[b, grad]),
    })
}

/// How to read a stored matrix, whose number of entries may be known only when the kernel runs.
#[derive(Clone, Copy)]
struct Factor {
    entries: Option<usize>,
    rows_per_entry: usize,
    columns: usize,
    transposed: bool,
}

impl Factor {
    fn new(ty: &VarType, transposed: bool, batch_rows: usize) -> Self {
        let entries = match ty.layout() {
            Layout::Fixed => Some(1),
            Layout::Rows => Some(batch_rows),
            _ => None,
        };
        let (rows, columns) = ty.dims().split_at(ty.dims().len() - 1);
        Self { entries, rows_per_entry: rows.iter().product(), columns: columns[0], transposed }
    }

    fn view<'a>(self, args: &Args<'a>, input: usize) -> MatRef<'a, f32> {
        let rows = self.entries.unwrap_or_else(|| args.growable_input(input).rows()) * self.rows_per_entry;
        let stored = MatRef::from_row_major_slice(args.input(input), rows, self.columns);
        if self.transposed { stored.transpose() } else { stored }
    }

    fn size(self) -> Option<[usize; 2]> {
        let rows = self.entries? * self.rows_per_entry;
        Some(if self.transposed { [self.columns, rows] } else { [rows, self.columns] })
    }
}

fn kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let transposed = transposes(request.op())?;
    let [a, b] = [0, 1].map(|input| Factor::new(&request.inputs()[input], transposed[input], request.rows()));
    let run = move |rows: Option<Range<usize>>| {
        move |args: &mut Args<'_>| {
            let (a, b) = (a.view(args, 0), b.view(args, 1));
            multiply(rows.as_ref().map_or(a, |rows| a.subrows(rows.start, rows.len())), b, args.output(0));
            Ok(())
        }
    };
    let (Some([rows, inner]), Some([_, columns])) = (a.size(), b.size()) else {
        return Ok(Kernel::new(run(None)));
    };
    let multiplies = rows.saturating_mul(inner).saturating_mul(columns);
    let count =
        (rows / MIN_PART_ROWS).min(multiplies / MIN_PART_MULTIPLIES).min(MAX_PARTS / request.places());
    if count < 2 {
        return Ok(Kernel::new(run(None)));
    }
    // Multiples of 16 rows start on a cache line.
    let step = rows.div_ceil(count).next_multiple_of(16);
    Ok(Kernel::from_parts((0..rows).step_by(step).map(|start| {
        let end = rows.min(start + step);
        let part = Part::new(run(Some(start..end)));
        let part = part.reads(Operand::Input(0), Span::Whole).reads(Operand::Input(1), Span::Whole);
        part.writes(0, start * columns..end * columns)
    })))
}

pub(crate) fn multiply(a: MatRef<'_, f32>, b: MatRef<'_, f32>, product: &mut [f32]) {
    if a.ncols() == 0 || product.is_empty() {
        return product.fill(0.0);
    }
    // faer's kernels are column-major, so ask for the transposed product.
    let product = MatMut::from_column_major_slice_mut(product, b.ncols(), a.nrows());
    matmul(product, Accum::Replace, b.transpose(), a.transpose(), 1.0, Par::Seq);
}

/// Has faer allocate the calling thread's workspace now, and not in the middle of some later step.
pub fn prepare_thread() {
    // Small products take a path that needs no workspace.
    const SIDE: usize = 64;
    let zeros = vec![0.0; SIDE * SIDE];
    let factor = MatRef::from_row_major_slice(&zeros, SIDE, SIDE);
    multiply(factor, factor.transpose(), &mut zeros.clone());
}
