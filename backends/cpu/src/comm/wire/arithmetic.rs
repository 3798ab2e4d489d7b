//! Reductions on bytes, chosen once by dtype. They follow the in-process communicator's rules.

use anyhow::{Result, bail};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use oarlock_backend::{Reduction, bf16, f16};
use oarlock_ir::DType;

use crate::comm::combine::{Number, greatest, least};
use crate::simd::vectorized;

/// Which operand comes first. It shows in the sign of a zero, and in which NaN survives.
#[derive(Clone, Copy)]
pub enum Order {
    /// One's own element is the left operand.
    OwnFirst,
    /// The other element is.
    OtherFirst,
}

/// Combines other elements into one's own.
#[derive(Clone, Copy)]
pub struct Fold {
    /// The size of the elements that it works on.
    pub element_bytes: usize,
    /// Does the work.
    pub apply: fn(own: &mut [u8], other: &[u8], Order),
}

/// The steps of one reduction on one dtype.
#[derive(Clone, Copy)]
pub struct Arithmetic {
    /// The size of an element.
    pub element_bytes: usize,
    /// On the elements as they are, where rounding or wrapping at each step loses nothing.
    pub exact: Option<Fold>,
    /// On the elements in the type in which they accumulate.
    pub wide: Fold,
    /// Starts wide totals with some elements.
    pub widen: fn(totals: &mut [u8], elements: &[u8]),
    /// Adds elements to wide totals.
    pub accumulate: fn(totals: &mut [u8], elements: &[u8]),
    /// Turns the wide totals of `count` values into elements.
    pub narrow: fn(elements: &mut [u8], totals: &[u8], count: usize),
    /// Completes, in place, what the exact fold made of `count` values.
    pub complete: fn(elements: &mut [u8], count: usize),
}

impl Arithmetic {
    /// The steps for this reduction, unless the dtype cannot be reduced.
    pub fn select(dtype: DType, reduction: Reduction) -> Result<Self> {
        match dtype {
            DType::F16 => Self::for_type::<f16>(reduction),
            DType::BF16 => Self::for_type::<bf16>(reduction),
            DType::F32 => Self::for_type::<f32>(reduction),
            DType::F64 => Self::for_type::<f64>(reduction),
            DType::I32 => Self::for_type::<i32>(reduction),
            DType::I64 => Self::for_type::<i64>(reduction),
            _ => bail!("{dtype} values cannot be reduced"),
        }
    }

    fn for_type<T: Number>(reduction: Reduction) -> Result<Self> {
        let is_wide = size_of::<T>() == size_of::<T::Wide>();
        Ok(match reduction {
            Reduction::Sum => Self::new::<T, Add>(is_wide || !T::DTYPE.is_float()),
            Reduction::Min => Self::new::<T, Least>(true),
            Reduction::Max => Self::new::<T, Greatest>(true),
            Reduction::Mean => Self {
                narrow: |elements, totals, count| update(elements, totals, |_, total| T::mean(total, count)),
                complete: |elements, count| {
                    for sum in cast_slice_mut::<_, T>(elements) {
                        *sum = T::mean(sum.widen(), count);
                    }
                },
                ..Self::new::<T, Add>(is_wide)
            },
            _ => bail!("the CPU has no {} reduction", reduction.name()),
        })
    }

    fn new<T: Number, C: Combine>(is_exact: bool) -> Self {
        let exact = Fold {
            element_bytes: size_of::<T>(),
            apply: |own, other, order| {
                fold(own, other, order, |a: T, b| T::narrow(C::of::<T>(a.widen(), b.widen())))
            },
        };
        Self {
            element_bytes: size_of::<T>(),
            exact: is_exact.then_some(exact),
            wide: Fold {
                element_bytes: size_of::<T::Wide>(),
                apply: |own, other, order| fold(own, other, order, C::of::<T>),
            },
            widen: |totals, elements| update(totals, elements, |_, element: T| element.widen()),
            accumulate: |totals, elements| {
                update(totals, elements, |total, more: T| C::of::<T>(total, more.widen()))
            },
            narrow: |elements, totals, _| update(elements, totals, |_, total| T::narrow(total)),
            complete: |_, _| {},
        }
    }

    /// The bytes that the totals of so many bytes of elements take.
    pub fn wide_bytes(&self, bytes: usize) -> usize {
        bytes / self.element_bytes * self.wide.element_bytes
    }
}

trait Combine {
    fn of<T: Number>(a: T::Wide, b: T::Wide) -> T::Wide;
}

macro_rules! combiners {
    ($($name:ident: $function:expr),*) => {$(
        struct $name;

        impl Combine for $name {
            #[inline(always)]
            fn of<T: Number>(a: T::Wide, b: T::Wide) -> T::Wide {
                $function(a, b)
            }
        }
    )*};
}

combiners!(Add: T::add, Least: least, Greatest: greatest);

fn fold<T: Pod>(own: &mut [u8], other: &[u8], order: Order, combine: impl Fn(T, T) -> T) {
    match order {
        Order::OwnFirst => update(own, other, combine),
        Order::OtherFirst => update(own, other, |own, other| combine(other, own)),
    }
}

fn update<A: Pod, B: Pod>(own: &mut [u8], other: &[u8], new: impl Fn(A, B) -> A) {
    vectorized(
        #[inline(always)]
        || {
            for (own, &other) in cast_slice_mut::<_, A>(own).iter_mut().zip(cast_slice::<_, B>(other)) {
                *own = new(*own, other);
            }
        },
    );
}

/// Bytes that are aligned for any element, and kept from call to call.
#[derive(Default)]
pub struct Scratch(Vec<u128>);

impl Scratch {
    /// The first `bytes` bytes, with what they held before.
    pub fn take(&mut self, bytes: usize) -> &mut [u8] {
        self.0.resize(self.0.len().max(bytes.div_ceil(size_of::<u128>())), 0);
        &mut cast_slice_mut(&mut self.0)[..bytes]
    }
}
