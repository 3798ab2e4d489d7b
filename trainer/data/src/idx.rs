//! Folders of IDX files in MNIST's layout.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::files::{self, DataFile};
use super::labels::{LabelColumn, Labels};
use super::limits;
use super::options::DataOptions;
use super::rows::RawRows;
use super::survey::Survey;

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

pub fn is_idx(file: &Path) -> bool {
    let name = files::name(file);
    name.contains("idx") && name.contains("ubyte")
}

pub fn has_split(files: &[PathBuf], split: Split) -> bool {
    files.iter().any(|file| is_idx(file) && split.holds(&files::name(file)))
}

/// Reads one split, and gives the shape of an image with it.
pub fn read(files: &[PathBuf], split: Split, labels: Labels) -> Result<(Vec<usize>, Survey)> {
    let image_file = find(files, split, "images-idx3")?;
    let (mut shape, pixels) = read_array(image_file)?;
    ensure!(shape.len() > 1, "{}: expected images, found a list of numbers", image_file.display());
    let count = shape.remove(0);
    let mut rows = RawRows::new(labels);
    rows.rows = count;
    (rows.features.try_reserve_exact(pixels.len()))
        .with_context(|| format!("{}: the images do not fit in memory", image_file.display()))?;
    rows.features.extend(pixels.iter().map(|&pixel| f32::from(pixel) / 255.0));
    if labels != Labels::Unread {
        read_labels(find(files, split, "labels-idx1")?, count, &mut rows.labels)?;
    }
    Ok((shape, Survey::of_rows(image_file.display().to_string(), rows, 0)?))
}

pub fn read_of_shape(files: &[PathBuf], split: Split, shape: &[usize], labels: Labels) -> Result<Survey> {
    let (found, rows) = read(files, split, labels)?;
    ensure!(found == shape, "{}: expected images of {shape:?} as in training, found {found:?}", rows.name);
    Ok(rows)
}

/// The folder's test split, if it has one and the options name no other.
pub fn read_own_test_split(
    files: &[PathBuf],
    shape: &[usize],
    labels: Labels,
    options: &DataOptions,
) -> Result<Option<Survey>> {
    let is_wanted = options.eval_data.is_none() && has_split(files, Split::Test);
    is_wanted.then(|| read_of_shape(files, Split::Test, shape, labels)).transpose()
}

fn read_labels(file: &Path, images: usize, labels: &mut LabelColumn) -> Result<()> {
    let (shape, bytes) = read_array(file)?;
    ensure!(
        shape == [images],
        "{}: expected {images} labels, one per image, found {shape:?}",
        file.display()
    );
    for (index, byte) in bytes.iter().enumerate() {
        labels.push(&byte.to_string(), || format!("{}, label {}", file.display(), index + 1))?;
    }
    Ok(())
}

fn find<'a>(files: &'a [PathBuf], split: Split, role: &str) -> Result<&'a Path> {
    let plain_name = |file: &Path| files::name(file).trim_end_matches(".gz").replace(['.', '_'], "-");
    let mut matches = files.iter().filter(|file| {
        let name = plain_name(file);
        is_idx(file) && split.holds(&name) && name.contains(role)
    });
    let Some(first) = matches.next() else {
        bail!(
            "found no {}-{role}-ubyte (plain or .gz) with {}: name the folder that holds images and labels",
            split.prefix(),
            files[0].display()
        );
    };
    // A download often sits beside its unpacked copy.
    if let Some(other) = matches.find(|other| plain_name(other) != plain_name(first)) {
        bail!(
            "{} and {} play the same part: keep one data set in a folder",
            first.display(),
            other.display()
        );
    }
    Ok(first)
}

fn read_array(file: &Path) -> Result<(Vec<usize>, Vec<u8>)> {
    DataFile::new(file)?.open().and_then(parse).with_context(|| file.display().to_string())
}

/// Reads no more than the header announces, however far a compressed file would unpack.
fn parse(mut file: impl Read) -> Result<(Vec<usize>, Vec<u8>)> {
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
    Ok((shape, bytes))
}
