//! Several parts can change the rows of one growable value at the same time, if each keeps to a stripe.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use oarlock_ir::DType;

use crate::Growable;

/// Rows are dealt to the stripes in runs of this many, so that two seldom share a cache line.
const RUN: usize = 16;

/// Every so many runs of the rows of a growable `f32` value in host memory.
#[derive(Debug)]
pub struct Stripe<'a> {
    values: *mut f32,
    rows: usize,
    width: usize,
    number: u16,
    count: u16,
    borrowed: PhantomData<&'a mut [f32]>,
}

impl Stripe<'_> {
    /// # Safety
    ///
    /// While the stripe lives, the value keeps its size, and nothing else touches the stripe's rows.
    pub(crate) unsafe fn new(whole: &Growable, number: u16, count: u16) -> Self {
        let ty = whole.var_type();
        assert!(whole.is_host() && ty.dtype() == DType::F32, "a stripe must be of f32 in host memory");
        let (values, rows) = (whole.values_address().cast(), whole.rows());
        Self { values, rows, width: ty.width(), number, count, borrowed: PhantomData }
    }

    /// Rows are dealt by a hash, which has this many values.
    pub const HASHES: usize = 1 << 16;

    /// The hashes of a stripe's rows. Two stripes share no row if they share no hash.
    pub fn hashes(number: u16, count: u16) -> Range<usize> {
        let first = |number: usize| (number * Self::HASHES).div_ceil(count.into());
        first(number.into())..first(usize::from(number) + 1)
    }

    /// The number of rows of the whole value.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Whether a row belongs to this stripe.
    #[inline(always)]
    pub fn has(&self, row: usize) -> bool {
        let hash = ((row / RUN) as u32).wrapping_mul(0x9e37_79b9) >> 16;
        (hash * u32::from(self.count)) >> 16 == u32::from(self.number)
    }

    /// A row of this stripe. Panics for any other.
    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [f32] {
        assert!(row < self.rows && self.has(row), "the row is not in the stripe");
        // SAFETY: the row exists, by `new` it is ours alone, and `self` stays borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.values.add(row * self.width), self.width) }
    }
}
