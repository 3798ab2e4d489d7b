//! One row of a text file or of a frame, which the rest of this module reads alike.

use std::borrow::Cow;

use crate::cell::spelling::trim;
use crate::cell::tail::Tail;
use crate::cell::value::Value;
use crate::frames::column::Column;
use crate::text::row::Row;

pub trait Record {
    /// Its line or its row, from 1.
    fn line(&self) -> usize;

    /// Text has no spaces around it. A column past the last is empty.
    fn value(&self, column: usize) -> Value<'_>;

    /// The same with any spaces.
    fn written(&self, column: usize) -> Value<'_>;

    fn text(&self, column: usize) -> Cow<'_, str> {
        self.value(column).into_text()
    }

    /// For the quick ways to read a text file.
    fn tail(&self, _column: usize) -> Option<Tail> {
        None
    }

    /// The length of its cells and their ends, if it is text.
    fn text_bytes(&self) -> Option<usize> {
        None
    }
}

impl Record for Row {
    fn line(&self) -> usize {
        self.line
    }

    #[inline]
    fn value(&self, column: usize) -> Value<'_> {
        Value::Text(self.cell(column).into())
    }

    fn written(&self, column: usize) -> Value<'_> {
        Value::Text(Row::written(self, column).into())
    }

    #[inline]
    fn tail(&self, column: usize) -> Option<Tail> {
        Some(Row::tail(self, column))
    }

    fn text_bytes(&self) -> Option<usize> {
        Some(self.cells().map(|cell| cell.len() + 1).sum())
    }
}

pub struct FrameRow<'a, 'b> {
    pub columns: &'a [Option<Column<'b>>],
    /// The number of its block's first row, and its position there.
    pub first_row: usize,
    pub row: usize,
}

impl Record for FrameRow<'_, '_> {
    fn line(&self) -> usize {
        self.first_row + self.row
    }

    #[inline]
    fn value(&self, column: usize) -> Value<'_> {
        match self.written(column) {
            Value::Text(Cow::Borrowed(text)) => Value::Text(trim(text).into()),
            other => other,
        }
    }

    #[inline]
    fn written(&self, column: usize) -> Value<'_> {
        self.columns.get(column).and_then(Option::as_ref).map_or(Value::Missing, |column| column(self.row))
    }
}
