//! Which instructions a product runs on. The choice is made when the program runs, so that one binary
//! serves every processor.

use std::fmt;
use std::ops::Range;

use crate::matrix::Matrix;
use crate::pack::{self, Format};
use crate::tile::{self, Factors, Target};
use crate::unit::{Portable, Unit};
#[cfg(target_arch = "x86_64")]
use crate::{amx, x86};

/// What a product's factors are rounded to. Its sums are always `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// Nothing.
    F32,
    /// The nearest bf16, ties going to the even one.
    Bf16,
}

pub(crate) type TileFn = unsafe fn(&mut Factors, &mut Target, usize);

/// The functions that were compiled for one vector unit.
pub(crate) struct Compiled {
    name: &'static str,
    pub lanes: usize,
    /// By the tile's vectors and then its rows, both from 1.
    pub tiles: &'static [&'static [TileFn]],
    pub pack: unsafe fn(Matrix<'_>, Format, *mut f32, usize),
}

/// Each bracket lists the heights of the tiles that have so many vectors, as far as the registers go.
macro_rules! compiled {
    ($name:literal, $unit:ty, $(#[$features:meta])? $($vectors:literal: [$($rows:literal)*])*) => {{
        $(#[$features])?
        unsafe fn tile<const ROWS: usize, const VECTORS: usize>(factors: &mut Factors, target: &mut Target, count: usize) {
            // SAFETY: the caller's promise is the same.
            unsafe { tile::multiply_down::<$unit, ROWS, VECTORS>(factors, target, count) }
        }
        $(#[$features])?
        unsafe fn pack(source: Matrix<'_>, format: Format, panel: *mut f32, width: usize) {
            // SAFETY: the caller's promise is the same.
            unsafe { pack::pack::<$unit>(source, format, panel, width) }
        }
        Compiled { name: $name, lanes: <$unit>::LANES, tiles: &[$(&[$(tile::<$rows, $vectors>),*]),*], pack }
    }};
}

static PORTABLE: Compiled = compiled!("portable", Portable, 1: [1 2 3 4] 2: [1 2 3 4]);
#[cfg(target_arch = "x86_64")]
static AVX2: Compiled = compiled!("AVX2", x86::Avx2, #[target_feature(enable = "avx2,fma")]
    1: [1 2 3 4 5 6 7 8] 2: [1 2 3 4 5 6]);
#[cfg(target_arch = "x86_64")]
static AVX512: Compiled = compiled!("AVX-512", x86::Avx512<false>, #[target_feature(enable = "avx512f")]
    1: [1 2 3 4 5 6 7 8] 2: [1 2 3 4 5 6 7 8] 3: [1 2 3 4 5 6 7 8] 4: [1 2 3 4 5 6]);
#[cfg(target_arch = "x86_64")]
static AVX512_BF16: Compiled = compiled!("AVX-512 bf16", x86::Avx512<true>, #[target_feature(enable = "avx512f,avx512bf16")]
    1: [1 2 3 4 5 6 7 8] 2: [1 2 3 4 5 6 7 8] 3: [1 2 3 4 5 6 7 8] 4: [1 2 3 4 5 6]);

/// Below this inner size or number of columns, the bf16 instructions would mostly multiply padding.
const LEAST_FOR_PAIRS: usize = 32;

const BAND_ROWS: usize = 8;

/// A way to multiply that this processor has.
#[derive(Clone, Copy)]
pub struct Method {
    pub(crate) compiled: &'static Compiled,
    pub(crate) format: Format,
    pub(crate) uses_amx: bool,
}

impl Method {
    /// Every method for this precision, the fastest first.
    pub fn available(precision: Precision) -> impl Iterator<Item = Self> {
        let format = if precision == Precision::F32 { Format::Exact } else { Format::Rounded };
        let plain = |compiled| Self { compiled, format, uses_amx: false };
        #[cfg(target_arch = "x86_64")]
        let special = {
            let pairs = |compiled, uses_amx| Self { compiled, format: Format::Pairs, uses_amx };
            let is_bf16 = precision == Precision::Bf16;
            [
                (is_bf16 && amx::is_available()).then(|| pairs(&AVX512, true)),
                (is_bf16 && is_x86_feature_detected!("avx512bf16")).then(|| pairs(&AVX512_BF16, false)),
                is_x86_feature_detected!("avx512f").then(|| plain(&AVX512)),
                (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then(|| plain(&AVX2)),
            ]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let special: [Option<Self>; 0] = [];
        special.into_iter().flatten().chain([plain(&PORTABLE)])
    }

    /// The best method for a right factor of this size. The left one has no say, so that its rows can be
    /// shared out without changing a bit.
    pub fn choose(precision: Precision, inner: usize, columns: usize) -> Self {
        let suits = |method: &Self| method.format != Format::Pairs || inner.min(columns) >= LEAST_FOR_PAIRS;
        Self::available(precision).find(suits).expect("the portable method suits every size")
    }

    /// The columns of a panel. A factor can be packed in pieces that start at multiples of this.
    pub fn panel_width(self) -> usize {
        if self.uses_amx { 32 } else { self.compiled.lanes * self.compiled.tiles.len() }
    }

    /// Where these columns lie in a packed factor of `inner` rows. No method needs more than the factor's
    /// own size, with both axes rounded up to a multiple of 32.
    pub fn packed_span(self, inner: usize, columns: Range<usize>) -> Range<usize> {
        columns.start * self.steps(inner)..self.padded(columns.end) * self.steps(inner)
    }

    /// Packs a right factor, so that several products can read it. Panics unless `packed` is as long as
    /// its [span](Self::packed_span).
    pub fn pack(self, source: Matrix<'_>, packed: &mut [f32]) {
        assert_eq!(packed.len(), self.packed_span(source.rows, 0..source.columns).len());
        if source.rows == 0 {
            return;
        }
        let steps = self.steps(source.rows);
        // A few contiguous rows go to all panels before the next are read, so memory is read in order.
        let band = if source.column_stride == 1 { BAND_ROWS } else { source.rows };
        for row in (0..source.rows).step_by(band) {
            let band = source.row_range(row..source.rows.min(row + band));
            for column in (0..source.columns).step_by(self.panel_width()) {
                let piece = band.column_range(column..source.columns.min(column + self.panel_width()));
                let width = self.padded(piece.columns);
                let skipped = if self.format == Format::Pairs { row / 2 } else { row };
                let panel = &mut packed[column * steps..][..steps * width];
                if self.uses_amx && row == 0 {
                    panel[source.rows / 2 * width..].fill(0.0);
                }
                // SAFETY: only `available` makes methods, and the panel has `steps` rows of whole vectors.
                unsafe {
                    (self.compiled.pack)(piece, self.format, panel[skipped * width..].as_mut_ptr(), width)
                };
            }
        }
    }

    /// The rows of a panel.
    #[inline]
    pub(crate) fn steps(self, inner: usize) -> usize {
        match self.format {
            _ if self.uses_amx => inner.next_multiple_of(32) / 2,
            Format::Pairs => inner.div_ceil(2),
            _ => inner,
        }
    }

    /// So many columns, with those that a panel adds. The multiples are powers of two.
    #[inline]
    pub(crate) fn padded(self, columns: usize) -> usize {
        let multiple = if self.uses_amx { 32 } else { self.compiled.lanes };
        (columns + multiple - 1) & !(multiple - 1)
    }
}

impl fmt::Debug for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounding = if self.format == Format::Rounded { ", rounding to bf16" } else { "" };
        write!(f, "{}{rounding}", if self.uses_amx { "AMX" } else { self.compiled.name })
    }
}
