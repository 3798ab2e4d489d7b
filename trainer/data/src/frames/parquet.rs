//! One Parquet file, of which only the footer and a page of each column are in memory at a time.

use std::cell::Cell;
use std::iter;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anyhow::{Context, Result, anyhow, ensure};
use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::ParquetMetaData;

use super::pages::Pages;
use crate::limits;
use crate::text::files::DataFile;
use crate::text::pieces::Pieces;
use crate::workers::Stream;

const DAMAGED: &str = "not a Parquet file, or a truncated or damaged one";

pub struct ParquetFile {
    pub schema: SchemaRef,
    pub rows: usize,
    pub bytes: u64,
    pub stored: DataFile,
    /// The footer is at the end, so a pipe or a gzip file is copied. Others are opened for each reading, as a
    /// folder may have more of them than a process can keep open.
    copy: Option<Pieces>,
}

impl ParquetFile {
    pub fn open(stored: &DataFile) -> Result<Self> {
        let copy = stored.open_plain()?.is_none().then(|| stored.copy(u64::MAX)).transpose()?;
        let (pages, footer) = read_footer(stored, copy.as_ref())?;
        let (schema, rows) = (footer.schema().clone(), count_rows(footer.metadata(), pages.length)?);
        Ok(Self { schema, rows, bytes: pages.length, stored: stored.clone(), copy })
    }

    /// The `wanted` rows of these columns, which ascend. `batch_rows` is told what a row takes in memory.
    pub fn batches(
        &self,
        wanted: &Range<usize>,
        columns: &[usize],
        batch_rows: impl Fn(usize) -> usize,
    ) -> Result<Stream<RecordBatch>> {
        let (mut pages, footer) = read_footer(&self.stored, self.copy.as_ref())?;
        let rows = count_rows(footer.metadata(), pages.length)?;
        ensure!(*footer.schema() == self.schema && rows == self.rows, "it has changed since it was opened");
        let mask = ProjectionMask::roots(footer.parquet_schema(), columns.iter().copied());
        let mut row_bytes = 0;
        for group in footer.metadata().row_groups() {
            let chunks = group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
            let mut of_row = 0usize;
            for (_, chunk) in chunks {
                pages.most_bytes = pages.most_bytes.max(chunk.uncompressed_size());
                // A dictionary makes lists and long texts look smaller than they are.
                let values =
                    chunk.num_values().saturating_mul(chunk.column_descr().type_length().max(8).into());
                let texts = chunk.unencoded_byte_array_data_bytes().unwrap_or_default();
                let bytes = chunk.uncompressed_size().max(values).max(texts) / group.num_rows().max(1);
                of_row = of_row.saturating_add(bytes as usize);
            }
            row_bytes = of_row.max(row_bytes);
        }
        let (groups, skipped) = groups_with(footer.metadata(), wanted);
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(pages, footer);
        if wanted.len() < rows {
            builder = builder.with_row_groups(groups).with_offset(skipped).with_limit(wanted.len());
        }
        let expected = wanted.len();
        let builder = builder.with_projection(mask).with_batch_size(batch_rows(row_bytes));
        let (mut reader, mut seen) = (Some(guarded(|| Ok(builder.build()?))?), 0);
        let mut next = move || {
            let Some(mut open) = reader.take() else { return Ok(None) };
            let batch = guarded(|| Ok(open.next().transpose()?))?;
            seen += batch.as_ref().map_or(0, RecordBatch::num_rows);
            let is_right = if batch.is_some() { seen <= expected } else { seen == expected };
            ensure!(is_right, "{DAMAGED} (its columns do not have the {rows} rows that it tells of)");
            reader = batch.is_some().then_some(open);
            Ok(batch)
        };
        Ok(Box::new(iter::from_fn(move || next().transpose())))
    }
}

/// The row groups that hold any of the `wanted` rows, and how many rows they have before those.
fn groups_with(footer: &ParquetMetaData, wanted: &Range<usize>) -> (Vec<usize>, usize) {
    let (mut groups, mut skipped, mut start) = (Vec::new(), 0, 0);
    for (index, group) in footer.row_groups().iter().enumerate() {
        let end = start + group.num_rows() as usize;
        if start < wanted.end && wanted.start < end {
            groups.push(index);
            skipped += wanted.start.saturating_sub(start);
        }
        start = end;
    }
    (groups, skipped)
}

fn read_footer(stored: &DataFile, copy: Option<&Pieces>) -> Result<(Pages, ArrowReaderMetadata)> {
    let open = || stored.open_plain()?.context("it has changed since it was opened");
    let pages = Pages::new(copy.cloned().map_or_else(open, Ok)?)?;
    let footer = guarded(|| Ok(ArrowReaderMetadata::load(&pages, ArrowReaderOptions::new())?))?;
    let fields = footer.schema().fields().iter().map(|field| without_odd_dictionary(field));
    let plain = Schema::new_with_metadata(Vec::from_iter(fields), footer.schema().metadata().clone());
    if plain == **footer.schema() {
        return Ok((pages, footer));
    }
    let options = ArrowReaderOptions::new().with_schema(plain.into());
    Ok((pages, guarded(|| Ok(ArrowReaderMetadata::try_new(footer.metadata().clone(), options)?))?))
}

/// pandas notes a category as a dictionary whatever it holds, but the decoder cannot make one of every type.
fn without_odd_dictionary(field: &Field) -> Field {
    match field.data_type() {
        DataType::Dictionary(_, values)
            if matches!(**values, DataType::Boolean | DataType::Null | DataType::Float16)
                || values.is_decimal() =>
        {
            field.clone().with_data_type((**values).clone())
        }
        _ => field.clone(),
    }
}

/// Also checks the sizes that memory is reserved by.
fn count_rows(footer: &ParquetMetaData, file_bytes: u64) -> Result<usize> {
    let mut rows = 0i64;
    for group in footer.row_groups() {
        for chunk in group.columns() {
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
            let end = start.checked_add(chunk.compressed_size()).filter(|&end| 0 <= start && start <= end);
            let column = chunk.column_descr();
            ensure!(
                end.is_some_and(|end| end as u64 <= file_bytes)
                    && (0..=chunk.num_values()).contains(&group.num_rows())
                    && chunk.uncompressed_size() >= 0
                    && i64::from(column.type_length()) <= limits::FIELD_BYTES as i64,
                "{DAMAGED} (the sizes of the column {} cannot be right)",
                column.path()
            );
        }
        rows = rows.saturating_add(group.num_rows());
    }
    ensure!(rows == footer.file_metadata().num_rows(), "{DAMAGED} (its counts of rows disagree)");
    usize::try_from(rows).context(DAMAGED)
}

/// The decoders panic on some damaged pages. That becomes an error like their others, and is not printed.
fn guarded<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local!(static IS_DECODING: Cell<bool> = const { Cell::new(false) });
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_DECODING.get() {
                usual(info)
            }
        }));
    });
    IS_DECODING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(false);
    match outcome {
        Ok(result) => result.map_err(|error| anyhow!("{DAMAGED} ({error})")),
        Err(_) => Err(anyhow!("{DAMAGED} (its contents cannot be decoded)")),
    }
}
