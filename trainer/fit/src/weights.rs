//! Weights in safetensors files. A file holds each matrix as [out, in], as PyTorch does; the engine holds
//! [in, out].

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use oarlock_data::Spread;
use oarlock_engine::{Runtime, Tensor};
use oarlock_messages::{cannot, listed, note, quoted};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use xxhash_rust::xxh3::Xxh3;

use crate::model::{Layer, Model};
use crate::run_folder::{self, WEIGHTS_CHECKSUM};

/// Sets every parameter of `model` from the file of a finished run.
pub fn load(path: &Path, model: &Model, runtime: &mut Runtime) -> Result<()> {
    let bytes = fs::read(path).with_context(cannot("read", path))?;
    set_parameters(&bytes, model, runtime, false).with_context(|| path.display().to_string())?;
    run_folder::check_unchanged(path, &bytes)
}

/// Sets them from any file. An imported model keeps its own values for those that the file lacks.
pub fn initialize(path: &Path, model: &Model, runtime: &mut Runtime) -> Result<()> {
    let (bytes, may_lack) = (fs::read(path).with_context(cannot("read", path))?, model.network().is_some());
    set_parameters(&bytes, model, runtime, may_lack).with_context(|| path.display().to_string())
}

/// The metadata's one entry: a checksum, and after a space any [`Head`] as it was trained. The checksum
/// covers each tensor's name, shape and bytes, in the order of the names, and then that text.
fn seal(tensors: &mut [(String, TensorView<'_>)], head: &str) -> String {
    tensors.sort_by(|one, other| one.0.cmp(&other.0));
    let mut digest = Xxh3::new();
    for (name, tensor) in tensors {
        digest.update(name.as_bytes());
        tensor.shape().iter().for_each(|&size| digest.update(&(size as u64).to_le_bytes()));
        digest.update(tensor.data());
    }
    digest.update(head.as_bytes());
    format!("{:016x} {head}", digest.digest()).trim_end().to_owned()
}

fn set_parameters(bytes: &[u8], model: &Model, runtime: &mut Runtime, may_lack: bool) -> Result<()> {
    let file = SafeTensors::deserialize(bytes)
        .map_err(|error| anyhow!("not a safetensors file, or a truncated one ({error})"))?;
    // Other programs' files have no checksum, nor have those of format 1.
    let (_, header) = SafeTensors::read_metadata(bytes)?;
    let stored = header.metadata().as_ref().and_then(|entries| entries.get(WEIGHTS_CHECKSUM));
    let head = stored.and_then(|stored| stored.split_once(' ')).map_or("", |(_, head)| head);
    ensure!(
        stored.is_none_or(|stored| *stored == seal(&mut file.tensors(), head)),
        "the file is damaged: its tensors do not match the checksum `{WEIGHTS_CHECKSUM}` in its metadata"
    );
    let weights = model.weights();
    let expected: Vec<_> = weights.iter().map(|weight| &*weight.name).collect();
    let mut found = file.names();
    found.sort_unstable();
    // A module's state has this counter for each batch norm.
    found.retain(|name| !may_lack || !name.ends_with(".num_batches_tracked"));
    let lacking: Vec<_> = expected.iter().filter(|name| found.binary_search(name).is_err()).collect();
    if let Some(name) = lacking.first().filter(|_| !may_lack || found.is_empty()) {
        bail!("expected a tensor {}, found only [{}]", quoted(name), listed(&found));
    }
    if let Some(name) = found.iter().find(|name| !expected.contains(name)) {
        bail!("the tensor {} is not in the model, which has {}", quoted(name), listed(&expected));
    }
    if !lacking.is_empty() {
        note(format_args!("--init has no {}, which keep the model's own values", listed(lacking)));
    }
    for weight in weights.iter().filter(|weight| found.binary_search(&&*weight.name).is_ok()) {
        weight.set(runtime, values(&file, &weight.name, &weight.stored_shape())?)?;
    }
    Head::of(model).map_or(Ok(()), |layer| layer.set_as_trained(head, runtime))
}

fn values(file: &SafeTensors, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
    let tensor = file.tensor(name)?;
    ensure!(tensor.shape() == shape, "{name}: expected the shape {shape:?}, found {:?}", tensor.shape());
    let values = oarlock_data::floats(&tensor)
        .with_context(|| format!("{name}: expected floating-point values, found {}", tensor.dtype()))?;
    ensure!(
        values.iter().all(|value| value.is_finite()),
        "{name}: expected finite values, found NaN or infinity"
    );
    Ok(values)
}

/// The parameters by name, laid out as files have them.
fn as_trained(model: &Model, runtime: &Runtime) -> Result<Vec<(String, Tensor)>> {
    let mut tensors = Vec::new();
    for weight in model.weights() {
        let tensor = weight.get(runtime)?;
        let is_finite = tensor.as_slice::<f32>()?.iter().all(|value| value.is_finite());
        ensure!(is_finite, "{} has overflowed: try a lower --lr", weight.name);
        tensors.push((weight.name, tensor));
    }
    Ok(tensors)
}

/// The tensors of the model's safetensors file.
pub fn tensors(model: &Model, runtime: &Runtime) -> Result<Vec<(String, Tensor)>> {
    let mut tensors = as_trained(model, runtime)?;
    Head::of(model).map(|head| head.restore_units(&mut tensors)).transpose()?;
    Ok(tensors)
}

/// The names and contents of the files with the parameters of `model`: a safetensors file, and with
/// `as_onnx` the model for serving too.
pub fn files(model: &Model, runtime: &Runtime, as_onnx: bool) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let mut tensors = as_trained(model, runtime)?;
    let exported = if as_onnx { crate::model::export::files(model, &tensors)? } else { Vec::new() };
    let head = Head::of(model).map(|head| head.restore_units(&mut tensors)).transpose()?.unwrap_or_default();
    let views = tensors.iter().map(|(name, tensor)| {
        Ok((name.clone(), TensorView::new(Dtype::F32, tensor.shape().to_vec(), tensor.as_bytes())?))
    });
    let mut views = views.collect::<Result<Vec<_>>>()?;
    // With a second entry their order, and so the file, would differ from run to run.
    let metadata = [(WEIGHTS_CHECKSUM.to_owned(), seal(&mut views, &head))].into();
    let mut files = vec![(run_folder::WEIGHTS, safetensors::serialize(views, Some(metadata))?)];
    files.extend(exported);
    Ok(files)
}

/// The last layer of an `mlp` that predicts a scaled amount.
///
/// The weights file has this layer in the label's own units, so that it means what any other weights do,
/// in PyTorch and for `--init`. An `f32` cannot always hold that exactly, so the layer as it was trained
/// travels in the file's metadata, and predictions use that.
struct Head {
    layer: Layer,
    spread: Spread,
}

impl Head {
    /// A `ctr` model has none, as its table adds to the output too.
    fn of(model: &Model) -> Option<Self> {
        let spread = model.schema.amount_spread().filter(|_| model.ctr().is_none())?;
        Some(Self { layer: model.linear_layers().pop()?, spread })
    }

    /// Puts the layer among `tensors` into the label's units, and gives it as it was, as text.
    fn restore_units(&self, tensors: &mut [(String, Tensor)]) -> Result<String> {
        let mut trained = Vec::new();
        for (name, offset) in [(&self.layer.weight, 0.0), (&self.layer.bias, self.spread.mean)] {
            let (_, tensor) =
                tensors.iter_mut().find(|(own, _)| own == name).context("a layer is missing")?;
            let values = tensor.as_slice::<f32>()?;
            trained.extend(values.iter().flat_map(|value| value.to_le_bytes()));
            let restored =
                values.iter().map(|&value| (offset + self.spread.deviation * f64::from(value)) as f32);
            *tensor = Tensor::new(tensor.shape(), restored.collect())?;
        }
        Ok(BASE64_STANDARD.encode(trained))
    }

    /// Sets the layer from the text that [`restore_units`](Self::restore_units) gave.
    fn set_as_trained(&self, text: &str, runtime: &mut Runtime) -> Result<()> {
        let bytes = BASE64_STANDARD.decode(text)?;
        let mut weights: Vec<_> = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        let bias = weights.pop().context("the metadata lacks the last layer as it was trained")?;
        runtime.set_parameter(&self.layer.weight, &Tensor::new([self.layer.inputs, 1], weights)?)?;
        runtime.set_parameter(&self.layer.bias, &Tensor::vector(vec![bias]))
    }
}
