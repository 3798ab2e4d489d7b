//! Tensors as a file holds them.

use anyhow::{Context, Result, ensure};
use oarlock_engine::{DType, Tensor};
use prost::bytes::Bytes;

use crate::{limits, proto};

/// In the order of their codes.
const DTYPE_NAMES: &str = "undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 \
    uint32 uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 \
    int4 float4e2m1 float8e8m0 uint2 int2 float6e2m3 float6e3m2";
const CODES: [(i32, DType); 5] =
    [(FLOAT32, DType::F32), (6, DType::I32), (INT64, DType::I64), (9, DType::Bool), (11, DType::F64)];
pub const FLOAT32: i32 = 1;
pub const INT64: i32 = 7;

/// The dtypes that constants may have. The rest of a model has all but `f64`.
pub fn dtype_of(code: i64) -> Result<DType> {
    let found = CODES.iter().find(|entry| i64::from(entry.0) == code);
    Ok(found.with_context(|| format!("the dtype {} is not supported", dtype_name(code)))?.1)
}

/// The code of one of those dtypes. Any other is "undefined".
pub fn code_of(dtype: DType) -> i32 {
    CODES.iter().find(|entry| entry.1 == dtype).map_or(0, |entry| entry.0)
}

pub fn dtype_name(code: i64) -> String {
    let name = usize::try_from(code).ok().and_then(|code| DTYPE_NAMES.split_whitespace().nth(code));
    name.map_or_else(|| format!("number {code}"), str::to_owned)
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
            dtype: FLOAT32,
            raw: Bytes::copy_from_slice(bytemuck::cast_slice(values)),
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
        Ok(element_count(&self.shape()?)? * dtype_of(self.dtype.into())?.size())
    }

    /// Moves the values from the field of their type to `raw`, and checks that they fill the shape.
    pub fn make_raw(&mut self) -> Result<()> {
        ensure!(self.segment.is_none(), "a tensor in segments is not supported");
        if self.raw.is_empty() {
            self.raw = match dtype_of(self.dtype.into())? {
                DType::F32 => Bytes::copy_from_slice(bytemuck::cast_slice(&self.floats)),
                DType::F64 => Bytes::copy_from_slice(bytemuck::cast_slice(&self.doubles)),
                DType::I64 => Bytes::copy_from_slice(bytemuck::cast_slice(&self.int64s)),
                DType::I32 => Bytes::copy_from_slice(bytemuck::cast_slice(&self.int32s)),
                _ => self.int32s.iter().map(|&flag| u8::from(flag != 0)).collect(),
            };
        }
        (self.floats, self.doubles, self.int64s, self.int32s) = Default::default();
        self.check_filled()
    }

    fn check_filled(&self) -> Result<()> {
        let (expected, found) = (self.byte_count()?, self.raw.len());
        ensure!(expected == found, "the shape {:?} takes {expected} bytes, but there are {found}", self.dims);
        Ok(())
    }

    /// The values of a raw tensor.
    pub fn decode(&self) -> Result<Tensor> {
        self.check_filled()?;
        let mut tensor = Tensor::zeros(dtype_of(self.dtype.into())?, self.shape()?)?;
        tensor.as_bytes_mut().copy_from_slice(&self.raw);
        Ok(tensor)
    }

    /// The values of a raw `f32` tensor.
    pub fn float_values(&self) -> impl Iterator<Item = f32> {
        self.raw.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
    }

    pub fn is_float(&self) -> bool {
        self.dtype == FLOAT32 && !self.dims.contains(&0)
    }

    /// Whether it has axes, too.
    pub fn is_float_array(&self) -> bool {
        self.is_float() && !self.dims.is_empty()
    }
}
