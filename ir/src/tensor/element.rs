//! The Rust type of each dtype, and a vector that can hold any of them.

use std::fmt::Debug;

use bytemuck::Pod;
use half::{bf16, f16};

use crate::DType;

/// A Rust type that a tensor can hold. `u8` stands for [`DType::Bool`].
pub trait Element: Pod + Debug + PartialEq + Send + Sync + sealed::Stored {
    /// The matching dtype.
    const DTYPE: DType;
}

pub(crate) use sealed::Data;

macro_rules! elements {
    ($($variant:ident: $ty:ty),*) => {
        mod sealed {
            use super::*;

            /// A vector of any element type, so that tensors take over vectors without a copy.
            #[derive(Clone, Debug, PartialEq)]
            pub enum Data {
                $($variant(Vec<$ty>)),*
            }

            pub trait Stored: Sized {
                fn wrap(values: Vec<Self>) -> Data;
            }
        }

        impl Data {
            pub(crate) fn empty(dtype: DType) -> Self {
                match dtype {
                    $(DType::$variant => Self::$variant(Vec::new()),)*
                }
            }

            pub(crate) fn dtype(&self) -> DType {
                match self {
                    $(Self::$variant(_) => DType::$variant),*
                }
            }

            pub(crate) fn bytes(&self) -> &[u8] {
                match self {
                    $(Self::$variant(values) => bytemuck::cast_slice(values)),*
                }
            }

            pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
                match self {
                    $(Self::$variant(values) => bytemuck::cast_slice_mut(values)),*
                }
            }

            pub(crate) fn resize(&mut self, len: usize) -> Result<(), std::collections::TryReserveError> {
                match self {
                    $(Self::$variant(values) => {
                        values.try_reserve(len.saturating_sub(values.len()))?;
                        values.resize(len, bytemuck::Zeroable::zeroed());
                    })*
                }
                Ok(())
            }
        }

        $(
            impl Element for $ty {
                const DTYPE: DType = DType::$variant;
            }

            impl sealed::Stored for $ty {
                fn wrap(values: Vec<Self>) -> Data {
                    Data::$variant(values)
                }
            }
        )*
    };
}

elements!(F16: f16, BF16: bf16, F32: f32, F64: f64, I32: i32, I64: i64, Bool: u8);
