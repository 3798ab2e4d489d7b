//! Files go in, and the rows that come out are compared with the right ones.

mod continuing;
mod damage;
mod dates;
mod encodings;
mod formats;
mod frames;
mod fuzz;
mod kinds;
mod limits;
mod shares;
mod slots;
mod spellings;
mod streaming;
mod tables;
mod tabular;
mod tensors;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use crate::cell::keys;
use crate::{DataOptions, Dataset, Schema, Source, TrainingData, Wanted, settings};

/// A data file in a folder of its own.
struct Sample(TempDir);

impl Sample {
    fn new(contents: impl AsRef<[u8]>) -> Self {
        let sample = Self(TempDir::new().unwrap());
        sample.write(contents);
        sample
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("sample")
    }

    fn write(&self, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(), contents).unwrap();
    }

    /// `words` are options as the command line spells them.
    fn options(&self, words: &str) -> DataOptions {
        let mut options = DataOptions { data: Some(self.path().into()), ..DataOptions::default() };
        let (roles, read) = (&mut options.roles, &mut options.read);
        let mut words = words.split_whitespace();
        while let Some(name) = words.next() {
            let mut value = || words.next().unwrap().to_owned();
            match name {
                "--label" => roles.label = Some(value()),
                "--dense" => roles.dense.push(value()),
                "--sparse" => roles.sparse.push(value()),
                "--share-keys" => roles.share_keys.push(value()),
                "--ignore" => roles.ignore.push(value()),
                "--weight" => roles.weight = Some(value()),
                "--no-weight" => roles.no_weight = true,
                "--positive" => options.positive.extend(value().split(',').map(str::to_owned)),
                "--classes" => options.classes.extend(value().split(',').map(str::to_owned)),
                "--date-order" => read.dialect.date_order = Some(value().parse().unwrap()),
                "--scale" => options.scale = Some(value().parse().unwrap()),
                "--shuffle-rows" => options.shuffle_rows = Some(value().parse().unwrap()),
                "--format" => read.format = Some(value().parse().unwrap()),
                "--separator" => read.dialect.separator = Some(value().parse().unwrap()),
                "--decimal" => read.dialect.decimal = Some(value().parse().unwrap()),
                "--header" => read.dialect.header = Some(value() == "yes"),
                "--list-separator" => read.list_separator = Some(value().replace("space", " ")),
                "--slots" => read.slots = Some(value()),
                "--padding-id" => read.padding_id = Some(value().parse().unwrap()),
                _ => panic!("there is no option {name}"),
            }
        }
        options
    }

    fn train(&self, words: &str) -> Result<TrainingData> {
        super::load_for_training(&self.options(words), None, Wanted::ByData)
    }

    fn tabular(&self, words: &str) -> Result<TrainingData> {
        super::load_for_training(&self.options(words), None, Wanted::Tabular)
    }

    fn load(&self, schema: &Schema, words: &str, labelled: bool) -> Result<Source> {
        super::load(schema, &self.path().into(), &self.options(words).read, labelled)
    }
}

/// The schema and the unscaled rows of training data.
#[track_caller]
fn read(contents: impl AsRef<[u8]>, words: &str) -> (Schema, Vec<Row>) {
    let sample = Sample::new(contents);
    let data = sample.train(&format!("--scale none {words}")).unwrap();
    (data.schema, rows(&data.train, 2))
}

#[track_caller]
fn read_as(schema: &Schema, contents: impl AsRef<[u8]>, words: &str, labelled: bool) -> Vec<Row> {
    let sample = Sample::new(contents);
    rows(&sample.load(schema, words, labelled).unwrap(), 2)
}

#[derive(Clone, Debug, PartialEq)]
struct Row {
    target: Option<f32>,
    weight: Option<f32>,
    features: Vec<f32>,
    slots: Vec<Vec<u64>>,
}

fn row(target: f32, features: &[f32], slots: &[&[u64]]) -> Row {
    let slots = slots.iter().map(|keys| keys.to_vec()).collect();
    Row { target: Some(target), weight: None, features: features.to_vec(), slots }
}

fn unlabelled(rows: &[Row]) -> Vec<Row> {
    rows.iter().map(|row| Row { target: None, weight: None, ..row.clone() }).collect()
}

/// Every row, read in windows of `window` rows, whose sizes are checked.
fn rows(source: &Source, window: usize) -> Vec<Row> {
    let mut all = Vec::new();
    for data in source.windows(window) {
        let data = data.unwrap();
        assert_eq!(data.rows, window.min(source.rows() - all.len()));
        all.extend(split(&data));
    }
    assert_eq!(all.len(), source.rows());
    all
}

fn split(data: &Dataset) -> Vec<Row> {
    let (width, slots) =
        (data.features.len() / data.rows, data.key_offsets.len().saturating_sub(1) / data.rows);
    assert_eq!(data.key_offsets.last().copied().unwrap_or(0), data.keys.len());
    let keys = |slot: usize| data.keys[data.key_offsets[slot]..data.key_offsets[slot + 1]].to_vec();
    let row = |row: usize| Row {
        target: (!data.targets.is_empty()).then(|| data.targets[row]),
        weight: data.weights.as_ref().map(|weights| weights[row]),
        features: data.features[row * width..][..width].to_vec(),
        slots: (row * slots..(row + 1) * slots).map(keys).collect(),
    };
    (0..data.rows).map(row).collect()
}

#[track_caller]
fn assert_says<T>(result: Result<T>, parts: &[&str]) {
    let Err(error) = result else { panic!("expected an error with {parts:?}") };
    let message = format!("{error:#}");
    assert!(parts.iter().all(|part| message.contains(part)), "expected {parts:?} in: {message}");
}

#[track_caller]
fn assert_refused(contents: impl AsRef<[u8]>, words: &str, parts: &[&str]) {
    assert_says(Sample::new(contents).train(words), &[&["sample: "], parts].concat());
}

/// Sets how this thread reads from now on.
fn tune(block_bytes: usize, threads: usize, kept_bytes: usize) {
    let values = [(settings::BLOCK_BYTES, block_bytes), (settings::THREADS, threads)];
    settings::OVERRIDES.set(values.into_iter().chain([(settings::KEPT_BYTES, kept_bytes)]).collect());
}

fn key(column: &str, text: &str) -> u64 {
    keys::key(keys::column_seed(column), text)
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Lines in Criteo's format, with missing values and negative integers.
fn criteo(lines: usize) -> String {
    let line = |line: usize| {
        let known = |field: usize, text: String| if (line + field) % 5 == 4 { String::new() } else { text };
        let integers = (0..13).map(|field| known(field, ((line * field) as i64 - 2).to_string()));
        let ids = (0..26).map(|field| known(field, format!("{:08x}", 0xa000_0000 + line % 7 + field)));
        format!("{}\t{}\n", line % 2, integers.chain(ids).collect::<Vec<_>>().join("\t"))
    };
    (0..lines).map(line).collect()
}
