//! One safetensors file, of which only the header and the rows that are asked for are in memory.

use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};
use oarlock_messages::{listed, quoted};
use safetensors::tensor::{Metadata, TensorInfo, TensorView};

use crate::text::files::DataFile;
use crate::text::pieces::Pieces;

const DAMAGED: &str = "not a safetensors file, or a truncated one";
/// The format's own limit.
const LARGEST_HEADER: u64 = 100_000_000;

/// What a file says of its tensors.
pub struct Header {
    pub tensors: Metadata,
    /// Where their values start.
    end: u64,
}

impl Header {
    pub fn of(stored: &DataFile) -> Result<Self> {
        Self::read(&mut stored.open()?)
    }

    fn read(contents: &mut impl Read) -> Result<Self> {
        let (mut length, mut text) = (Vec::new(), Vec::new());
        contents.take(size_of::<u64>() as u64).read_to_end(&mut length)?;
        let length = length.try_into().map(u64::from_le_bytes).ok().filter(|&it| it <= LARGEST_HEADER);
        let length = length.context(DAMAGED)?;
        ensure!(contents.take(length).read_to_end(&mut text)? as u64 == length, DAMAGED);
        let tensors = serde_json::from_slice(&text).map_err(|error| anyhow!("{DAMAGED} ({error})"))?;
        Ok(Self { tensors, end: size_of::<u64>() as u64 + length })
    }

    pub fn find(&self, name: &str) -> Result<&TensorInfo> {
        self.tensors.info(name).with_context(|| {
            let mut names = self.tensors.offset_keys();
            names.sort_unstable();
            format!("expected a tensor {}, found only [{}]", quoted(name), listed(names))
        })
    }
}

pub struct TensorFile {
    pub header: Header,
    file: Pieces,
}

/// Consecutive rows of one tensor.
pub struct Part {
    info: TensorInfo,
    pub bytes: Vec<u8>,
}

impl Part {
    pub fn view(&self) -> Result<TensorView<'_>> {
        Ok(TensorView::new(self.info.dtype, self.info.shape.clone(), &self.bytes)?)
    }
}

impl TensorFile {
    /// A row's values lie in several places, so a gzip file or a pipe is first copied to a nameless file.
    pub fn open(stored: &DataFile) -> Result<Self> {
        let file = match stored.open_plain()? {
            Some(file) => file,
            None => {
                // What is no safetensors file is not unpacked, nor is more than its header tells of.
                let Header { tensors, end } = Header::of(stored)?;
                stored.copy(end.saturating_add(tensors.data_len() as u64).saturating_add(1))?
            }
        };
        let header = Header::read(&mut file.read_from(0))?;
        let values = file.length()?.saturating_sub(header.end);
        let expected = header.tensors.data_len();
        ensure!(values == expected as u64, "{DAMAGED} (its tensors have {values} bytes, not {expected})");
        Ok(Self { header, file })
    }

    /// The tensor must have these rows.
    pub fn read(&self, name: &str, rows: &Range<usize>) -> Result<Part> {
        let mut info = self.header.find(name)?.clone();
        let (start, end) = info.data_offsets;
        ensure!(info.dtype.bitsize() >= 8, "cannot read these values of {}", info.dtype);
        let row_bytes = (end - start) / std::mem::replace(&mut info.shape[0], rows.len());
        let mut bytes = vec![0; rows.len() * row_bytes];
        self.file
            .read_from(self.header.end + (start + rows.start * row_bytes) as u64)
            .read_exact(&mut bytes)?;
        Ok(Part { info, bytes })
    }
}
