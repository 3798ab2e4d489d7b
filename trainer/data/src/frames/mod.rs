//! Tables whose columns have types: Parquet files, and Arrow batches in memory.

pub mod column;
pub mod memory;
mod pages;
mod parquet;
pub mod partitions;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::{ArrayRef, StringArray};
use arrow_schema::{DataType, SchemaRef};
use oarlock_messages::Cancel;

use self::parquet::ParquetFile;
use crate::text::files::DataFile;
use crate::workers::Stream;
use crate::{limits, settings};
use column::{Column, Type};
use memory::Batches;
use partitions::Partition;

const BLOCK_BYTES: usize = 1 << 20;
const MOST_BLOCK_ROWS: usize = 8192;

/// One Parquet file, or all the batches of a frame in memory. Its errors do not name it.
pub struct Frame {
    pub name: String,
    /// Index and partition columns come first, so that the last is the same as in a CSV file of the table.
    pub fields: Vec<Field>,
    pub rows: usize,
    /// As stored.
    pub bytes: u64,
    store: Store,
    block_bytes: usize,
    cancel: Cancel,
}

enum Store {
    Parquet(ParquetFile),
    Memory(Batches),
}

pub struct Field {
    pub name: String,
    pub data_type: DataType,
    /// Whether pandas made it of the rows' index.
    pub is_index: bool,
    origin: Origin,
}

enum Origin {
    Stored(usize),
    /// All rows have this value, which a folder's name gave.
    Partition(Option<String>),
}

/// Consecutive rows.
pub struct Block {
    /// Counted from 1.
    pub first_row: usize,
    pub rows: usize,
    /// By column. Those that were not asked for have none.
    pub arrays: Vec<Option<ArrayRef>>,
}

impl Block {
    pub fn columns(&self) -> Vec<Option<Column<'_>>> {
        self.arrays.iter().map(|array| array.as_deref().map(column::read)).collect()
    }
}

impl Field {
    pub fn kind(&self) -> Type {
        match self.origin {
            Origin::Stored(_) => Type::of(&self.data_type),
            Origin::Partition(_) => Type::Unknown,
        }
    }
}

impl Frame {
    pub fn of_parquet(stored: &DataFile, partitions: Vec<Partition>) -> Result<Self> {
        let file = ParquetFile::open(stored)?;
        let (fields, rows, bytes) = (fields(&file.schema, partitions)?, file.rows, file.bytes);
        let (block_bytes, cancel) = (stored.block_bytes.unwrap_or(BLOCK_BYTES), stored.cancel.clone());
        Ok(Self {
            name: stored.name(),
            fields,
            rows,
            bytes,
            store: Store::Parquet(file),
            block_bytes,
            cancel,
        })
    }

    pub fn of_batches(name: &str, batches: &Batches, cancel: &Cancel) -> Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            fields: fields(&batches.schema, Vec::new())?,
            rows: batches.rows,
            bytes: batches.bytes as u64,
            store: Store::Memory(batches.clone()),
            block_bytes: settings::get(settings::BLOCK_BYTES)?.unwrap_or(BLOCK_BYTES),
            cancel: cancel.clone(),
        })
    }

    /// Its file, unless it is in memory.
    pub fn file(&self) -> Option<&DataFile> {
        if let Store::Parquet(file) = &self.store { Some(&file.stored) } else { None }
    }

    /// The rows of these columns, in order. Columns that it does not have are passed over.
    pub fn blocks(self: &Arc<Self>, columns: &[usize]) -> Result<Stream<Block>> {
        self.blocks_of(0..self.rows, columns)
    }

    /// The same for some of a file's rows. A frame in memory is only read whole.
    pub fn blocks_of(self: &Arc<Self>, rows: Range<usize>, columns: &[usize]) -> Result<Stream<Block>> {
        let columns: Vec<_> = columns.iter().copied().filter(|&column| column < self.fields.len()).collect();
        let position = |&column: &usize| match self.fields[column].origin {
            Origin::Stored(position) => Some(position),
            Origin::Partition(_) => None,
        };
        let mut stored: Vec<_> = columns.iter().filter_map(position).collect();
        stored.sort_unstable();
        stored.dedup();
        let block_rows = |row_bytes: usize| {
            (self.block_bytes / row_bytes.max(size_of::<f64>() * columns.len()).max(1))
                .clamp(1, MOST_BLOCK_ROWS)
        };
        let batches = match &self.store {
            Store::Parquet(file) => file.batches(&rows, &stored, block_rows)?,
            Store::Memory(batches) => {
                batches.slices(stored.clone(), block_rows(batches.bytes / self.rows.max(1)))
            }
        };
        let (frame, mut next_row) = (self.clone(), rows.start + 1);
        Ok(Box::new(batches.map(move |batch| {
            frame.file().map_or_else(|| Ok(frame.cancel.check()?), DataFile::go_on)?;
            let (batch, mut arrays) = (batch?, vec![None; frame.fields.len()]);
            let (first_row, rows) = (next_row, batch.num_rows());
            for &column in &columns {
                arrays[column] = match &frame.fields[column].origin {
                    Origin::Stored(at) => stored.binary_search(at).ok().map(|at| batch.column(at).clone()),
                    Origin::Partition(value) => {
                        Some(Arc::new(StringArray::from(vec![value.as_deref(); rows])) as ArrayRef)
                    }
                };
            }
            next_row += rows;
            Ok(Block { first_row, rows, arrays })
        })))
    }
}

fn fields(schema: &SchemaRef, mut partitions: Vec<Partition>) -> Result<Vec<Field>> {
    let width = schema.fields().len();
    ensure!(width > 0, "found no columns");
    ensure!(width <= limits::COLUMNS, "past the limit of {} columns", limits::COLUMNS);
    let pandas: serde_json::Value =
        schema.metadata().get("pandas").and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let entries = |key: &str| pandas[key].as_array().into_iter().flatten();
    let is_index = |name: &str| {
        name.starts_with("__index_level_")
            || entries("index_columns").any(|entry| entry.as_str() == Some(name))
    };
    let field =
        |name: String, data_type, origin| Field { is_index: is_index(&name), name, data_type, origin };
    partitions.retain(|partition| schema.fields().iter().all(|field| *field.name() != partition.column));
    let has_partitions = !partitions.is_empty();
    let partitions =
        partitions.into_iter().map(|it| field(it.column, DataType::Utf8, Origin::Partition(it.value)));
    let stored = schema.fields().iter().zip(0..);
    let stored = stored.map(|(it, at)| field(it.name().clone(), it.data_type().clone(), Origin::Stored(at)));
    let mut fields: Vec<_> = partitions.chain(stored).collect();
    if has_partitions {
        // pandas remembers where these columns stood.
        let place = |field: &Field| entries("columns").position(|entry| entry["field_name"] == *field.name);
        fields.sort_by_cached_key(place);
    }
    fields.sort_by_key(|field| !field.is_index);
    Ok(fields)
}
