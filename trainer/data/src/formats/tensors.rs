//! A model's named inputs, and the safetensors files that hold them.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};
use half::{bf16, f16};
use oarlock_messages::{ensure_usage, listed, quoted};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde::{Deserialize, Serialize};

use super::Located;
use crate::columns::inputs::{InputType, NamedInput};
use crate::limits;
use crate::options::{ColumnOptions, DataOptions, Scale};
use crate::rows::labels::Labels;
use crate::rows::raw::{Held, RawRows};
use crate::text::blocks::TextFile;
use crate::text::files::DataFile;

const LABEL: &str = "label";

/// The tensors that a model reads.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tensors {
    pub inputs: Vec<NamedInput>,
    /// `None` if the model has its own loss. Every row's target is then 0.
    pub label: Option<String>,
    pub weight: Option<String>,
    /// The tensor of `--group`. Only data that is scored has one.
    #[serde(skip)]
    pub group: Option<String>,
}

impl Tensors {
    /// For a model with these `inputs`, or for one that takes whatever one tensor there is.
    pub fn choose(data: &Located, options: &DataOptions, inputs: Option<&[NamedInput]>) -> Result<Self> {
        check_options(options)?;
        let label = options.roles.label.clone().unwrap_or_else(|| LABEL.to_owned());
        let weight = options.roles.weight.clone();
        let Some(inputs) = inputs else {
            let (file, mut shapes) = (data.files[0].name(), Vec::from_iter(row_shapes(data)?));
            shapes.retain(|(name, _)| *name != label && Some(name) != weight.as_ref());
            let [(name, dims)] = <[_; 1]>::try_from(shapes).map_err(|shapes| {
                let names = listed(shapes.iter().map(|shape| &shape.0));
                anyhow!("{file}: an mlp reads one tensor beside the label, not [{names}]: see --model")
            })?;
            let input = NamedInput { name, dtype: InputType::Float32, dims };
            ensure!(input.width() > 0, "{file}: the tensor {} is empty", quoted(&input.name));
            return Ok(Self { inputs: vec![input], label: Some(label), weight, group: None });
        };
        let reads_label = inputs.iter().any(|input| input.name == label);
        ensure!(
            !reads_label,
            "the model has the label, {}, as an input: call its loss output \"loss\", or export it without",
            quoted(&label)
        );
        Ok(Self { inputs: inputs.to_vec(), label: Some(label), weight, group: None })
    }

    /// For a model that has its own loss, and so has any labels among its `inputs`.
    pub fn without_label(options: &DataOptions, inputs: &[NamedInput]) -> Result<Self> {
        check_options(options)?;
        ensure_usage!(
            options.roles.label.is_none() && options.positive.is_empty(),
            "--label and --positive do not apply: a model with its own loss reads its labels as inputs"
        );
        Ok(Self { inputs: inputs.to_vec(), label: None, weight: options.roles.weight.clone(), group: None })
    }

    /// Float values per row.
    pub fn width(&self) -> usize {
        let floats = self.inputs.iter().filter(|input| input.is_float());
        floats.fold(0, |sum, input| sum.saturating_add(input.width()))
    }

    /// Only data that `trains` must have the weights.
    pub fn read(&self, Located { name, files, .. }: &Located, labels: Labels, trains: bool) -> Result<Held> {
        let mut rows = RawRows::new(labels);
        for TextFile { stored, .. } in files {
            let append = |bytes: Vec<u8>| self.append(&mut rows, &parse(&bytes)?, &stored.name(), trains);
            contents(stored).and_then(append).with_context(|| stored.name())?;
        }
        ensure!([0, rows.rows].contains(&rows.weights.len()), "{name}: only some of the files have weights");
        Ok(Held { name: name.clone(), rows })
    }

    fn append(&self, rows: &mut RawRows, file: &SafeTensors, source: &str, trains: bool) -> Result<()> {
        let mut count = None;
        let mut find = |name: &str, dims: &[usize]| {
            let tensor = file.tensor(name).map_err(|_| {
                let mut names = file.names();
                names.sort_unstable();
                anyhow!("expected a tensor {}, found only [{}]", quoted(name), listed(names))
            })?;
            check_shape(tensor.shape(), dims, &mut count)
                .with_context(|| format!("the tensor {}", quoted(name)))?;
            anyhow::Ok(tensor)
        };
        let (mut floats, mut wholes) = (Vec::new(), Vec::new());
        for input in &self.inputs {
            let (tensor, width) = (find(&input.name, &input.dims)?, input.width());
            let read = match input.dtype {
                InputType::Float32 => {
                    finite_floats(&tensor, width).map(|values| floats.push((values, width)))
                }
                dtype => keys(&tensor, width, dtype).map(|values| wholes.push((values, width))),
            };
            read.with_context(|| format!("the tensor {}", quoted(&input.name)))?;
        }
        if rows.labels.kind != Labels::Unread {
            let first = &self.inputs[0];
            let texts: Vec<String> = match self.label.as_ref().map(|name| find(name, &[])).transpose()? {
                None => vec!["0".to_owned(); find(&first.name, &first.dims)?.shape()[0]],
                Some(tensor) => match whole_numbers(&tensor) {
                    Some(values) => values.iter().map(i64::to_string).collect(),
                    None => numbers(&tensor).context("the label")?.iter().map(f32::to_string).collect(),
                },
            };
            for (text, row) in texts.iter().zip(1..) {
                rows.labels.push(text, || format!("{source}, row {row}"))?;
            }
            if let Some(name) = self.weight.as_ref().filter(|name| trains || file.tensor(name).is_ok()) {
                let weights = finite_floats(&find(name, &[])?, 1).context("--weight")?;
                if let Some(row) = weights.iter().position(|&weight| weight < 0.0) {
                    bail!("row {}: expected a weight of 0 or more, found {}", row + 1, weights[row]);
                }
                rows.weights.extend(weights);
            }
        }
        if let Some(name) = &self.group {
            rows.groups.extend(
                keys(&find(name, &[])?, 1, InputType::Int64).context("--group")?.into_iter().map(Some),
            );
        }
        let count = count.unwrap_or(0);
        let per_row: usize = wholes.iter().map(|part| part.1).sum();
        let slots = (0..per_row).step_by(limits::VALUES_PER_SLOT);
        let counts: Vec<_> =
            slots.map(|start| (per_row - start).min(limits::VALUES_PER_SLOT) as u16).collect();
        rows.counts.extend(counts.repeat(count));
        interleave(&mut rows.features, floats, count);
        interleave(&mut rows.keys, wholes, count);
        rows.rows += count;
        Ok(())
    }
}

pub(crate) fn check_options(options: &DataOptions) -> Result<()> {
    let ColumnOptions { dense, sparse, ignore, share_keys, .. } = &options.roles;
    ensure_usage!(
        dense.is_empty() && sparse.is_empty() && ignore.is_empty() && share_keys.is_empty(),
        "--share-keys, --dense, --sparse and --ignore are for tables: of a safetensors file, the model reads its \
         inputs"
    );
    ensure_usage!(
        matches!(options.scale, None | Some(Scale::None)),
        "--scale is for tables: a safetensors file's inputs go to the model as they are"
    );
    Ok(())
}

/// The shape after the first axis of each tensor of the first file.
pub(crate) fn row_shapes(data: &Located) -> Result<BTreeMap<String, Vec<usize>>> {
    let file = &data.files[0].stored;
    let read = || {
        let bytes = contents(file)?;
        let of_row = |(name, tensor): (&str, TensorView)| {
            (name.to_owned(), tensor.shape().iter().skip(1).copied().collect())
        };
        anyhow::Ok(parse(&bytes)?.iter().map(of_row).collect())
    };
    read().with_context(|| file.name())
}

fn contents(file: &DataFile) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve(file.bytes as usize).context("the file does not fit in memory")?;
    file.open()?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn parse(bytes: &[u8]) -> Result<SafeTensors<'_>> {
    SafeTensors::deserialize(bytes)
        .map_err(|error| anyhow!("not a safetensors file, or a truncated one ({error})"))
}

/// Axes of one entry do not matter, and a row may be flat.
fn check_shape(shape: &[usize], dims: &[usize], rows: &mut Option<usize>) -> Result<()> {
    let long = |dims: &[usize]| dims.iter().copied().filter(|&size| size != 1).collect::<Vec<_>>();
    let fits = |found: &[usize]| long(found) == long(dims) || found == [dims.iter().product::<usize>()];
    let Some((&count, _)) = shape.split_first().filter(|(_, found)| fits(found)) else {
        let dims: String = dims.iter().map(|size| format!(", {size}")).collect();
        bail!("expected the shape [rows{dims}], found {shape:?}");
    };
    let expected = *rows.get_or_insert(count);
    ensure!(count == expected, "it has {count} rows, but the first input has {expected}");
    Ok(())
}

fn decode<const N: usize, T>(tensor: &TensorView, value: impl Fn([u8; N]) -> T) -> Vec<T> {
    tensor.data().as_chunks().0.iter().copied().map(value).collect()
}

/// `None` unless the dtype is one of whole numbers.
fn whole_numbers(tensor: &TensorView) -> Option<Vec<i64>> {
    Some(match tensor.dtype() {
        Dtype::I64 => decode(tensor, i64::from_le_bytes),
        Dtype::I32 => decode(tensor, |bytes| i32::from_le_bytes(bytes).into()),
        Dtype::I16 => decode(tensor, |bytes| i16::from_le_bytes(bytes).into()),
        Dtype::I8 => decode(tensor, |bytes| i8::from_le_bytes(bytes).into()),
        Dtype::U32 => decode(tensor, |bytes| u32::from_le_bytes(bytes).into()),
        Dtype::U16 => decode(tensor, |bytes| u16::from_le_bytes(bytes).into()),
        Dtype::U8 => decode(tensor, |[byte]| byte.into()),
        Dtype::BOOL => decode(tensor, |[byte]| (byte != 0).into()),
        Dtype::U64 => decode(tensor, |bytes| u64::from_le_bytes(bytes).try_into().ok())
            .into_iter()
            .collect::<Option<_>>()?,
        _ => return None,
    })
}

/// A tensor's values as `f32`, or `None` unless its dtype is a floating-point one.
pub fn floats(tensor: &TensorView) -> Option<Vec<f32>> {
    Some(match tensor.dtype() {
        Dtype::F32 => decode(tensor, f32::from_le_bytes),
        Dtype::F64 => decode(tensor, |bytes| f64::from_le_bytes(bytes) as f32),
        Dtype::F16 => decode(tensor, |bytes| f16::from_le_bytes(bytes).into()),
        Dtype::BF16 => decode(tensor, |bytes| bf16::from_le_bytes(bytes).into()),
        _ => return None,
    })
}

fn numbers(tensor: &TensorView) -> Result<Vec<f32>> {
    let converted = || Some(whole_numbers(tensor)?.into_iter().map(|value| value as f32).collect());
    floats(tensor)
        .or_else(converted)
        .with_context(|| format!("cannot read these values of {}", tensor.dtype()))
}

fn finite_floats(tensor: &TensorView, width: usize) -> Result<Vec<f32>> {
    let values = numbers(tensor)?;
    if let Some(at) = values.iter().position(|value| !value.is_finite()) {
        bail!("row {}: expected a finite number, found {}", at / width + 1, values[at]);
    }
    Ok(values)
}

fn keys(tensor: &TensorView, width: usize, dtype: InputType) -> Result<Vec<u64>> {
    let values = whole_numbers(tensor)
        .with_context(|| format!("expected whole numbers below 2^63, found {}", tensor.dtype()))?;
    let range = dtype.range();
    if let Some(at) = values.iter().position(|value| !range.contains(value)) {
        bail!(
            "row {}: expected a number from {} to {}, found {}",
            at / width + 1,
            range.start(),
            range.end(),
            values[at]
        );
    }
    Ok(values.into_iter().map(i64::cast_unsigned).collect())
}

/// Appends `rows` rows, each made of a run of every part.
fn interleave<T: Copy>(output: &mut Vec<T>, mut parts: Vec<(Vec<T>, usize)>, rows: usize) {
    if let (true, [(only, _)]) = (output.is_empty(), &mut parts[..]) {
        return std::mem::swap(output, only);
    }
    for row in 0..rows {
        parts.iter().for_each(|(values, width)| output.extend_from_slice(&values[row * width..][..*width]));
    }
}
