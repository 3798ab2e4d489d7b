//! The few vector operations that products are written in, and a version of them for any processor.

/// A kind of vector instructions.
///
/// # Safety
///
/// Every method needs a processor that has the instructions, and pointers that are valid for the
/// lanes which it is asked to touch.
pub(crate) trait Unit {
    type Vector: Copy;
    const LANES: usize;

    unsafe fn splat(value: f32) -> Self::Vector;
    /// Reads the first `lanes` lanes. The others are 0.
    unsafe fn load(from: *const f32, lanes: usize) -> Self::Vector;
    /// Writes the first `lanes` lanes.
    unsafe fn store(to: *mut f32, lanes: usize, vector: Self::Vector);
    unsafe fn add(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `sum + a * b`.
    unsafe fn multiply_add(a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;
    /// 0 where `x` is negative, and elsewhere `x`.
    unsafe fn rectify(x: Self::Vector) -> Self::Vector;
    /// 0 where `saved` is at most 0, and elsewhere `x`.
    unsafe fn mask(x: Self::Vector, saved: Self::Vector) -> Self::Vector;
    /// The greater of `largest` and the magnitude of `x`, compared as bits, so that NaN is greatest.
    unsafe fn larger(largest: Self::Vector, x: Self::Vector) -> Self::Vector;
    /// The nearest bf16, as an `f32`.
    unsafe fn round(x: Self::Vector) -> Self::Vector;
    /// Two rounded values in each lane, `first` in its lower half.
    unsafe fn pair(first: Self::Vector, second: Self::Vector) -> Self::Vector;
    /// The lanes of `a` and `b` in turns.
    unsafe fn zip(a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];

    /// Asks for a cache line that is needed soon. Any address will do.
    #[inline(always)]
    unsafe fn prefetch(_address: *const f32) {}

    /// The same for a line that is needed at once, and so belongs in the first-level cache.
    #[inline(always)]
    unsafe fn prefetch_near(_address: *const f32) {}
}

/// The most lanes that any unit has.
pub(crate) const MOST_LANES: usize = 16;

/// The bits of the nearest bf16, ties going to the even one, in the upper half. NaN stays NaN.
#[inline(always)]
fn rounded_bits(x: f32) -> u32 {
    let bits = x.to_bits();
    let nearest = if x.is_nan() { bits | 0x0040_0000 } else { bits + 0x7fff + (bits >> 16 & 1) };
    nearest & 0xffff_0000
}

/// Plain arrays, which the compiler vectorises as it can.
pub(crate) struct Portable;

#[inline(always)]
fn each(lane: impl FnMut(usize) -> f32) -> [f32; 4] {
    std::array::from_fn(lane)
}

impl Unit for Portable {
    type Vector = [f32; 4];
    const LANES: usize = 4;

    #[inline(always)]
    unsafe fn splat(value: f32) -> [f32; 4] {
        [value; 4]
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, lanes: usize) -> [f32; 4] {
        // SAFETY: the caller promises these lanes.
        each(|lane| if lane < lanes { unsafe { *from.add(lane) } } else { 0.0 })
    }

    #[inline(always)]
    unsafe fn store(to: *mut f32, lanes: usize, vector: [f32; 4]) {
        // SAFETY: the caller promises these lanes.
        unsafe { to.copy_from_nonoverlapping(vector.as_ptr(), lanes) }
    }

    #[inline(always)]
    unsafe fn add(a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        each(|lane| a[lane] + b[lane])
    }

    /// The only x86 processors that come here cannot fuse, and to imitate that would be very slow.
    #[inline(always)]
    unsafe fn multiply_add(a: [f32; 4], b: [f32; 4], sum: [f32; 4]) -> [f32; 4] {
        each(|lane| match cfg!(target_arch = "aarch64") {
            true => a[lane].mul_add(b[lane], sum[lane]),
            false => a[lane] * b[lane] + sum[lane],
        })
    }

    #[inline(always)]
    unsafe fn rectify(x: [f32; 4]) -> [f32; 4] {
        each(|lane| if x[lane] < 0.0 { 0.0 } else { x[lane] })
    }

    #[inline(always)]
    unsafe fn mask(x: [f32; 4], saved: [f32; 4]) -> [f32; 4] {
        each(|lane| if saved[lane] <= 0.0 { 0.0 } else { x[lane] })
    }

    #[inline(always)]
    unsafe fn larger(largest: [f32; 4], x: [f32; 4]) -> [f32; 4] {
        each(|lane| f32::from_bits(largest[lane].to_bits().max(x[lane].abs().to_bits())))
    }

    #[inline(always)]
    unsafe fn round(x: [f32; 4]) -> [f32; 4] {
        each(|lane| f32::from_bits(rounded_bits(x[lane])))
    }

    #[inline(always)]
    unsafe fn pair(first: [f32; 4], second: [f32; 4]) -> [f32; 4] {
        each(|lane| f32::from_bits(first[lane].to_bits() >> 16 | second[lane].to_bits()))
    }

    #[inline(always)]
    unsafe fn zip(a: [f32; 4], b: [f32; 4]) -> [[f32; 4]; 2] {
        [[a[0], b[0], a[1], b[1]], [a[2], b[2], a[3], b[3]]]
    }
}
