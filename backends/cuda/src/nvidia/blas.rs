//! Matrix products on cuBLAS. Before any call here, the caller makes the GPU's context current.

use std::ffi::{c_int, c_longlong, c_void};
use std::ptr;

use anyhow::{Result, ensure};
use cudarc::cublas::sys::{
    cublasComputeType_t, cublasHandle_t, cublasMath_t, cublasOperation_t, cublasStatus_t, cudaDataType_t,
    cudaStream_t, libraryPropertyType,
};
use cudarc::cublaslt::sys::{cublasLtMatmulAlgo_t, cublasLtMatmulHeuristicResult_t};
use libloading::Library;

use super::libraries::{Wanted, functions};
use super::needs::{Needs, Release, Wheel};
use crate::driver::{Address, BLAS_WORKSPACE_BYTES, Factor, Gemm, Handle};

const CUBLAS: Wanted = Wanted {
    title: "cuBLAS",
    files: &["libcublas.so.13", "libcublas.so.12"],
    companion: Some("libcublasLt.so."),
    wheel: Wheel::OfToolkit("nvidia-cublas"),
    check: check_copy,
};

functions! {
    Api from CUBLAS, "12.1";
    get_property = "cublasGetProperty" (libraryPropertyType, *mut c_int) -> cublasStatus_t;
    create = "cublasCreate_v2" (*mut cublasHandle_t) -> cublasStatus_t;
    destroy = "cublasDestroy_v2" (cublasHandle_t) -> cublasStatus_t;
    set_stream = "cublasSetStream_v2" (cublasHandle_t, cudaStream_t) -> cublasStatus_t;
    set_workspace = "cublasSetWorkspace_v2" (cublasHandle_t, *mut c_void, usize) -> cublasStatus_t;
    set_math_mode = "cublasSetMathMode" (cublasHandle_t, cublasMath_t) -> cublasStatus_t;
    sgemm = "cublasSgemm_v2" (
        cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int,
        *const f32, *const f32, c_int, *const f32, c_int, *const f32, *mut f32, c_int
    ) -> cublasStatus_t;
    sgemm_strided_batched = "cublasSgemmStridedBatched" (
        cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int,
        *const f32, *const f32, c_int, c_longlong, *const f32, c_int, c_longlong,
        *const f32, *mut f32, c_int, c_longlong, c_int
    ) -> cublasStatus_t;
    // The loader finds these in the cuBLASLt that this cuBLAS is bound to.
    pub(super) create_operation = "cublasLtMatmulDescCreate" (*mut Opaque, cublasComputeType_t, cudaDataType_t) -> cublasStatus_t;
    pub(super) set_operation = "cublasLtMatmulDescSetAttribute" (Opaque, u32, *const c_void, usize) -> cublasStatus_t;
    pub(super) destroy_operation = "cublasLtMatmulDescDestroy" (Opaque) -> cublasStatus_t;
    pub(super) create_layout = "cublasLtMatrixLayoutCreate" (*mut Opaque, cudaDataType_t, u64, u64, i64) -> cublasStatus_t;
    pub(super) set_layout = "cublasLtMatrixLayoutSetAttribute" (Opaque, u32, *const c_void, usize) -> cublasStatus_t;
    pub(super) destroy_layout = "cublasLtMatrixLayoutDestroy" (Opaque) -> cublasStatus_t;
    pub(super) create_preference = "cublasLtMatmulPreferenceCreate" (*mut Opaque) -> cublasStatus_t;
    pub(super) set_preference = "cublasLtMatmulPreferenceSetAttribute" (Opaque, u32, *const c_void, usize) -> cublasStatus_t;
    pub(super) destroy_preference = "cublasLtMatmulPreferenceDestroy" (Opaque) -> cublasStatus_t;
    pub(super) heuristic = "cublasLtMatmulAlgoGetHeuristic" (
        Opaque, Opaque, Opaque, Opaque, Opaque, Opaque, Opaque, c_int, *mut cublasLtMatmulHeuristicResult_t, *mut c_int
    ) -> cublasStatus_t;
    pub(super) matmul = "cublasLtMatmul" (
        Opaque, Opaque, *const f32, *const c_void, Opaque, *const c_void, Opaque, *const f32, *const c_void, Opaque,
        *mut c_void, Opaque, *const cublasLtMatmulAlgo_t, *mut c_void, usize, cudaStream_t
    ) -> cublasStatus_t;
}

/// cuBLASLt's handle, or one of its descriptors.
type Opaque = *mut c_void;

pub(super) type SetAttribute = unsafe extern "C" fn(Opaque, u32, *const c_void, usize) -> cublasStatus_t;

type GetProperty = unsafe extern "C" fn(libraryPropertyType, *mut c_int) -> cublasStatus_t;

/// `get_property` is cuBLAS's or cuBLASLt's, and its library is loaded.
fn release(get_property: GetProperty) -> Result<Release> {
    let mut release = Release(0, 0);
    // SAFETY: both pointers are valid.
    unsafe {
        check(get_property(libraryPropertyType::MAJOR_VERSION, &mut release.0))?;
        check(get_property(libraryPropertyType::MINOR_VERSION, &mut release.1))?;
    }
    Ok(release)
}

/// The loader binds cuBLAS to any cuBLASLt of the same name that the process already has.
fn check_copy(library: &Library, needs: &Needs) -> Result<()> {
    // SAFETY: both functions have this type in their headers.
    let release_by = |name: &str| release(*unsafe { library.get::<GetProperty>(name) }?);
    let own = release_by("cublasGetProperty")?;
    needs.check(own)?;
    let companion = release_by("cublasLtGetProperty")?;
    ensure!(own == companion, "it is for CUDA {own}, and the process has loaded cuBLASLt {companion}");
    Ok(())
}

/// Loads the library.
pub(crate) fn version() -> Result<String> {
    Ok(release(Api::get()?.get_property)?.to_string())
}

pub(super) fn check(status: cublasStatus_t) -> Result<()> {
    ensure!(status != cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED, "cuBLAS is out of memory ({status:?})");
    ensure!(status == cublasStatus_t::CUBLAS_STATUS_SUCCESS, "cuBLAS failed with {status:?}");
    Ok(())
}

pub(super) fn create(stream: Handle, workspace: Address, tf32: bool) -> Result<Handle> {
    let api = Api::get()?;
    // The default mode never lowers the precision of an `f32` product.
    let mode =
        if tf32 { cublasMath_t::CUBLAS_TF32_TENSOR_OP_MATH } else { cublasMath_t::CUBLAS_DEFAULT_MATH };
    let mut raw = ptr::null_mut();
    // SAFETY: the stream and the workspace are live, and the handle is used only once it is made.
    unsafe {
        check((api.create)(&mut raw))?;
        // Setting the stream resets the workspace. With one of its own, cuBLAS does not allocate
        // during a capture.
        let ready = check((api.set_stream)(raw, stream.raw as _))
            .and_then(|()| check((api.set_workspace)(raw, workspace as _, BLAS_WORKSPACE_BYTES)))
            .and_then(|()| check((api.set_math_mode)(raw, mode)));
        let handle = Handle { gpu: stream.gpu, raw: raw as u64 };
        ready.map(|()| handle).inspect_err(|_| destroy(handle))
    }
}

/// # Safety
///
/// The handle is live, and is not used again.
pub(super) unsafe fn destroy(blas: Handle) {
    if let Ok(api) = Api::get() {
        // SAFETY: the caller's promise.
        unsafe { (api.destroy)(blas.raw as _) };
    }
}

pub(super) fn operation(factor: Factor) -> cublasOperation_t {
    if factor.transposed { cublasOperation_t::CUBLAS_OP_T } else { cublasOperation_t::CUBLAS_OP_N }
}

/// # Safety
///
/// As for `Driver::enqueue`, and the product is plain.
pub(super) unsafe fn gemm(Gemm { blas, count, m, n, k, a, b, c, .. }: Gemm) -> Result<()> {
    let (api, blas, op_a, op_b) = (Api::get()?, blas.handle.raw as _, operation(a), operation(b));
    let (step_a, step_b, step_c) = (a.step, b.step, i64::from(m) * i64::from(n));
    let (lda, ldb, a, b, c) = (a.stride, b.stride, a.address as _, b.address as _, c as _);
    // SAFETY: the caller vouches for the matrices; cuBLAS reads the two scalars before it returns.
    check(unsafe {
        match count {
            1 => (api.sgemm)(blas, op_a, op_b, m, n, k, &1.0, a, lda, b, ldb, &0.0, c, m),
            _ => (api.sgemm_strided_batched)(
                blas, op_a, op_b, m, n, k, &1.0, a, lda, step_a, b, ldb, step_b, &0.0, c, m, step_c, count,
            ),
        }
    })
}
