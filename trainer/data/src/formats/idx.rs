//! Folders of IDX files in MNIST's layout.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

use super::Located;
use crate::limits;
use crate::rows::labels::Labels;
use crate::rows::raw::{Held, RawRows};
use crate::text::files::{self, DataFile};

const UNSIGNED_BYTE: u8 = 0x08;

#[derive(Clone, Copy, PartialEq)]
pub enum Split {
    Train,
    Test,
}

impl Split {
    fn holds(self, name: &str) -> bool {
        (name.contains("t10k") || name.contains("test")) == (self == Split::Test)
    }

    fn prefix(self) -> &'static str {
        match self {
            Split::Train => "train",
            Split::Test => "t10k",
        }
    }
}

/// One split of a folder.
pub struct Images {
    /// The shape of one image.
    pub shape: Vec<usize>,
    pub held: Held,
}

/// The contents of one file.
struct Array {
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

pub fn is_idx(file: &DataFile) -> bool {
    let name = files::name(&file.path);
    name.contains("idx") && name.contains("ubyte")
}

fn files_of<'a>(folder: &'a Located, split: Split) -> impl Iterator<Item = &'a DataFile> {
    let files = folder.files.iter().map(|file| &file.stored);
    files.filter(move |file| is_idx(file) && split.holds(&files::name(&file.path)))
}

pub fn has_test_split(folder: &Located) -> bool {
    files_of(folder, Split::Test).next().is_some()
}

pub fn read(folder: &Located, split: Split, labels: Labels) -> Result<Images> {
    let file = find(folder, split, "images-idx3")?;
    let (name, Array { mut shape, bytes: pixels }) = (file.name(), read_array(file)?);
    ensure!(shape.len() > 1, "{name}: expected images, found a list of numbers");
    let mut rows = RawRows { rows: shape.remove(0), ..RawRows::new(labels) };
    (rows.features.try_reserve_exact(pixels.len()))
        .with_context(|| format!("{name}: the images do not fit in memory"))?;
    rows.features.extend(pixels.iter().map(|&pixel| f32::from(pixel) / 255.0));
    if labels != Labels::Unread {
        read_labels(find(folder, split, "labels-idx1")?, &mut rows)?;
    }
    Ok(Images { shape, held: Held { name, rows } })
}

pub fn read_of_shape(folder: &Located, split: Split, shape: &[usize], labels: Labels) -> Result<Held> {
    let Images { shape: found, held } = read(folder, split, labels)?;
    ensure!(found == shape, "{}: expected images of {shape:?} as in training, found {found:?}", held.name);
    Ok(held)
}

fn read_labels(file: &DataFile, rows: &mut RawRows) -> Result<()> {
    let (name, images, Array { shape, bytes }) = (file.name(), rows.rows, read_array(file)?);
    ensure!(shape == [images], "{name}: expected {images} labels, one per image, found {shape:?}");
    for (byte, number) in bytes.iter().zip(1..) {
        rows.labels.push(&byte.to_string(), || format!("{name}, label {number}"))?;
    }
    Ok(())
}

fn find<'a>(folder: &'a Located, split: Split, role: &str) -> Result<&'a DataFile> {
    let stem = |file: &DataFile| files::name(&file.path).trim_end_matches(".gz").replace(['.', '_'], "-");
    let mut matches = files_of(folder, split).filter(|file| stem(file).contains(role));
    let Some(first) = matches.next() else {
        bail!(
            "found no {}-{role}-ubyte (plain or .gz) with {}: name the folder that holds images and labels",
            split.prefix(),
            folder.files[0].name()
        );
    };
    // A download often sits beside its unpacked copy.
    if let Some(other) = matches.find(|other| stem(other) != stem(first)) {
        bail!("{} and {} play the same part: keep one data set in a folder", first.name(), other.name());
    }
    Ok(first)
}

fn read_array(file: &DataFile) -> Result<Array> {
    file.open().and_then(parse).with_context(|| file.name())
}

/// Reads no more than the header announces, however far a compressed file would unpack.
fn parse(mut file: impl Read) -> Result<Array> {
    let mut next = |count: usize| {
        let mut bytes = Vec::new();
        file.by_ref().take(count as u64).read_to_end(&mut bytes).map(|_| bytes)
    };
    let &[0, 0, element, rank @ 1..=u8::MAX] = next(4)?.as_slice() else {
        bail!("not an IDX file: expected two zero bytes, an element type and a rank");
    };
    ensure!(element == UNSIGNED_BYTE, "expected unsigned bytes (type 0x08), found type {element:#04x}");
    let sizes = next(4 * usize::from(rank))?;
    let shape: Vec<_> = sizes.as_chunks().0.iter().map(|&size| u32::from_be_bytes(size) as usize).collect();
    ensure!(shape.len() == usize::from(rank), "the file is truncated inside its header");
    let expected = shape.iter().fold(1usize, |product, &size| product.saturating_mul(size));
    ensure!(expected > 0, "the file holds no data: its shape is {shape:?}");
    let limit = limits::IDX_VALUES;
    ensure!(expected <= limit, "the shape {shape:?} is past the limit of {limit} values");
    let bytes = next(expected + 1)?;
    let found = bytes.len();
    ensure!(
        found >= expected,
        "the file is truncated: shape {shape:?} needs {expected} bytes, found {found}"
    );
    ensure!(found == expected, "the file is too long: shape {shape:?} needs only {expected} bytes");
    Ok(Array { shape, bytes })
}
