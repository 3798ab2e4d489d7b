//! Weights in safetensors files. A file holds each matrix as [out, in], as PyTorch does; the engine holds
//! [in, out].

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use half::{bf16, f16};
use oarlock_engine::{Runtime, Tensor};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};

use crate::console::{listed, quoted};
use crate::model::{Model, Weight};

/// Sets every parameter of `model` from a file that holds exactly those.
pub fn load(path: &Path, model: &Model, runtime: &mut Runtime) -> Result<()> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    set_parameters(&bytes, model, runtime).with_context(|| path.display().to_string())
}

fn set_parameters(bytes: &[u8], model: &Model, runtime: &mut Runtime) -> Result<()> {
    let file = SafeTensors::deserialize(bytes)
        .map_err(|error| anyhow!("not a safetensors file, or a truncated one ({error})"))?;
    let weights = model.weights();
    let expected: Vec<_> = weights.iter().map(|weight| &*weight.name).collect();
    let mut found = file.names();
    found.sort_unstable();
    if let Some(name) = expected.iter().find(|name| !found.contains(name)) {
        bail!("expected a tensor {}, found only [{}]", quoted(name), listed(&found));
    }
    if let Some(name) = found.iter().find(|name| !expected.contains(name)) {
        bail!("the tensor {} is not in the model, which has {}", quoted(name), listed(&expected));
    }
    for weight in &weights {
        let mut values = values(&file, &weight.name, &stored_shape(weight))?;
        if weight.is_transposed {
            values = transposed(&values, weight.shape[0]);
        }
        runtime.set_parameter(&weight.name, &Tensor::new(&weight.shape, values)?)?;
    }
    Ok(())
}

fn values(file: &SafeTensors, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
    fn decode<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f32) -> Vec<f32> {
        bytes.as_chunks().0.iter().copied().map(value).collect()
    }
    let tensor = file.tensor(name)?;
    ensure!(tensor.shape() == shape, "{name}: expected the shape {shape:?}, found {:?}", tensor.shape());
    let values = match tensor.dtype() {
        Dtype::F32 => decode(tensor.data(), f32::from_le_bytes),
        Dtype::F64 => decode(tensor.data(), |bytes| f64::from_le_bytes(bytes) as f32),
        Dtype::F16 => decode(tensor.data(), |bytes| f16::from_le_bytes(bytes).into()),
        Dtype::BF16 => decode(tensor.data(), |bytes| bf16::from_le_bytes(bytes).into()),
        other => bail!("{name}: expected floating-point values, found {other}"),
    };
    ensure!(
        values.iter().all(|value| value.is_finite()),
        "{name}: expected finite values, found NaN or infinity"
    );
    Ok(values)
}

/// The contents of a safetensors file with the parameters of `model`.
pub fn serialize(model: &Model, runtime: &Runtime) -> Result<Vec<u8>> {
    let mut tensors = Vec::new();
    for weight in model.weights() {
        let (name, mut values) =
            (weight.name.clone(), runtime.parameter(&weight.name)?.as_slice::<f32>()?.to_vec());
        ensure!(values.iter().all(|value| value.is_finite()), "{name} has overflowed: try a lower --lr");
        if weight.is_transposed {
            values = transposed(&values, weight.shape[1]);
        }
        tensors.push((
            name,
            stored_shape(&weight),
            values.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>(),
        ));
    }
    let views = tensors
        .iter()
        .map(|(name, shape, bytes)| Ok((name, TensorView::new(Dtype::F32, shape.clone(), bytes)?)));
    Ok(safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None)?)
}

fn stored_shape(weight: &Weight) -> Vec<usize> {
    if weight.is_transposed { weight.shape.iter().rev().copied().collect() } else { weight.shape.clone() }
}

fn transposed(matrix: &[f32], columns: usize) -> Vec<f32> {
    (0..columns).flat_map(|column| matrix[column..].iter().step_by(columns).copied()).collect()
}
