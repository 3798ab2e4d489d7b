//! Matrix products, on faer.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use oarlock_backend::{Args, Kernel, KernelRequest, Operand, Part, Span};
use oarlock_ir::{GradContext, Layout, Op, OpSchema, Output, ShapeContext, VarType};

use crate::Registry;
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

pub(crate) fn op([transpose_a, transpose_b]: [bool; 2]) -> Op {
    let flags = [("transpose_a", transpose_a), ("transpose_b", transpose_b)];
    flags.into_iter().filter(|flag| flag.1).fold(Op::new("matmul"), |op, (name, _)| op.with(name, true))
}

fn transposes(op: &Op) -> Result<[bool; 2]> {
    Ok([op.flag("transpose_a")?, op.flag("transpose_b")?])
}

#[derive(Clone, Copy, PartialEq)]
enum Axis {
    Fixed(usize),
    Varying(Layout),
}

fn axes(ty: &VarType, transposed: bool) -> Result<[Axis; 2]> {
    let [rows, columns] = match (ty.layout(), ty.dims()) {
        (Layout::Fixed, &[rows, columns]) => [Axis::Fixed(rows), Axis::Fixed(columns)],
        (layout, &[columns]) if layout != Layout::Fixed => [Axis::Varying(layout), Axis::Fixed(columns)],
        _ => bail!("{ty} is not a matrix"),
    };
    Ok(if transposed { [columns, rows] } else { [rows, columns] })
}

fn shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let ([a, b], [transpose_a, transpose_b]) = (cx.dense_f32()?, transposes(cx.op())?);
    let ([rows, inner], [other_inner, columns]) = (axes(a, transpose_a)?, axes(b, transpose_b)?);
    let mark = |transposed| if transposed { " transposed" } else { "" };
    ensure!(
        inner == other_inner,
        "inner dimensions differ: {a}{} times {b}{}",
        mark(transpose_a),
        mark(transpose_b)
    );
    Ok(vec![Output::New(match (rows, columns) {
        (Axis::Fixed(rows), Axis::Fixed(columns)) => VarType::fixed(a.dtype(), [rows, columns]),
        (Axis::Varying(_), Axis::Fixed(columns)) => a.with_dims([columns]),
        (_, Axis::Varying(_)) => bail!("the product mixes rows of the batch: they would become its columns"),
    })])
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (grad, a, b) = (cx.grad()?, cx.inputs()[0], cx.inputs()[1]);
    let [transpose_a, transpose_b] = transposes(cx.op())?;
    // The gradient of `b` first: it is usually a parameter's, whose exchange can then start.
    cx.set(1, |program| match transpose_b {
        false => program.apply(op([!transpose_a, false]), &[a, grad]),
        true => program.apply(op([true, transpose_a]), &[grad, a]),
    })?;
    cx.set(0, |program| match transpose_a {
        false => program.apply(op([false, !transpose_b]), &[grad, b]),
        true => program.apply(op([transpose_b, true]), &[b, grad]),
    })
}

/// How to read a stored matrix, whose number of rows may be known only when the kernel runs.
#[derive(Clone, Copy)]
struct Factor {
    rows: Option<usize>,
    columns: usize,
    transposed: bool,
}

impl Factor {
    fn new(ty: &VarType, transposed: bool, batch_rows: usize) -> Self {
        let rows = match ty.layout() {
            Layout::Fixed => Some(ty.dims()[0]),
            Layout::Rows => Some(batch_rows),
            _ => None,
        };
        Self { rows, columns: ty.dims()[ty.dims().len() - 1], transposed }
    }

    fn view<'a>(self, args: &Args<'a>, input: usize) -> MatRef<'a, f32> {
        let rows = self.rows.unwrap_or_else(|| args.growable_input(input).rows());
        let stored = MatRef::from_row_major_slice(args.input(input), rows, self.columns);
        if self.transposed { stored.transpose() } else { stored }
    }

    fn size(self) -> Option<[usize; 2]> {
        self.rows.map(|rows| if self.transposed { [self.columns, rows] } else { [rows, self.columns] })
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

fn multiply(a: MatRef<'_, f32>, b: MatRef<'_, f32>, product: &mut [f32]) {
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
