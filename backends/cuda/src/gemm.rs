//! What a driver is told of a matrix product.

use oarlock_ir::DType;

use crate::handle::{Address, Handle};

/// A place's cuBLAS handle, with what cuBLASLt must be given again for each call.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Blas {
    /// Made for the place's compute stream.
    pub handle: Handle,
    /// The handle's scratch memory.
    pub workspace: Address,
    /// Whether `f32` factors may be rounded to TF32.
    pub tf32: bool,
}

/// One of a product's column-major factors.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Factor {
    /// The first element.
    pub address: Address,
    /// The distance between stored columns.
    pub stride: i32,
    /// The distance between the matrices of a stack, in elements.
    pub step: i64,
    /// Whether the product takes the transpose.
    pub transposed: bool,
}

/// `c = a * b` in column-major order, with `c` of `m` by `n` and an inner dimension of `k`, for each of
/// `count` matrices. The sums and results are `f32`, and the results lie end to end.
#[derive(Clone, Copy, Debug, Hash)]
#[allow(missing_docs)]
pub struct Gemm {
    pub blas: Blas,
    pub count: i32,
    pub m: i32,
    pub n: i32,
    pub k: i32,
    pub a: Factor,
    pub b: Factor,
    pub c: Address,
    /// Of the factors: `f32` or bf16.
    pub dtype: DType,
    pub epilogue: Epilogue,
}

/// What a product does to its sums before it writes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epilogue {
    /// `m` values, which are added to each column.
    pub bias: Option<Address>,
    /// Whether negative results then become 0.
    pub relu: bool,
}

impl Gemm {
    /// Whether every cuBLAS can do it on every GPU.
    pub fn is_plain(&self) -> bool {
        self.dtype == DType::F32 && self.epilogue == Epilogue::default()
    }
}
