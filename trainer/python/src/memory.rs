//! Borrowing the memory of NumPy's arrays, without a copy and without linking to NumPy.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_buffer::{Buffer, MutableBuffer};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

/// The bytes of a C-contiguous `numpy.ndarray`, which lives as long as they do.
pub struct Lent(pub Buffer);

impl<'py> FromPyObject<'_, 'py> for Lent {
    type Error = PyErr;

    fn extract(array: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        require(is_array(&array)? && array.getattr("flags")?.getattr("c_contiguous")?.is_truthy()?)?;
        // SAFETY: a contiguous array has `nbytes` bytes from its address.
        unsafe { borrow(&array, array.getattr("nbytes")?.extract()?) }.map(Self)
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// An array of one axis with gaps between its values, as a column of a row-major matrix has.
pub struct Spaced {
    /// From the first value to the end of the last.
    span: Buffer,
    pub rows: usize,
    step: usize,
    size: usize,
}

impl<'py> FromPyObject<'_, 'py> for Spaced {
    type Error = PyErr;

    fn extract(array: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        require(is_array(&array)?)?;
        let ((rows,), (step,)): ((usize,), (usize,)) =
            (array.getattr("shape")?.extract()?, array.getattr("strides")?.extract()?);
        let size: usize = array.getattr("itemsize")?.extract()?;
        // SAFETY: its first and its last value lie in one allocation, and so does all between them.
        let span = unsafe { borrow(&array, rows.checked_sub(1).map_or(0, |last| last * step + size)) }?;
        Ok(Self { span, rows, step, size })
    }
}

impl Spaced {
    /// A copy of these rows' values, side by side.
    pub fn gather(&self, rows: Range<usize>) -> Buffer {
        let (span, mut values) = (self.span.as_slice(), MutableBuffer::new(rows.len() * self.size));
        rows.for_each(|row| values.extend_from_slice(&span[row * self.step..][..self.size]));
        values.into()
    }
}

/// A subclass could say anything of itself, so it does not count.
fn is_array(array: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(array.get_type().is(array.py().import("numpy")?.getattr("ndarray")?))
}

fn require(fits: bool) -> PyResult<()> {
    if fits { Ok(()) } else { Err(PyTypeError::new_err("expected a plain NumPy array of another layout")) }
}

/// # Safety
///
/// `array` is a `numpy.ndarray` whose memory has `length` bytes from its first value on.
unsafe fn borrow(array: &Bound<'_, PyAny>, length: usize) -> PyResult<Buffer> {
    let address: usize = array.getattr("__array_interface__")?.get_item("data")?.get_item(0)?.extract()?;
    let Some(start) = NonNull::new(address as *mut u8).filter(|_| length > 0) else {
        return Ok(Buffer::default());
    };
    let owner = Arc::new(AssertUnwindSafe(array.clone().unbind()));
    // SAFETY: NumPy neither frees nor moves the bytes while `owner` refers to the array. The manual tells users
    // not to write to them during a call.
    Ok(unsafe { Buffer::from_custom_allocation(start, length, owner) })
}
