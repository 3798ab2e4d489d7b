//! A model's named inputs, and the safetensors files that hold them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use half::{bf16, f16};
use oarlock_messages::{ensure_usage, listed, quoted};
use safetensors::tensor::{Dtype, TensorInfo, TensorView};
use serde::{Deserialize, Serialize};

use super::Located;
use super::tensor_file::Header;
use crate::columns::inputs::{InputType, LABEL, NamedInput};
use crate::options::{ColumnOptions, DataOptions, Scale};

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
    let tensors = Header::of(file).with_context(|| file.name())?.tensors;
    let of_row =
        |(name, tensor): (String, &TensorInfo)| (name, tensor.shape.iter().skip(1).copied().collect());
    Ok(tensors.tensors().into_iter().map(of_row).collect())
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

/// Labels as a table would spell them.
pub(super) fn label_texts(tensor: &TensorView) -> Result<Vec<String>> {
    Ok(match whole_numbers(tensor) {
        Some(values) => values.iter().map(i64::to_string).collect(),
        None => numbers(tensor)?.iter().map(f32::to_string).collect(),
    })
}

/// `first` is the number of the first row, for messages.
pub(super) fn finite_floats(tensor: &TensorView, width: usize, first: usize) -> Result<Vec<f32>> {
    let values = numbers(tensor)?;
    if let Some(at) = values.iter().position(|value| !value.is_finite()) {
        bail!("row {}: expected a finite number, found {}", first + at / width, values[at]);
    }
    Ok(values)
}

pub(super) fn keys(tensor: &TensorView, width: usize, dtype: InputType, first: usize) -> Result<Vec<u64>> {
    let values = whole_numbers(tensor)
        .with_context(|| format!("expected whole numbers below 2^63, found {}", tensor.dtype()))?;
    let range = dtype.range();
    if let Some(at) = values.iter().position(|value| !range.contains(value)) {
        bail!(
            "row {}: expected a number from {} to {}, found {}",
            first + at / width,
            range.start(),
            range.end(),
            values[at]
        );
    }
    Ok(values.into_iter().map(i64::cast_unsigned).collect())
}
