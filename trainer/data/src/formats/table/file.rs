//! One table whose layout is known, and what only its rows can tell.

use std::ops::ControlFlow::{self, Break, Continue};

use anyhow::{Result, ensure};
use oarlock_messages::quoted;

use super::layout::Layout;
use crate::cell::number::{self, Amount, DecimalMark, Evidence};
use crate::text::blocks::{Block, TextFile};
use crate::text::row::Row;
use crate::text::splitter::Rows;

pub struct Table {
    pub file: TextFile,
    pub layout: Layout,
}

impl Table {
    /// A comment, or the header again, as files that were joined together have it.
    pub fn is_remark(&self, row: &Row) -> bool {
        let names = &self.layout.names;
        let repeats_header = || names.iter().zip(row.cells()).all(|(name, cell)| name == cell);
        match row.fits(names.len()) {
            true => self.layout.has_header && repeats_header() && row.cells().any(number::is_word),
            false => row.is_comment(),
        }
    }

    pub fn location(&self, row: &Row, column: usize) -> String {
        let noun = if self.layout.is_criteo { "field" } else { "column" };
        let position = format!("line {}, {noun} {}", row.line, column + 1);
        match self.layout.names.get(column).filter(|_| self.layout.has_header) {
            Some(name) => format!("{position} ({})", quoted(name)),
            None => position,
        }
    }

    /// Shows `visit` the rows of data until it has an answer. A fault just ends the search: it comes up
    /// again when the rows are parsed.
    pub fn search<T>(&self, visit: impl FnMut(&Row) -> ControlFlow<T>) -> Option<T> {
        self.try_search(visit).ok()?
    }

    fn try_search<T>(&self, mut visit: impl FnMut(&Row) -> ControlFlow<T>) -> Result<Option<T>> {
        self.for_each_row(|row| {
            if row.used_width() == 0 || self.is_remark(row) {
                return Ok(Continue(()));
            }
            ensure!(row.fits(self.layout.names.len()), "line {} has another width", row.line);
            Ok(visit(row))
        })
    }

    fn for_each_row<T>(&self, mut visit: impl FnMut(&Row) -> Result<ControlFlow<T>>) -> Result<Option<T>> {
        for block in self.file.blocks()? {
            let Block { text, first_line, .. } = block?;
            let mut rows = Rows::new(&text, first_line, &self.layout.separator);
            while let Some(row) = rows.next_row()? {
                if row.line >= self.layout.first_data_line
                    && let Break(answer) = visit(row)?
                {
                    return Ok(Some(answer));
                }
            }
        }
        Ok(None)
    }

    /// Whether there is anything below the header, if only a fault.
    pub fn has_rows(&self) -> bool {
        !matches!(self.try_search(|_| Break(())), Ok(None))
    }

    /// The mark of the first number in these columns that can be read only one way.
    pub fn find_decimal_mark(&self, columns: &[usize]) -> Option<DecimalMark> {
        let evidence = |cell: &str| {
            let amount = number::is_word(cell).then(|| Amount::read(cell)).flatten();
            number::evidence(amount.as_ref().map_or(cell, |amount| &amount.number))
        };
        self.search(|row| {
            columns.iter().try_for_each(|&column| match evidence(row.cell(column)) {
                Evidence::Proves(mark) => Break(mark),
                Evidence::None | Evidence::Ambiguous => Continue(()),
            })
        })
    }

    /// The line on which the last row starts.
    pub fn last_row_line(&self) -> usize {
        let mut last = 0;
        // A fault comes up again when the rows are parsed.
        let _ = self.for_each_row(|row| {
            last = if self.is_remark(row) { last } else { row.line };
            Ok(Continue::<()>(()))
        });
        last
    }
}
