//! The columns that are copied beside predictions.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::builder::LargeStringBuilder;
use arrow_array::{ArrayRef, LargeStringArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use oarlock_messages::listed;

use super::body::Lines;
use super::file::{Body, Table};
use crate::cell::value::Value;
use crate::columns::header::Header;
use crate::frames::{Frame, column};
use crate::text::blocks::{self, TextFile};
use crate::workers::{self, Stream};

/// Some of the data's columns, for the rows that get a prediction.
pub struct KeptColumns {
    /// Their names and types. Text is `LargeUtf8`.
    pub schema: SchemaRef,
    /// All the rows, in order.
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
}

/// `lists` name columns of the first file, which go by `names`. With `keeps_types`, a column is made text only
/// if it has no one type in all files.
pub fn open(files: Vec<Lines>, names: &[String], lists: &[String], keeps_types: bool) -> Result<KeptColumns> {
    let (mut chosen, first) = (Vec::new(), files[0].table.clone());
    for column in Header::of_table(names).columns(lists)? {
        chosen.extend((!chosen.contains(&column)).then_some(column));
    }
    let find = |table: &Table| -> Result<Vec<usize>> {
        let own = &table.layout.names;
        if *own == first.layout.names || !(table.layout.has_header && first.layout.has_header) {
            return Ok(chosen.clone());
        }
        let header = Header::of_table(own);
        let absent =
            |column: usize| format!("expected a column {}, found {}", listed([&names[column]]), listed(own));
        chosen.iter().map(|&column| header.find(&names[column])?.with_context(|| absent(column))).collect()
    };
    let positions = files.iter().map(|file| find(&file.table).with_context(|| file.table.name()));
    let positions = positions.collect::<Result<Vec<_>>>()?;
    let field = |(index, &column): (usize, &usize)| {
        let mut types = files.iter().zip(&positions).map(|(file, columns)| {
            Some(&file.table.frame().filter(|_| keeps_types)?.fields[columns[index]].data_type)
        });
        let shared = types.next().flatten().filter(|&first| types.all(|other| other == Some(first)));
        Field::new(&names[column], shared.cloned().unwrap_or(DataType::LargeUtf8), true)
    };
    let schema = Arc::new(Schema::new(chosen.iter().enumerate().map(field).collect::<Vec<_>>()));
    let (mut texts, mut frames) = (Vec::new(), Vec::new());
    for (file, columns) in files.iter().zip(&positions) {
        match &file.table.body {
            Body::Text(text) => texts.push(text.clone()),
            Body::Frame(frame) => frames.push((frame.clone(), columns.clone())),
        }
    }
    let batches = match frames.is_empty() {
        true => of_texts(texts, files.into_iter().zip(positions).collect(), schema.clone())?,
        false => of_frames(frames, schema.clone()),
    };
    Ok(KeptColumns { schema, batches })
}

fn of_texts(
    files: Vec<TextFile>,
    lines: Vec<(Lines, Vec<usize>)>,
    schema: SchemaRef,
) -> Result<Stream<RecordBatch>> {
    blocks::map(files, move |file, block| {
        let (lines, columns) = &lines[file];
        let mut texts = Vec::from_iter(columns.iter().map(|_| LargeStringBuilder::new()));
        lines.for_each_row(&block.text, block.first_line, |row| {
            for (texts, &column) in texts.iter_mut().zip(columns) {
                texts.append_option(Some(row.written(column)).filter(|cell| !cell.is_empty()));
            }
            Ok(())
        })?;
        let arrays = texts.iter_mut().map(|texts| Arc::new(texts.finish()) as ArrayRef);
        Ok(RecordBatch::try_new(schema.clone(), arrays.collect())?)
    })
}

fn of_frames(frames: Vec<(Arc<Frame>, Vec<usize>)>, schema: SchemaRef) -> Stream<RecordBatch> {
    let blocks = workers::chained(frames.clone(), |it| it.0.name.clone(), |it| it.0.blocks(&it.1));
    Box::new(blocks.map(move |block| {
        let (index, block) = block?;
        let (frame, columns) = &frames[index];
        let arrays = columns.iter().filter_map(|&column| block.arrays[column].as_ref());
        let convert =
            |(array, field): (&ArrayRef, &Arc<Field>)| match array.data_type() == field.data_type() {
                true => Ok(array.clone()),
                false => as_text(array)
                    .with_context(|| format!("{}: --keep {}", frame.name, listed([field.name()]))),
            };
        Ok(RecordBatch::try_new(
            schema.clone(),
            arrays.zip(schema.fields()).map(convert).collect::<Result<_>>()?,
        )?)
    }))
}

fn as_text(array: &ArrayRef) -> Result<ArrayRef> {
    let text = |value| match value {
        Value::Missing => Ok(None),
        Value::Unreadable(what) => {
            anyhow::bail!("{what} has no text: it can be kept only in a .parquet file")
        }
        other => Ok(Some(other.into_text())),
    };
    Ok(Arc::new((0..array.len()).map(column::read(array)).map(text).collect::<Result<LargeStringArray>>()?))
}
