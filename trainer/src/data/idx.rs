//! Folders of IDX files in MNIST's layout.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::labels::LabelColumn;
use super::{RawRows, files};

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
pub fn read(files: &[PathBuf], split: Split, labelled: bool) -> Result<(Vec<usize>, RawRows)> {
    let image_file = find(files, split, "images-idx3")?;
    let (mut shape, pixels) = read_array(image_file)?;
    ensure!(shape.len() > 1, "{}: expected images, found a list of numbers", image_file.display());
    let count = shape.remove(0);
    let mut rows = RawRows::new(image_file.display().to_string(), pixels.len() / count);
    rows.features = pixels.iter().map(|&pixel| f32::from(pixel) / 255.0).collect();
    if labelled {
        rows.labels = read_labels(find(files, split, "labels-idx1")?, count)?;
    }
    Ok((shape, rows))
}

fn read_labels(file: &Path, images: usize) -> Result<LabelColumn> {
    let (shape, bytes) = read_array(file)?;
    ensure!(
        shape == [images],
        "{}: expected {images} labels, one per image, found {shape:?}",
        file.display()
    );
    let mut labels = LabelColumn::default();
    for (index, byte) in bytes.iter().enumerate() {
        labels.push(&byte.to_string(), || format!("{}, label {}", file.display(), index + 1));
    }
    Ok(labels)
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
    parse(files::read(file)?).with_context(|| file.display().to_string())
}

fn parse(mut bytes: Vec<u8>) -> Result<(Vec<usize>, Vec<u8>)> {
    let &[0, 0, element, rank @ 1..=u8::MAX, ..] = bytes.as_slice() else {
        bail!("not an IDX file: expected two zero bytes, an element type and a rank");
    };
    ensure!(element == UNSIGNED_BYTE, "expected unsigned bytes (type 0x08), found type {element:#04x}");
    let header = 4 + 4 * usize::from(rank);
    let sizes = bytes.get(4..header).context("the file is truncated inside its header")?;
    let shape: Vec<_> = sizes.as_chunks().0.iter().map(|&size| u32::from_be_bytes(size) as usize).collect();
    let expected = shape.iter().fold(1usize, |product, &size| product.saturating_mul(size));
    let found = bytes.len() - header;
    let fault = if found < expected { "truncated" } else { "too long" };
    ensure!(found == expected, "the file is {fault}: shape {shape:?} needs {expected} bytes, found {found}");
    ensure!(found > 0, "the file holds no data: its shape is {shape:?}");
    bytes.drain(..header);
    Ok((shape, bytes))
}
