//! Finds the rows of data among the lines below a text table's header.

use std::sync::{Arc, OnceLock};

use anyhow::{Error, Result, anyhow, bail, ensure};
use oarlock_messages::quoted;

use super::file::{Table, totals_heading};
use crate::rows::raw::Tally;
use crate::text::row::Row;
use crate::text::splitter::{ESCAPES, Rows};

pub struct Lines {
    pub table: Arc<Table>,
    /// Predictions are pasted beside their rows, so a row with no values needs one too.
    pub keeps_empty_rows: bool,
    /// Whether it is a single column of text, in which a value may equal the column's name.
    pub is_lone_text: bool,
    /// Runs of format 1 took a backslash before a quote as it stood, and a row of totals as data.
    pub is_strict: bool,
    /// It is looked for when a blank line in a single column is first met.
    pub last_row_line: OnceLock<usize>,
    /// It is looked for when a block first ends in a row that starts as totals do.
    pub totals_line: OnceLock<Option<usize>>,
}

impl Lines {
    /// Shows `visit` each row of data in `text`, which holds whole records, and counts the other lines.
    #[inline]
    pub fn for_each_row(
        &self,
        text: &str,
        first_line: usize,
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<Tally> {
        let (layout, mut tally) = (&self.table.layout, Tally::default());
        let width = layout.names.len();
        let mut rows = Rows::new(text, first_line, &layout.separator);
        // In a single column, a blank line is an empty cell.
        rows.gives_blank_lines = width == 1;
        // The latest row, if it starts as totals do. Only for the last is it worth searching the file.
        let mut totals = None;
        while let Some(row) = rows.next_row()? {
            if row.line < layout.first_data_line {
                continue;
            }
            if row.used_width() == 0 && !self.is_empty_record(row) {
                tally.empty_rows += usize::from(row.width() > 0);
            } else if self.table.is_remark(row) && !(self.is_lone_text && row.width() == 1) {
                tally.remarks += 1;
            } else if row.has_escapes(width) && (self.is_strict || !row.fits(width)) {
                bail!("line {}: {ESCAPES}", row.line);
            } else {
                if row.used_width() > 0 {
                    totals = totals_heading(row).map(|heading| (row.line, quoted(heading)));
                }
                let is_ragged = !row.fits(width) && row.used_width() > 0;
                if let Err(error) = if is_ragged { Err(self.ragged(row)) } else { visit(row) } {
                    return self.refuse_totals(totals).and(Err(error));
                }
            }
        }
        self.refuse_totals(totals).map(|()| tally)
    }

    fn ragged(&self, row: &Row) -> Error {
        let (width, is_criteo) = (self.table.layout.names.len(), self.table.layout.is_criteo);
        let place = self.table.location(row, row.width().min(width));
        anyhow!(
            "{place}: expected {width} {}, found {}",
            if is_criteo { "fields" } else { "cells" },
            row.width()
        )
    }

    /// A spreadsheet's row of sums would be taken for one huge example. Rows to predict on may be so few that a
    /// category called "sum" comes only last.
    fn refuse_totals(&self, suspect: Option<(usize, String)>) -> Result<()> {
        let Some((line, heading)) = suspect.filter(|_| self.is_strict) else { return Ok(()) };
        let found = self.totals_line.get_or_init(|| self.table.totals_line(self.keeps_empty_rows));
        ensure!(
            *found != Some(line),
            "line {line}: the last row starts with {heading}, as a row of sums does: delete it"
        );
        Ok(())
    }

    /// Only the blank lines at the end of a single column are not rows.
    fn is_empty_record(&self, row: &Row) -> bool {
        let is_above_last = || row.line < *self.last_row_line.get_or_init(|| self.table.last_row_line());
        self.keeps_empty_rows && (row.width() > 0 || is_above_last())
    }
}
