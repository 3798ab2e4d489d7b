//! The product of two small matrices, for which a general routine's set-up costs more than the work.

use oarlock_cpu::vectorized;

use crate::{math, strided};

/// Columns and rows of the product that are summed at a time, in registers.
const LANES: usize = 16;
const ROWS: usize = 6;
/// Beyond this many multiplications faer is faster.
const MAX_MULTIPLIES: usize = 32 << 10;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Lanes([f32; LANES]);

/// Without the instruction, `mul_add` is a slow library call.
fn has_fused_multiply() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    cfg!(target_arch = "aarch64")
}

/// Multiplies matrices of one size, each stored transposed or not.
pub(crate) struct SmallProduct {
    size: [usize; 3],
    transposed: [bool; 2],
    /// `LANES` columns of the right factor. Lanes past its edge hold stale values, which go unused.
    panel: Vec<Lanes>,
}

impl SmallProduct {
    /// `size` is the rows, the inner dimension and the columns. `None` if that is empty or not small.
    pub fn new(size: [usize; 3], transposed: [bool; 2]) -> Option<Self> {
        let multiplies = size.into_iter().fold(1, usize::saturating_mul);
        (has_fused_multiply() && (1..=MAX_MULTIPLIES).contains(&multiplies)).then(|| Self {
            size,
            transposed,
            panel: vec![Lanes([0.0; LANES]); size[1]],
        })
    }

    pub fn multiply_stacks(&mut self, [a, b]: [&[f32]; 2], products: &mut [f32]) {
        let [rows, inner, columns] = self.size;
        let factors = math::rows(a, rows * inner).zip(math::rows(b, inner * columns));
        vectorized(
            #[inline(always)]
            || {
                for (product, (a, b)) in math::rows_mut(products, rows * columns).zip(factors) {
                    for first in (0..columns).step_by(LANES) {
                        let width = LANES.min(columns - first);
                        self.fill_panel(b, first, width);
                        self.multiply_panel(a, &mut product[first..], width);
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn fill_panel(&mut self, b: &[f32], first: usize, width: usize) {
        let [_, inner, columns] = self.size;
        if self.transposed[1] {
            for lane in 0..width.min(LANES) {
                for (Lanes(lanes), &value) in self.panel.iter_mut().zip(&b[(first + lane) * inner..]) {
                    lanes[lane] = value;
                }
            }
            return;
        }
        for (k, Lanes(lanes)) in self.panel.iter_mut().enumerate() {
            let rest = &b[k * columns + first..];
            match rest.first_chunk() {
                Some(whole) => *lanes = *whole,
                None => strided::copy_run(&mut lanes[..width], &rest[..width]),
            }
        }
    }

    #[inline(always)]
    fn multiply_panel(&self, a: &[f32], product: &mut [f32], width: usize) {
        let [rows, inner, columns] = self.size;
        let (row_stride, inner_stride) = if self.transposed[0] { (1, rows) } else { (inner, 1) };
        for first in (0..rows).step_by(ROWS) {
            // Past the edge the last row is worked out again.
            let own: [usize; ROWS] = std::array::from_fn(|row| (first + row).min(rows - 1));
            let mut sums = [[0.0; LANES]; ROWS];
            // Slices of one length share a bounds check.
            let lines = own.map(|row| &a[row * row_stride..][..(inner - 1) * inner_stride + 1]);
            for (k, &Lanes(lanes)) in self.panel.iter().enumerate() {
                for row in 0..ROWS {
                    let factor = lines[row][k * inner_stride];
                    for lane in 0..LANES {
                        sums[row][lane] = factor.mul_add(lanes[lane], sums[row][lane]);
                    }
                }
            }
            for (row, sums) in (first..rows).zip(&sums) {
                match product[row * columns..].first_chunk_mut() {
                    Some(whole) if width == LANES => *whole = *sums,
                    _ => strided::copy_run(&mut product[row * columns..][..width], &sums[..width]),
                }
            }
        }
    }
}
