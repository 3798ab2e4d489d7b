//! Matrix products, single and stacked: from an op's operands to the calls of `oarlock-product`.

use std::ops::Range;

use anyhow::Result;
use oarlock_backend::{Args, Crew, Kernel, KernelRequest, Kernels, Operand, Part, Span};
use oarlock_ir::{Attributes, Layout};
use oarlock_ops::tensor::{Factor, Pack, Product};
use oarlock_product::{Matrix, Method, Precision, Rectify, Right, Start};

use crate::define::{F32, define};
use crate::strided;

/// A part of a product is worth a task of its own from about 3 microseconds of work.
pub(super) const LEAST_PART_MULTIPLIES: usize = 256 << 10;
/// Each part reads all of the right factor, which fewer rows do not repay.
pub(super) const LEAST_PART_ROWS: usize = 8;
const LEAST_PACKED_ELEMENTS: usize = 16 << 10;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    for op in ["matmul", "batched_matmul", Product::KIND] {
        define(kernels, op, F32, |request| {
            let product = Product::of_any(request.op())?;
            if product.stacked { stacked_kernel(request, &product) } else { kernel(request, &product) }
        })?;
    }
    define(kernels, Pack::KIND, F32, pack_kernel)
}

pub(super) fn precision(bf16: bool) -> Precision {
    if bf16 { Precision::Bf16 } else { Precision::F32 }
}

/// The matrix of `runs` runs that starts `start` after the factor's first.
#[inline]
fn matrix<'a>(factor: &Factor, values: &'a [f32], start: usize, runs: usize) -> Matrix<'a> {
    let values = values.get(factor.offset + start..).unwrap_or_default();
    let stored = Matrix::new(values, runs, factor.run_len, factor.run_stride);
    if factor.is_transposed { stored.transposed() } else { stored }
}

/// One input of a single product.
#[derive(Clone)]
struct Side {
    factor: Factor,
    layout: Layout,
    width: usize,
}

impl Side {
    /// The rows and columns, if the place's rows of the batch are all that they depend on.
    fn size(&self, batch_rows: usize) -> Option<[usize; 2]> {
        let entries = match self.layout {
            Layout::Fixed => 1,
            Layout::Rows => batch_rows,
            _ => return None,
        };
        let (runs, len) = (entries * self.factor.runs, self.factor.run_len);
        Some(if self.factor.is_transposed { [len, runs] } else { [runs, len] })
    }

    fn matrix<'a>(&self, args: &Args<'a>, input: usize, entries: usize) -> Matrix<'a> {
        let values = args.input::<f32>(input);
        let entries = if self.layout == Layout::Fixed { 1 } else { entries };
        matrix(&self.factor, values, 0, entries * self.factor.runs)
    }
}

fn kernel(request: &KernelRequest<'_>, product: &Product) -> Result<Kernel> {
    let side = |side: usize| {
        let ty = &request.inputs()[side];
        anyhow::Ok(Side { factor: product.factor(side, ty)?, layout: ty.layout(), width: ty.width() })
    };
    let (a, b, result) = (side(0)?, side(1)?, &request.outputs()[0]);
    let (columns, result_width) = (result.dims().last().copied().unwrap_or(1), result.width());
    let inner = b.size(request.rows()).map_or(usize::MAX, |[inner, _]| inner);
    let method = Method::choose(precision(product.bf16), inner, columns);
    let (sums_rows, size) = (result.layout() != a.layout, a.size(request.rows()));
    let Product { packed, bias, relu, masked, .. } = *product;

    let run = |rows: Option<Range<usize>>| {
        let (a, b) = (a.clone(), b.clone());
        move |args: &mut Args<'_>| {
            let lens = [args.input::<f32>(0).len(), args.output::<f32>(0).len()];
            if lens[1] == 0 {
                return Ok(());
            }
            // A left factor without elements does not show how many entries it has, but then the result does.
            let entries = lens[0].checked_div(a.width).unwrap_or_else(|| match &rows {
                Some(rows) => rows.end,
                None => lens[1] / result_width,
            });
            let (left, right) = (a.matrix(args, 0, entries), b.matrix(args, 1, entries));
            let rows = rows.clone().unwrap_or(0..left.rows());
            let mut others = (2..).map(|input| args.input::<f32>(input));
            let mut next_if = |is_given: bool| if is_given { others.next() } else { None };
            let right =
                next_if(packed).map_or(Right::Plain(right), |values| Right::Packed { values, columns });
            let product = oarlock_product::Product {
                start: if sums_rows && args.first_row() > 0 { Start::Continue } else { Start::Zero },
                bias: next_if(bias),
                rectify: match next_if(masked) {
                    Some(saved) => Rectify::Where(&saved[rows.start * columns..]),
                    None if relu => Rectify::Values,
                    None => Rectify::No,
                },
                ..oarlock_product::Product::new(left.row_range(rows), right)
            };
            product.run(method, args.output(0));
            Ok(())
        }
    };
    let (crew, [rows, inner]) = (request.crew(), size.unwrap_or_default());
    let multiplies = rows.saturating_mul(inner).saturating_mul(columns);
    let parts = crew.parts(multiplies, LEAST_PART_MULTIPLIES).min(rows / LEAST_PART_ROWS);
    if parts < 2 {
        return Ok(Kernel::new(run(None)));
    }
    Ok(Kernel::from_parts(Crew::cut(rows, parts, 2).enumerate().map(|(index, rows)| {
        let mut part = Part::new(run(Some(rows.clone())));
        for input in 0..request.inputs().len() {
            part = part.reads(Operand::Input(input), Span::Whole);
        }
        crew.assign(part.writes(0, rows.start * columns..rows.end * columns), index)
    })))
}

fn stacked_kernel(request: &KernelRequest<'_>, product: &Product) -> Result<Kernel> {
    let (inputs, result) = (request.inputs(), &request.outputs()[0]);
    let (a, b) = (product.factor(0, &inputs[0])?, product.factor(1, &inputs[1])?);
    let [inner, columns] = if b.is_transposed { [b.run_len, b.runs] } else { [b.runs, b.run_len] };
    let method = Method::choose(precision(product.bf16), inner, columns);
    let (widths, result_width) = ([inputs[0].width(), inputs[1].width()], result.width());
    let matrix_len = result.dims().iter().rev().take(2).product();
    Ok(Kernel::new(move |args| {
        let stacks = [0, 1].map(|input| args.input::<f32>(input));
        for (entry, results) in strided::rows_mut(args.output(0), result_width).enumerate() {
            for (index, result) in strided::rows_mut(results, matrix_len).enumerate() {
                let left = matrix(&a, stacks[0], entry * widths[0] + start_of(index, &a.stack), a.runs);
                let right = matrix(&b, stacks[1], entry * widths[1] + start_of(index, &b.stack), b.runs);
                oarlock_product::Product::new(left, Right::Plain(right)).run(method, result);
            }
        }
        Ok(())
    }))
}

/// Where matrix number `index` of a stack starts.
#[inline]
fn start_of(mut index: usize, stack: &[[usize; 2]]) -> usize {
    let mut start = 0;
    for &[len, stride] in stack.iter().rev() {
        let digit;
        (digit, index) = if index < len { (index, 0) } else { (index % len, index / len) };
        start += digit * stride;
    }
    start
}

fn pack_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let (Pack { transpose_b, bf16 }, ty, crew) =
        (Pack::of(request.op())?, &request.inputs()[0], request.crew());
    let factor = Product { transpose_b, ..Product::default() }.factor(1, ty)?;
    let [inner, columns] =
        if transpose_b { [factor.run_len, factor.runs] } else { [factor.runs, factor.run_len] };
    let method = Method::choose(precision(bf16), inner, columns);
    let pieces = Crew::cut(columns, crew.parts(ty.width(), LEAST_PACKED_ELEMENTS), method.panel_width());
    Ok(Kernel::from_parts(pieces.enumerate().map(|(index, columns)| {
        let (factor, span) = (factor.clone(), method.packed_span(inner, columns.clone()));
        let part = Part::new(move |args| {
            let source = matrix(&factor, args.input(0), 0, factor.runs);
            method.pack(source.column_range(columns.clone()), args.output(0));
            Ok(())
        });
        crew.assign(part.reads(Operand::Input(0), Span::Whole).writes(0, span), index)
    })))
}
