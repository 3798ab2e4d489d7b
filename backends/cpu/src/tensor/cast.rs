//! Conversion between dtypes.

use anyhow::{Result, bail};
use oarlock_backend::{Element, Kernel, Kernels, bf16, f16};
use oarlock_ir::DType;

use crate::define::define;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "cast", DType::ALL, |request| {
        Ok(
            by_dtype!(request.dtype(), From => by_dtype!(request.outputs()[0].dtype(), To => kernel::<From, To>())),
        )
    })
}

fn kernel<From: Number, To: Number>() -> Kernel {
    Kernel::new(|args| {
        let from = args.input::<From>(0);
        args.output(0).iter_mut().zip(from).for_each(|(to, from)| *to = To::narrow(from.widen()));
        Ok(())
    })
}

/// Evaluates `$body` with `$element` as the Rust type of a `$dtype`.
macro_rules! by_dtype {
    ($dtype:expr, $element:ident => $body:expr) => {
        by_dtype!(@each $dtype, $element, $body, F16 f16, BF16 bf16, F32 f32, F64 f64, I32 i32, I64 i64, Bool u8)
    };
    (@each $dtype:expr, $element:ident, $body:expr, $($variant:ident $ty:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $element = $ty;
                $body
            })*
            other => bail!("{other} is not supported"),
        }
    };
}

pub(crate) use by_dtype;

/// Holds any element exactly. Only values of one dtype are compared.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Wide {
    Float(f64),
    Integer(i64),
}

pub(crate) trait Number: Element {
    fn widen(self) -> Wide;
    fn narrow(wide: Wide) -> Self;
}

macro_rules! numbers {
    ($($ty:ty: $variant:ident, $x:ident => $widen:expr, $from_float:expr, $from_integer:expr;)*) => {$(
        impl Number for $ty {
            #[inline(always)]
            fn widen(self) -> Wide {
                let $x = self;
                Wide::$variant($widen)
            }

            #[inline(always)]
            fn narrow(wide: Wide) -> Self {
                match wide {
                    Wide::Float($x) => $from_float,
                    Wide::Integer($x) => $from_integer,
                }
            }
        }
    )*};
}

numbers! {
    f16: Float, x => x.into(), f16::from_f32(x as f32), f16::from_f32(x as f32);
    bf16: Float, x => x.into(), bf16::from_f32(x as f32), bf16::from_f32(x as f32);
    f32: Float, x => x.into(), x as f32, x as f32;
    f64: Float, x => x, x, x as f64;
    i32: Integer, x => x.into(), x as i32, x as i32;
    i64: Integer, x => x, x as i64, x;
    u8: Integer, x => (x != 0).into(), (x != 0.0).into(), (x != 0).into();
}
