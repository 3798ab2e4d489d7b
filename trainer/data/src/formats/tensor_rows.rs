//! Reads safetensors files as blocks of rows.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use oarlock_messages::quoted;
use safetensors::tensor::TensorView;
use xxhash_rust::xxh3::Xxh3;

use super::Located;
use super::tensor_file::{Header, TensorFile};
use super::tensors::{Tensors, finite_floats, keys, label_texts};
use crate::columns::inputs::InputType;
use crate::limits;
use crate::rows::labels::Labels;
use crate::rows::raw::RawRows;
use crate::rows::reader::{Blocks, Decoder, Reader, Stamp};
use crate::text::blocks::TextFile;
use crate::text::files::DataFile;
use crate::text::portions::Portion;
use crate::workers;

const BLOCK_BYTES: usize = 4 << 20;

#[derive(Clone)]
struct TensorDecoder {
    tensors: Tensors,
    labels: Labels,
    files: Arc<[TextFile]>,
}

impl Tensors {
    /// Prepares to read these tensors. Only data that `trains` must have the weights.
    pub fn reader(
        &self,
        Located { name, files, .. }: &Located,
        labels: Labels,
        trains: bool,
    ) -> Result<Reader> {
        let mut tensors = self.clone();
        if labels == Labels::Unread {
            (tensors.label, tensors.weight) = (None, None);
        }
        if let Some(weight) = tensors.weight.as_ref().filter(|_| !trains) {
            let has_weights = |file: &TextFile| {
                Ok(Header::of(&file.stored).with_context(|| file.name())?.find(weight).is_ok())
            };
            let found = files.iter().map(has_weights).collect::<Result<Vec<_>>>()?;
            ensure!(found.iter().all(|&has| has == found[0]), "{name}: only some of the files have weights");
            tensors.weight.take_if(|_| !found[0]);
        }
        // Nothing in tensors is missing or scaled, so the survey need not know of their features and slots.
        let reader = Reader { has_weights: tensors.weight.is_some(), ..Reader::new(name, 0, 0) };
        let decoder = TensorDecoder { tensors, labels, files: files.as_slice().into() };
        Ok(Reader { decoder: Some(Arc::new(decoder)), ..reader })
    }
}

impl Decoder for TensorDecoder {
    fn stored_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.stored.bytes).sum()
    }

    fn files(&self) -> Vec<Option<&DataFile>> {
        self.files.iter().map(|file| Some(&file.stored).filter(|it| !it.is_in_memory())).collect()
    }

    fn blocks(&self, portions: &[Portion]) -> Result<Blocks> {
        let this = self.clone();
        let parts = portions.iter().map(|it| (self.files[it.file].stored.clone(), it.clone())).collect();
        let open = move |(file, portion): &(DataFile, Portion)| this.clone().blocks_of(file, portion);
        Ok(Box::new(workers::chained(parts, |(file, _)| file.name(), open).map(|block| Ok(block?.1))))
    }
}

impl TensorDecoder {
    fn blocks_of(self, stored: &DataFile, portion: &Portion) -> Result<Blocks> {
        let (file, name) = (TensorFile::open(stored)?, stored.name());
        let (rows, bytes) = self.measure(&file.header)?;
        let row_bytes = (bytes / rows.max(1)).max(1);
        let step = (stored.block_bytes.unwrap_or(BLOCK_BYTES) / row_bytes).max(1);
        let (stored, Range { start, end }) = (stored.clone(), portion.of_rows(rows));
        let block = move |start: usize| {
            stored.go_on()?;
            self.decode(&file, &name, &(start..end.min(start.saturating_add(step))))
        };
        Ok(Box::new((start..end).step_by(step).map(block)))
    }

    /// Checks the shapes of the tensors that are read, and gives their number of rows and all their bytes.
    fn measure(&self, header: &Header) -> Result<(usize, usize)> {
        let Tensors { inputs, label, weight, group } = &self.tensors;
        let single = [label, weight, group].into_iter().flatten().map(|name| (name, &[][..]));
        let (mut rows, mut bytes) = (None, 0);
        for (name, dims) in inputs.iter().map(|input| (&input.name, &input.dims[..])).chain(single) {
            let tensor = header.find(name)?;
            check_shape(&tensor.shape, dims, &mut rows)
                .with_context(|| format!("the tensor {}", quoted(name)))?;
            bytes += tensor.data_offsets.1 - tensor.data_offsets.0;
        }
        Ok((rows.unwrap_or(0), bytes))
    }

    fn decode(&self, file: &TensorFile, source: &str, range: &Range<usize>) -> Result<(Stamp, RawRows)> {
        let (Tensors { inputs, label, weight, group }, first) = (&self.tensors, range.start + 1);
        let (mut rows, mut hash, mut bytes) = (RawRows::new(self.labels), Xxh3::new(), 0);
        let mut read = |name: &str, take: &mut dyn FnMut(&TensorView) -> Result<()>| {
            let taken = file.read(name, range).and_then(|part| {
                hash.update(&part.bytes);
                bytes += part.bytes.len();
                take(&part.view()?)
            });
            taken.with_context(|| format!("the tensor {}", quoted(name)))
        };
        let (mut floats, mut wholes) = (Vec::new(), Vec::new());
        for input in inputs {
            let width = input.width();
            read(&input.name, &mut |tensor| match input.dtype {
                InputType::Float32 => finite_floats(tensor, width, first).map(|it| floats.push((it, width))),
                dtype => keys(tensor, width, dtype, first).map(|it| wholes.push((it, width))),
            })?;
        }
        let mut labels = Vec::new();
        match label {
            Some(name) => read(name, &mut |tensor| label_texts(tensor).map(|texts| labels = texts))?,
            None => range.clone().for_each(|_| rows.labels.push_none()),
        }
        for (text, row) in labels.iter().zip(first..) {
            rows.labels.push(text, || format!("{source}, row {row}"))?;
        }
        if let Some(name) = weight {
            read(name, &mut |tensor| finite_floats(tensor, 1, first).map(|weights| rows.weights = weights))?;
            if let Some(at) = rows.weights.iter().position(|&weight| weight < 0.0) {
                bail!("row {}: expected a weight of 0 or more, found {}", first + at, rows.weights[at]);
            }
        }
        if let Some(name) = group {
            let as_groups = |keys: Vec<u64>| keys.into_iter().map(Some).collect();
            read(name, &mut |tensor| {
                keys(tensor, 1, InputType::Int64, first).map(|it| rows.groups = as_groups(it))
            })?;
        }
        let per_row: usize = wholes.iter().map(|part| part.1).sum();
        let slots = (0..per_row).step_by(limits::VALUES_PER_SLOT);
        let counts: Vec<_> =
            slots.map(|start| (per_row - start).min(limits::VALUES_PER_SLOT) as u16).collect();
        rows.rows = range.len();
        rows.counts = counts.repeat(rows.rows);
        (rows.features, rows.keys) = (interleave(floats, rows.rows), interleave(wholes, rows.rows));
        Ok((Stamp { bytes, hash: hash.digest() }, rows))
    }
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

/// Rows that are each made of a run of every part.
fn interleave<T: Copy>(mut parts: Vec<(Vec<T>, usize)>, rows: usize) -> Vec<T> {
    if let [(only, _)] = &mut parts[..] {
        return std::mem::take(only);
    }
    let mut output = Vec::with_capacity(parts.iter().map(|part| part.0.len()).sum());
    for row in 0..rows {
        parts.iter().for_each(|(values, width)| output.extend_from_slice(&values[row * width..][..*width]));
    }
    output
}
