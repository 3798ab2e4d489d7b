//! cuBLAS. The caller makes the handle's context current.

use std::ptr;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use cudarc::cublas::sys::{self, cublasMath_t, cublasOperation_t, libraryPropertyType};

use super::libraries::Wanted;
use super::{Found, found};
use crate::seam::{Address, Factor, Gemm, Handle};

const CUBLAS: Wanted = Wanted {
    title: "cuBLAS",
    toolkit_file: Some("libcublas.so"),
    files: &["libcublas.so.13", "libcublas.so.12"],
    companion: Some("libcublasLt.so."),
    wheel: "nvidia-cublas==13.*",
};

/// Loads the library.
pub(crate) fn version() -> Result<String> {
    static VERSION: LazyLock<Found<String>> = LazyLock::new(|| {
        CUBLAS.load()?;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the library is loaded under a name that cudarc tries, and both pointers are valid.
        unsafe {
            check(sys::cublasGetProperty(libraryPropertyType::MAJOR_VERSION, &mut major))?;
            check(sys::cublasGetProperty(libraryPropertyType::MINOR_VERSION, &mut minor))?;
        }
        ensure!(major >= 12, "cuBLAS {major}.{minor} is too old: 12.0 or later is needed");
        Ok(format!("{major}.{minor}"))
    });
    found(&VERSION).cloned()
}

fn check(status: sys::cublasStatus_t) -> Result<()> {
    ensure!(status == sys::cublasStatus_t::CUBLAS_STATUS_SUCCESS, "cuBLAS failed with {status:?}");
    Ok(())
}

pub(super) fn create(stream: Handle, (workspace, bytes): (Address, usize), tf32: bool) -> Result<Handle> {
    version()?;
    // The default mode never lowers the precision of an `f32` product.
    let mode =
        if tf32 { cublasMath_t::CUBLAS_TF32_TENSOR_OP_MATH } else { cublasMath_t::CUBLAS_DEFAULT_MATH };
    let mut raw = ptr::null_mut();
    // SAFETY: the stream and the workspace are live, and the handle is used only once it is made.
    unsafe {
        check(sys::cublasCreate_v2(&mut raw))?;
        // Setting the stream resets the workspace. With one of its own, cuBLAS does not allocate
        // during a capture.
        let ready = check(sys::cublasSetStream_v2(raw, stream.raw as _))
            .and_then(|()| check(sys::cublasSetWorkspace_v2(raw, workspace as _, bytes)))
            .and_then(|()| check(sys::cublasSetMathMode(raw, mode)));
        let handle = Handle { gpu: stream.gpu, raw: raw as u64 };
        ready.map(|()| handle).inspect_err(|_| destroy(handle))
    }
}

/// # Safety
///
/// The handle is live, and is not used again.
pub(super) unsafe fn destroy(blas: Handle) {
    // SAFETY: the caller's promise.
    unsafe { sys::cublasDestroy_v2(blas.raw as _) };
}

/// # Safety
///
/// As for `Driver::enqueue`.
pub(super) unsafe fn gemm(Gemm { blas, m, n, k, a, b, c }: Gemm) -> Result<()> {
    let operation = |factor: Factor| match factor.transposed {
        true => cublasOperation_t::CUBLAS_OP_T,
        false => cublasOperation_t::CUBLAS_OP_N,
    };
    // SAFETY: the caller vouches for the matrices; cuBLAS reads the two scalars before it returns.
    check(unsafe {
        sys::cublasSgemm_v2(
            blas.raw as _,
            operation(a),
            operation(b),
            m,
            n,
            k,
            &1.0,
            a.address as _,
            a.stride,
            b.address as _,
            b.stride,
            &0.0,
            c as _,
            m,
        )
    })
}
