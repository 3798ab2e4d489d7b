//! Values for tests to fill variables with.

use oarlock_engine::{Lod, SelectedRows, Tensor, Value};

/// The ids of [`sparse_ramp`]: unsorted, and with repeats.
pub const IDS: [i64; 20] = [0, 1, 2, 3, 3, 0, 14, 7, 3, 1, 2, 4, 6, 3, 1, 1, 1, 1, 3, 7];

/// A tensor whose element `i` is `element(i)`.
pub fn tensor(shape: &[usize], element: impl FnMut(usize) -> f32) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(element).collect()).expect("the shape is filled")
}

/// A 20 by 20 tensor whose element `i` is `factor * i + offset`.
pub fn ramp(factor: f32, offset: f32) -> Tensor {
    tensor(&[20, 20], |index| factor * index as f32 + offset)
}

/// A [`ramp`] as two sequences of ten rows.
pub fn ramp_with_lod(factor: f32, offset: f32) -> Tensor {
    ramp(factor, offset).with_lod(Lod::from_lengths([10, 10])).expect("the LoD covers the rows")
}

/// A [`ramp`] as the rows [`IDS`] of a tensor of height 40, repeated `times` times.
pub fn sparse_ramp(times: usize) -> Value {
    let values = tensor(&[20 * times, 20], |index| (index % 400) as f32);
    SelectedRows::new(40, IDS.repeat(times), values).expect("the ids are below the height").into()
}

/// Rows of height 100 and width 2, in which the row of `id` is `[id, -id]`.
pub fn rows_of(ids: &[i64]) -> Value {
    let values = tensor(&[ids.len(), 2], |index| (ids[index / 2] * [1, -1][index % 2]) as f32);
    SelectedRows::new(100, ids.to_vec(), values).expect("the ids are below the height").into()
}

/// The elements of an `f32` tensor.
#[track_caller]
pub fn floats(tensor: &Tensor) -> &[f32] {
    tensor.as_slice().expect("the tensor holds f32")
}

/// Asserts that no two matching elements are further apart than `tolerance`.
#[track_caller]
pub fn assert_close<T: Copy + Into<f64>>(found: &[T], expected: &[T], tolerance: f64, case: &str) {
    assert_eq!(found.len(), expected.len(), "{case}");
    for (index, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        let (found, expected): (f64, f64) = (found.into(), expected.into());
        assert!((found - expected).abs() <= tolerance, "{case}: element {index} is {found}, not {expected}");
    }
}
