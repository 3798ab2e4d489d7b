//! Reading a model's file, and the files of its tensors.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use prost::Message;
use prost::bytes::Bytes;

use crate::graph::{lookup, shown};
use crate::proto::{self, DataLocation};
use crate::{limits, tensor};

const DAMAGED: &str = "not an ONNX model, or a damaged one";

/// The model, with every tensor of a supported dtype raw and in memory.
pub fn read(path: &Path) -> Result<proto::Model> {
    let metadata = fs::metadata(path).context("cannot read the file")?;
    ensure!(metadata.is_file(), "expected a file");
    ensure!(
        metadata.len() <= limits::FILE_BYTES,
        "an ONNX file cannot be larger than 2 GiB: export the model with external data"
    );
    let mut model = decode(fs::read(path).context("cannot read the file")?.into())?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    load_tensors(&mut model, folder)?;
    Ok(model)
}

pub fn decode(bytes: Bytes) -> Result<proto::Model> {
    count_fields(&bytes, proto::NESTING[0], 0, &mut 0)?;
    let model = proto::Model::decode(bytes).map_err(|error| anyhow!("{DAMAGED} ({error})"))?;
    ensure!(!model.graph.output.is_empty(), "{DAMAGED}: it has no graph with an output");
    ensure!(model.opset().is_some(), "{DAMAGED}: it names no opset");
    Ok(model)
}

pub fn load_tensors(model: &mut proto::Model, folder: &Path) -> Result<()> {
    let mut external = External { folder, taken: HashMap::new() };
    model.graph.visit_tensors(&mut |tensor| {
        // The survey reports these, with all else that is not supported.
        if tensor::dtype_of(tensor.data_type).is_err() {
            return Ok(());
        }
        let loaded =
            if tensor.data_location == DataLocation::Default as i32 { Ok(()) } else { external.load(tensor) };
        loaded.and_then(|()| tensor.make_raw()).with_context(|| format!("the tensor {}", shown(&tensor.name)))
    })
}

/// Reads the tensors that a model keeps in other files of its folder.
struct External<'a> {
    folder: &'a Path,
    /// How many bytes have been taken from each file.
    taken: HashMap<PathBuf, u64>,
}

impl External<'_> {
    fn load(&mut self, tensor: &mut proto::Tensor) -> Result<()> {
        let location =
            lookup(&tensor.external_data, "location").context("its external data has no location")?;
        let number = |key| {
            let text = lookup(&tensor.external_data, key);
            text.map(str::parse::<u64>).transpose().with_context(|| format!("its {key} is not a number"))
        };
        let (offset, length) = (number("offset")?.unwrap_or(0), tensor.byte_count()? as u64);
        if let Some(stated) = number("length")? {
            ensure!(stated == length, "the shape {:?} takes {length} bytes, not {stated}", tensor.dims);
        }
        tensor.raw_data = (self.read(Path::new(location), offset, length))
            .with_context(|| format!("its external data {}", shown(location)))?;
        (tensor.data_location, tensor.external_data) = Default::default();
        Ok(())
    }

    fn read(&mut self, location: &Path, offset: u64, length: u64) -> Result<Bytes> {
        const OUTSIDE: &str = "the file is outside the model's folder";
        ensure!(
            location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
            OUTSIDE
        );
        let path = self.folder.join(location).canonicalize().context("cannot read the file")?;
        ensure!(path.starts_with(self.folder.canonicalize()?), OUTSIDE);
        // Opening a pipe would wait for ever.
        let metadata = fs::metadata(&path)?;
        ensure!(metadata.is_file(), "expected a file");
        let size = metadata.len();
        ensure!(
            offset.checked_add(length).is_some_and(|end| end <= size),
            "the file has {size} bytes, too few for {length} from byte {offset} on"
        );
        let taken = self.taken.entry(path.clone()).or_default();
        *taken += length;
        ensure!(*taken <= size, "the tensors in the file overlap");

        let mut file = File::open(&path).context("cannot read the file")?;
        file.seek(SeekFrom::Start(offset))?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(length as usize).context("the tensor does not fit in memory")?;
        file.take(length).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// Bounds what decoding would allocate, and how deep it would go. `nested` is the message's entry in
/// [`proto::NESTING`].
fn count_fields(mut bytes: &[u8], nested: &[(usize, usize)], depth: usize, count: &mut usize) -> Result<()> {
    ensure!(depth <= limits::NESTING, "its graphs are nested too deeply");
    let varint = |bytes: &mut &[u8]| prost::decode_length_delimiter(bytes).map_err(|_| anyhow!(DAMAGED));
    while !bytes.is_empty() {
        *count += 1;
        ensure!(*count <= limits::FIELDS, "it has more than {} fields", limits::FIELDS);
        // A key has the tag above three bits that tell how long the field is.
        let key = varint(&mut bytes)?;
        let length = match key & 7 {
            0 => varint(&mut bytes).map(|_| 0)?,
            1 => 8,
            2 => varint(&mut bytes)?,
            5 => 4,
            _ => bail!(DAMAGED),
        };
        let field = bytes.split_off(..length).with_context(|| format!("{DAMAGED}: it is cut short"))?;
        // A message that holds no others takes a fixed room, whatever its fields.
        if let Some(&(_, kind)) = nested.iter().find(|&&(tag, _)| tag == key >> 3 && key & 7 == 2)
            && !proto::NESTING[kind].is_empty()
        {
            count_fields(field, proto::NESTING[kind], depth + 1, count)?;
        }
    }
    Ok(())
}
