//! A weight's gradient for all places at once. Each part makes some rows of it from every place's
//! factors, so no place writes a copy of its own that then has to be added up.
//!
//! The places' products are added in their order, which gives the bits of an all-reduce.

use std::ops::Range;

use anyhow::Result;
use oarlock_backend::{Args, Crew, Kernel, KernelRequest, Kernels, Operand, Part, Span};
use oarlock_ir::Attributes;
use oarlock_ops::tensor::JointProduct;
use oarlock_product::{Matrix, Method, Product, Right, Start};

use super::matmul::{LEAST_PART_MULTIPLIES, LEAST_PART_ROWS, precision};
use crate::define::{F32, define};

/// The most rows of a place's matrices with which a joint product has the bits of separate ones.
pub const MOST_JOINT_ROWS: usize = Product::DEEPEST_ADD;

/// With fewer rows on each place than this, a product is mostly the reading and writing of its sums.
const FEW_ROWS: usize = 32;
/// So many sums then stay in the first-level cache from place to place.
const HOT_SUMS: usize = 6 << 10;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, JointProduct::KIND, F32, kernel)
}

fn factors<'a>(args: &Args<'a>, place: usize) -> [&'a [f32]; 2] {
    [args.input(2 * place), args.input(2 * place + 1)]
}

/// Some rows of the gradient.
struct Stretch {
    rows: Range<usize>,
    /// The rows and columns of the whole gradient.
    size: [usize; 2],
    bf16: bool,
}

impl Stretch {
    /// One place's product for some of the stretch's `rows`.
    fn add(
        &self,
        factors: [&[f32]; 2],
        rows: Range<usize>,
        start: Start,
        inspects: bool,
        sums: &mut [f32],
    ) -> f32 {
        let ([height, width], inner) = (self.size, factors[1].len() / self.size[1]);
        let left = Matrix::new(factors[0], inner, height, height).transposed().row_range(rows);
        let product = Product::new(left, Right::Plain(Matrix::new(factors[1], inner, width, width)));
        Product { start, inspects, ..product }.run(Method::choose(precision(self.bf16), inner, width), sums)
    }

    /// Writes the sums, and gives their largest magnitude.
    fn sum_places(&self, args: &mut Args<'_>) -> f32 {
        let (places, width) = (args.input_count() / 2, self.size[1]);
        let is_shallow = factors(args, 0)[1].len() < FEW_ROWS * width;
        let step = if is_shallow { (HOT_SUMS / width).next_multiple_of(6).max(6) } else { self.rows.len() };
        let mut largest = 0f32;
        for first in self.rows.clone().step_by(step) {
            for place in 0..places {
                let (factors, rows) = (factors(args, place), first..self.rows.end.min(first + step));
                let sums = &mut args.output(0)[(first - self.rows.start) * width..];
                let (start, is_last) =
                    (if place == 0 { Start::Zero } else { Start::Add }, place + 1 == places);
                let found = self.add(factors, rows, start, is_last, sums);
                largest = if is_last { largest.max(found) } else { largest };
            }
        }
        largest
    }

    fn run(&self, args: &mut Args<'_>) {
        let (places, largest) = (args.input_count() / 2, self.sum_places(args));
        if largest.is_finite() {
            // That is all that the gate needs to know.
            return (0..places)
                .for_each(|place| args.output(1 + place).fill(if place == 0 { largest } else { 0.0 }));
        }
        // The gate wants the place that is to blame, so each place's product is made alone, in the sums' room.
        let mut total = 0.0;
        for place in (0..places).rev() {
            let own = self.add(factors(args, place), self.rows.clone(), Start::Zero, true, args.output(0));
            total += f64::from(own);
            let is_hidden = place == 0 && total <= f64::from(f32::MAX);
            args.output(1 + place).fill(if is_hidden { largest } else { own });
        }
        self.sum_places(args);
    }
}

fn kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let (JointProduct { bf16 }, crew) = (JointProduct::of(request.op())?, request.crew());
    let size @ [height, width] =
        [0, 1].map(|input| request.inputs()[input].dims().last().copied().unwrap_or(1));
    anyhow::ensure!(height * width > 0, "the gradient has no elements");
    let multiplies = request.total_rows().saturating_mul(request.inputs()[0].width() * width);
    let parts = crew.parts(multiplies, LEAST_PART_MULTIPLIES).min(height.div_ceil(LEAST_PART_ROWS));
    let parts = parts.min(JointProduct::MOST_PARTS);
    let slots = Crew::cut(JointProduct::MOST_PARTS, parts, 1);
    Ok(Kernel::from_parts(Crew::cut(height, parts, 1).zip(slots).enumerate().map(
        |(index, (rows, slots))| {
            let (elements, stretch) = (rows.start * width..rows.end * width, Stretch { rows, size, bf16 });
            let mut part = Part::new(move |args| {
                stretch.run(args);
                Ok(())
            });
            for input in 0..request.inputs().len() {
                part = part.reads(Operand::Input(input), Span::Whole);
            }
            part = (1..request.outputs().len())
                .fold(part.writes(0, elements), |part, output| part.writes(output, slots.clone()));
            crew.assign(part, index)
        },
    )))
}
