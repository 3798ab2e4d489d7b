//! The products that need cuBLASLt: those with bf16 factors or an epilogue. Before any call here, the
//! caller makes the GPU's context current.
//!
//! A cuBLAS handle also serves as cuBLASLt's. Descriptors are made anew for each call, since a steady
//! step is replayed without any.

use std::ffi::c_void;
use std::{mem, ptr};

use anyhow::{Context, Result};
use cudarc::cublas::sys::{cublasComputeType_t, cublasStatus_t, cudaDataType_t};
use cudarc::cublaslt::sys::cublasLtEpilogue_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulHeuristicResult_t as Heuristic;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use oarlock_ir::DType;

use super::blas::{Api, SetAttribute, check, operation};
use crate::driver::{Address, BLAS_WORKSPACE_BYTES, Epilogue, Factor, Gemm, Handle};

/// What cuBLASLt takes every matrix to be aligned to, unless it is told less.
const FULL_ALIGNMENT: u64 = 256;

/// One of cuBLASLt's objects in host memory.
struct Descriptor {
    raw: *mut c_void,
    set: SetAttribute,
    destroy: unsafe extern "C" fn(*mut c_void) -> cublasStatus_t,
}

impl Descriptor {
    /// `set` and `destroy` are the functions for what `create` makes.
    fn new(
        create: impl FnOnce(*mut *mut c_void) -> cublasStatus_t,
        set: SetAttribute,
        destroy: unsafe extern "C" fn(*mut c_void) -> cublasStatus_t,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        check(create(&mut raw)).map(|()| Self { raw, set, destroy })
    }

    fn with<T>(self, attribute: u32, value: T) -> Result<Self> {
        // SAFETY: the descriptor is live. cuBLASLt copies the value, and refuses one of the wrong size.
        check(unsafe { (self.set)(self.raw, attribute, (&raw const value).cast(), size_of::<T>()) })?;
        Ok(self)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is live, and this is its last use.
        unsafe { (self.destroy)(self.raw) };
    }
}

/// A product as cuBLASLt wants it, with the algorithm that it has chosen.
struct Prepared {
    operation: Descriptor,
    /// Of `a`, `b` and `c`.
    layouts: [Descriptor; 3],
    choice: Heuristic,
}

/// `None` if cuBLASLt has no algorithm for the product on this GPU.
fn prepare(api: &Api, gemm: &Gemm) -> Result<Option<Prepared>> {
    let Gemm { blas, count, m, n, k, a, b, c, dtype, .. } = *gemm;
    let c = Factor { address: c, stride: m, step: i64::from(m) * i64::from(n), transposed: false };
    let matrices = [(a, [m, k], dtype), (b, [k, n], dtype), (c, [m, n], DType::F32)];
    let [of_a, of_b, of_c] = matrices.map(|(matrix, size, dtype)| layout(api, matrix, size, dtype, count));
    let (operation, layouts) = (describe(api, gemm)?, [of_a?, of_b?, of_c?]);

    // SAFETY: the pointer is valid.
    let create = |raw| unsafe { (api.create_preference)(raw) };
    let mut preference = Descriptor::new(create, api.set_preference, api.destroy_preference)?
        .with(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES as u32, BLAS_WORKSPACE_BYTES as u64)?;
    for (attribute, matrix) in [
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 0),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 1),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 2),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 2),
    ] {
        let (matrix, _, dtype) = matrices[matrix];
        preference = preference.with(attribute as u32, alignment(matrix, dtype, count))?;
    }
    let ([a, b, c], mut found) = (layouts.each_ref().map(|layout| layout.raw), 0);
    // SAFETY: zeros are a valid result. The handle and the descriptors are live, and there is room for
    // the one result that is asked for.
    let (status, choice) = unsafe {
        let (mut choice, handle): (Heuristic, _) = (mem::zeroed(), blas.handle.raw as _);
        (
            (api.heuristic)(handle, operation.raw, a, b, c, c, preference.raw, 1, &mut choice, &mut found),
            choice,
        )
    };
    // Which status stands for "none" varies with the release and the GPU.
    let is_found = status == cublasStatus_t::CUBLAS_STATUS_SUCCESS && found == 1;
    Ok(is_found.then_some(Prepared { operation, layouts, choice }))
}

fn describe(api: &Api, Gemm { blas, a, b, dtype, epilogue, .. }: &Gemm) -> Result<Descriptor> {
    let compute = match blas.tf32 && *dtype == DType::F32 {
        true => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
        false => cublasComputeType_t::CUBLAS_COMPUTE_32F,
    };
    let code = match epilogue {
        Epilogue { bias: None, relu: false } => CUBLASLT_EPILOGUE_DEFAULT,
        Epilogue { bias: None, relu: true } => CUBLASLT_EPILOGUE_RELU,
        Epilogue { bias: Some(_), relu: false } => CUBLASLT_EPILOGUE_BIAS,
        Epilogue { bias: Some(_), relu: true } => CUBLASLT_EPILOGUE_RELU_BIAS,
    };
    // SAFETY: the pointer is valid.
    let create = |raw| unsafe { (api.create_operation)(raw, compute, cudaDataType_t::CUDA_R_32F) };
    Descriptor::new(create, api.set_operation, api.destroy_operation)?
        .with(CUBLASLT_MATMUL_DESC_TRANSA as u32, operation(*a) as i32)?
        .with(CUBLASLT_MATMUL_DESC_TRANSB as u32, operation(*b) as i32)?
        .with(CUBLASLT_MATMUL_DESC_EPILOGUE as u32, code as u32)?
        .with::<Address>(CUBLASLT_MATMUL_DESC_BIAS_POINTER as u32, epilogue.bias.unwrap_or(0))
}

/// `size` is that of the matrix as the product takes it. A layout has the stored one.
fn layout(api: &Api, matrix: Factor, size: [i32; 2], dtype: DType, count: i32) -> Result<Descriptor> {
    let [rows, columns] = if matrix.transposed { [size[1], size[0]] } else { size };
    let code = if dtype == DType::BF16 { cudaDataType_t::CUDA_R_16BF } else { cudaDataType_t::CUDA_R_32F };
    // SAFETY: the pointer is valid.
    let create =
        |raw| unsafe { (api.create_layout)(raw, code, rows as u64, columns as u64, matrix.stride.into()) };
    let layout = Descriptor::new(create, api.set_layout, api.destroy_layout)?;
    match count {
        1 => Ok(layout),
        _ => layout
            .with(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT as u32, count)?
            .with(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET as u32, matrix.step),
    }
}

/// What the start of every stored column is aligned to, in bytes.
fn alignment(Factor { address, stride, step, .. }: Factor, dtype: DType, count: i32) -> u32 {
    let distances = stride as u64 | if count > 1 { step as u64 } else { 0 };
    1 << (address | (distances * dtype.size() as u64) | FULL_ALIGNMENT).trailing_zeros()
}

/// Whether cuBLASLt has an algorithm for a product.
pub(super) fn offers(gemm: &Gemm) -> Result<bool> {
    // A release may also refuse a descriptor. A cause that is not its own shows again in the plain product.
    Ok(matches!(prepare(Api::get()?, gemm), Ok(Some(_))))
}

/// # Safety
///
/// As for `Driver::enqueue`.
pub(super) unsafe fn multiply(stream: Handle, gemm: &Gemm) -> Result<()> {
    let api = Api::get()?;
    let Prepared { operation, layouts: [of_a, of_b, of_c], choice } =
        prepare(api, gemm)?.context("cuBLASLt has no algorithm for the product")?;
    let (Gemm { blas, a, b, c, .. }, workspace) = (*gemm, gemm.blas.workspace);
    // SAFETY: the caller vouches for the matrices; cuBLASLt reads the two scalars before it returns.
    check(unsafe {
        (api.matmul)(
            blas.handle.raw as _,
            operation.raw,
            &1.0,
            a.address as _,
            of_a.raw,
            b.address as _,
            of_b.raw,
            &0.0,
            c as _,
            of_c.raw,
            c as _,
            of_c.raw,
            &choice.algo,
            workspace as _,
            BLAS_WORKSPACE_BYTES,
            stream.raw as _,
        )
    })
}
