//! Matrix products, single and stacked, on faer.

use std::ops::Range;

use anyhow::{Context, Result};
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use oarlock_backend::{Args, Kernel, KernelRequest, Kernels, Operand, Part, Span};
use oarlock_ir::{Attributes, Layout, VarType};
use oarlock_ops::tensor::Transposes;

use crate::define::{F32, define};
use crate::strided;

/// A part of a product is worth a task of its own from about 40 microseconds of work.
const MIN_PART_MULTIPLIES: usize = 2 << 20;
/// Each part reads all of `b`, which a part of fewer rows does not repay.
const MIN_PART_ROWS: usize = 64;
/// All places together cut one product into at most this many parts. The cut must not depend on
/// the number of threads, or the bits could.
const MAX_PARTS: usize = 16;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "matmul", F32, kernel)?;
    define(kernels, "batched_matmul", F32, stacked_kernel)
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
    let transposed = Transposes::of(request.op())?.by_input();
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

fn stacked_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let transposed = Transposes::of(request.op())?.by_input();
    let size = |ty: &VarType| ty.dims().last_chunk::<2>().copied().context("expected a stack of matrices");
    let sizes = [size(&request.inputs()[0])?, size(&request.inputs()[1])?];
    let [rows, columns] = size(&request.outputs()[0])?;
    Ok(Kernel::new(move |args| {
        let stacks = [0, 1].map(|input| args.input::<f32>(input));
        for (index, product) in strided::rows_mut(args.output(0), rows * columns).enumerate() {
            let [a, b] = [0, 1].map(|side| {
                let [rows, columns] = sizes[side];
                let values = &stacks[side][index * rows * columns..][..rows * columns];
                let stored = MatRef::from_row_major_slice(values, rows, columns);
                if transposed[side] { stored.transpose() } else { stored }
            });
            multiply(a, b, product);
        }
        Ok(())
    }))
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
