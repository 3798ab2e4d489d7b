//! Tensors as a file holds them. A tensor is "raw" once its values are the bytes in `raw_data`.

use anyhow::{Context, Result, ensure};
use oarlock_engine::{DType, Tensor};
use prost::bytes::Bytes;

use crate::limits;
use crate::proto::{self, DataType};

/// The dtypes that constants may have. The rest of a model has all but `f64`.
const DTYPES: [(DataType, DType); 5] = [
    (DataType::Float, DType::F32),
    (DataType::Double, DType::F64),
    (DataType::Int32, DType::I32),
    (DataType::Int64, DType::I64),
    (DataType::Bool, DType::Bool),
];
pub const FLOAT32: i32 = DataType::Float as i32;

/// The numbers that `uint8`, `int8` and `int16` hold. PyTorch's `eye` casts its constants to the narrowest that fits.
pub fn narrow_range(code: i64) -> Option<std::ops::RangeInclusive<i64>> {
    match code {
        2 => Some(0..=u8::MAX.into()),
        3 => Some(i8::MIN.into()..=i8::MAX.into()),
        5 => Some(i16::MIN.into()..=i16::MAX.into()),
        _ => None,
    }
}

/// The dtype with this code in a file, if it is supported.
pub fn dtype_of(code: impl Into<i64>) -> Result<DType> {
    let code = code.into();
    let found = DTYPES.iter().find_map(|&(own, dtype)| (own as i64 == code).then_some(dtype));
    found.with_context(|| unsupported_dtype(code))
}

/// The code of a supported dtype. Any other gets that of "undefined".
pub fn code_of(dtype: DType) -> i32 {
    DTYPES.iter().find(|&&(_, own)| own == dtype).map_or(DataType::Undefined, |&(code, _)| code).into()
}

pub fn dtype_name(code: i64) -> String {
    match i32::try_from(code).ok().and_then(|code| DataType::try_from(code).ok()) {
        Some(DataType::Float) => "float32".to_owned(),
        Some(DataType::Double) => "float64".to_owned(),
        Some(other) => other.as_str_name().to_lowercase(),
        None => format!("number {code}"),
    }
}

pub fn unsupported_dtype(code: impl Into<i64>) -> String {
    format!("the dtype {} is not supported", dtype_name(code.into()))
}

/// The number of elements, if the shape is within the limits.
pub fn element_count(shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= limits::RANK, "{} axes are more than the {} allowed", shape.len(), limits::RANK);
    // An empty tensor's other sizes are multiplied too, in strides.
    let bound = shape.iter().try_fold(1, |count: usize, &size| count.checked_mul(size.max(1)));
    ensure!(
        bound.is_some_and(|bound| bound <= limits::ELEMENTS),
        "the shape {shape:?} is too large: a tensor may have 2^32 elements"
    );
    Ok(shape.iter().product())
}

impl proto::Tensor {
    pub fn floats(name: &str, shape: &[usize], values: &[f32]) -> Self {
        Self {
            name: name.to_owned(),
            dims: shape.iter().map(|&size| size as i64).collect(),
            data_type: FLOAT32,
            raw_data: Bytes::copy_from_slice(bytemuck::cast_slice(values)),
            ..Self::default()
        }
    }

    pub fn shape(&self) -> Result<Vec<usize>> {
        let size = |&size: &i64| usize::try_from(size).ok().with_context(|| format!("{size} is not a size"));
        let shape = self.dims.iter().map(size).collect::<Result<Vec<_>>>()?;
        element_count(&shape).map(|_| shape)
    }

    /// The bytes that the shape and dtype call for.
    pub fn byte_count(&self) -> Result<usize> {
        Ok(element_count(&self.shape()?)? * dtype_of(self.data_type)?.size())
    }

    /// Moves the values from the field of their type to `raw`, and checks that they fill the shape.
    pub fn make_raw(&mut self) -> Result<()> {
        ensure!(self.segment.is_none(), "a tensor in segments is not supported");
        if self.raw_data.is_empty() {
            self.raw_data = match dtype_of(self.data_type)? {
                DType::F32 => Bytes::copy_from_slice(bytemuck::cast_slice(&self.float_data)),
                DType::F64 => Bytes::copy_from_slice(bytemuck::cast_slice(&self.double_data)),
                DType::I64 => Bytes::copy_from_slice(bytemuck::cast_slice(&self.int64_data)),
                DType::I32 => Bytes::copy_from_slice(bytemuck::cast_slice(&self.int32_data)),
                _ => self.int32_data.iter().map(|&flag| u8::from(flag != 0)).collect(),
            };
        }
        (self.float_data, self.double_data, self.int64_data, self.int32_data) = Default::default();
        self.check_filled()
    }

    fn check_filled(&self) -> Result<()> {
        let (expected, found) = (self.byte_count()?, self.raw_data.len());
        ensure!(expected == found, "the shape {:?} takes {expected} bytes, but there are {found}", self.dims);
        Ok(())
    }

    /// The values of a raw tensor.
    pub fn decode(&self) -> Result<Tensor> {
        self.check_filled()?;
        let mut tensor = Tensor::zeros(dtype_of(self.data_type)?, self.shape()?)?;
        tensor.as_bytes_mut().copy_from_slice(&self.raw_data);
        Ok(tensor)
    }

    /// The values of a raw `f32` tensor.
    pub fn float_values(&self) -> impl Iterator<Item = f32> {
        self.raw_data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
    }

    /// Whether it is of `f32`, and not empty.
    pub fn is_float(&self) -> bool {
        self.data_type == FLOAT32 && !self.dims.contains(&0)
    }

    /// Whether it is such a tensor, and no scalar.
    pub fn is_float_array(&self) -> bool {
        self.is_float() && !self.dims.is_empty()
    }
}
