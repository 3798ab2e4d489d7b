//! Constants, on which ops are done during the import.

use std::rc::Rc;

use anyhow::{Result, bail};
use oarlock_engine::{DType, Tensor};

use super::number::Number;

#[derive(Clone)]
pub struct Known {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub values: Rc<[Number]>,
}

/// How far apart neighbours on each axis are. An axis of one entry has 0, and so can be repeated.
pub fn strides(shape: &[usize]) -> Vec<isize> {
    let after = |axis: usize| shape[axis + 1..].iter().product::<usize>() as isize;
    (0..shape.len()).map(|axis| if shape[axis] == 1 { 0 } else { after(axis) }).collect()
}

impl Known {
    pub fn vector(dtype: DType, values: impl IntoIterator<Item = Number>) -> Self {
        let values: Rc<[_]> = values.into_iter().collect();
        Self { dtype, shape: vec![values.len()], values }
    }

    pub fn ints(values: impl IntoIterator<Item = i64>) -> Self {
        Self::vector(DType::I64, values.into_iter().map(Number::Int))
    }

    #[must_use]
    pub fn shaped(self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self }
    }

    pub fn from_tensor(tensor: &Tensor) -> Result<Self> {
        fn read<T: oarlock_engine::Element>(
            tensor: &Tensor,
            number: fn(T) -> Number,
        ) -> Result<Rc<[Number]>> {
            Ok(tensor.as_slice::<T>()?.iter().copied().map(number).collect())
        }
        let values = match tensor.dtype() {
            DType::F32 => read(tensor, |value: f32| Number::Float(value.into())),
            DType::F64 => read(tensor, Number::Float),
            DType::I32 => read(tensor, |value: i32| Number::Int(value.into())),
            DType::I64 => read(tensor, Number::Int),
            _ => read(tensor, |flag: u8| Number::Int((flag != 0).into())),
        }?;
        Ok(Self { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), values })
    }

    pub fn to_tensor(&self) -> Result<Tensor> {
        match self.dtype {
            DType::F32 => Tensor::new(&self.shape, self.read(|number| Ok(number.float()? as f32))?),
            DType::I32 => Tensor::new(&self.shape, self.read(|number| Ok(number.int()? as i32))?),
            DType::I64 => Tensor::new(&self.shape, self.read(Number::int)?),
            DType::Bool => Tensor::new(&self.shape, self.read(|number| Ok(number.int()? as u8))?),
            _ => bail!("the dtype float64 is supported only between constants"),
        }
    }

    pub fn read<T>(&self, read: impl Fn(Number) -> Result<T>) -> Result<Vec<T>> {
        self.values.iter().copied().map(read).collect()
    }

    pub fn map(&self, dtype: DType, map: impl Fn(Number) -> Result<Number>) -> Result<Self> {
        let values = self.read(|number| map(number)?.cast(dtype))?.into();
        Ok(Self { dtype, shape: self.shape.clone(), values })
    }

    /// The elements at `start` plus each index of `shape` times `strides`.
    pub fn strided(&self, shape: &[usize], strides: &[isize], start: usize) -> Self {
        let mut offsets = if shape.contains(&0) { Vec::new() } else { vec![start as isize] };
        for (&size, &stride) in shape.iter().zip(strides) {
            let along = |offset: isize| (0..size as isize).map(move |index| offset + index * stride);
            offsets = offsets.into_iter().flat_map(along).collect();
        }
        Self::vector(self.dtype, offsets.into_iter().map(|offset| self.values[offset as usize])).shaped(shape)
    }

    /// Repeats the elements to fill `shape`, to which its own must broadcast.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let strides = [vec![0; shape.len() - self.shape.len()], strides(&self.shape)].concat();
        self.strided(shape, &strides, 0)
    }

    /// The first entry of an axis.
    pub fn narrowed(&self, axis: usize) -> Self {
        let mut shape = self.shape.clone();
        shape[axis] = 1;
        self.strided(&shape, &strides(&self.shape), 0)
    }

    /// The run of elements under one index of the axes before `axis`.
    pub fn block(&self, axis: usize, index: usize) -> &[Number] {
        let size: usize = self.shape[axis..].iter().product();
        &self.values[index * size..][..size]
    }
}
