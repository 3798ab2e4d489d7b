//! From the library's errors and panics to Python's exceptions.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;
use pyo3::create_exception;
use pyo3::exceptions::{PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

create_exception!(oarlock, Error, PyValueError, "Options, data or a model that Oarlock cannot work with.");

fn exception(error: anyhow::Error) -> PyErr {
    let message = format!("{error:#}");
    let of_system = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    match (error.downcast::<PyErr>(), of_system) {
        (Ok(raised), _) => raised,
        // Python picks the subclass, such as `FileNotFoundError`, by the number.
        (_, Some(number)) => PyOSError::new_err((number, message)),
        _ => Error::new_err(message),
    }
}

/// Does `work`. PyO3 would raise a panic as an exception that `except Exception` does not catch.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> PyResult<T> {
    let outcome = catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        PyRuntimeError::new_err(format!("a fault in Oarlock: {}", text.unwrap_or("a thread has panicked")))
    });
    outcome?.map_err(exception)
}

/// The same, without the GIL.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(|| guarded(work))
}
