//! One table whose layout is known, and what only its rows can tell.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use oarlock_messages::{Cancelled, quoted};

use super::layout::Layout;
use super::record::{FrameRow, Record};
use crate::cell::number::{self, Amount, DecimalMark, Evidence};
use crate::frames::Frame;
use crate::frames::column::Type;
use crate::text::blocks::{Block, TextFile};
use crate::text::row::Row;
use crate::text::splitter::Rows;

pub struct Table {
    pub body: Body,
    pub layout: Layout,
}

pub enum Body {
    Text(TextFile),
    Frame(Arc<Frame>),
}

impl Table {
    pub fn of_frame(frame: &Arc<Frame>) -> Self {
        let layout = Layout::of_names(frame.fields.iter().map(|field| field.name.clone()).collect());
        Self { body: Body::Frame(frame.clone()), layout }
    }

    pub fn name(&self) -> String {
        match &self.body {
            Body::Text(file) => file.name(),
            Body::Frame(frame) => frame.name.clone(),
        }
    }

    pub fn frame(&self) -> Option<&Arc<Frame>> {
        if let Body::Frame(frame) = &self.body { Some(frame) } else { None }
    }

    pub fn column_type(&self, column: usize) -> Type {
        self.frame().and_then(|frame| frame.fields.get(column)).map_or(Type::Unknown, |field| field.kind())
    }

    /// About the length of its text. A frame counts eight bytes a cell, however well it is packed.
    pub fn bytes(&self) -> u64 {
        match &self.body {
            Body::Text(file) => file.stored.bytes,
            Body::Frame(frame) => (frame.rows as u64).saturating_mul(8 * frame.fields.len() as u64),
        }
    }

    /// A comment, or the header again, as files that were joined together have it.
    pub fn is_remark(&self, row: &Row) -> bool {
        let names = &self.layout.names;
        let repeats_header = || names.iter().zip(row.cells()).all(|(name, cell)| name == cell);
        match row.fits(names.len()) {
            true => self.layout.has_header && repeats_header() && row.cells().any(number::is_word),
            false => row.is_comment(),
        }
    }

    pub fn location(&self, row: &impl Record, column: usize) -> String {
        let name = self.layout.names.get(column).filter(|_| self.layout.has_header).map(|name| quoted(name));
        let (line, noun) = (row.line(), if self.layout.is_criteo { "field" } else { "column" });
        match name {
            Some(name) if self.frame().is_some() => format!("row {line}, column {name}"),
            Some(name) => format!("line {line}, {noun} {} ({name})", column + 1),
            None => format!("line {line}, {noun} {}", column + 1),
        }
    }

    /// Shows `visit` the rows of data, of which it may read these columns, until it has an answer. A fault in
    /// a text just ends the search: it comes up again when the rows are parsed.
    pub fn search<T>(
        &self,
        columns: &[usize],
        mut visit: impl FnMut(&dyn Record) -> ControlFlow<T>,
    ) -> Result<Option<T>> {
        let Some(frame) = self.frame() else {
            return self
                .search_text(visit)
                .or_else(|it| if it.is::<Cancelled>() { Err(it) } else { Ok(None) });
        };
        for block in frame.blocks(columns)? {
            let block = block?;
            let (columns, first_row) = (&block.columns(), block.first_row);
            if let Break(answer) =
                (0..block.rows).try_for_each(|row| visit(&FrameRow { columns, first_row, row }))
            {
                return Ok(Some(answer));
            }
        }
        Ok(None)
    }

    fn search_text<T>(&self, mut visit: impl FnMut(&dyn Record) -> ControlFlow<T>) -> Result<Option<T>> {
        self.for_each_line(|row| {
            if row.used_width() == 0 || self.is_remark(row) {
                return Ok(Continue(()));
            }
            ensure!(row.fits(self.layout.names.len()), "line {} has another width", row.line);
            Ok(visit(row))
        })
    }

    fn for_each_line<T>(&self, mut visit: impl FnMut(&Row) -> Result<ControlFlow<T>>) -> Result<Option<T>> {
        let Body::Text(file) = &self.body else { return Ok(None) };
        for block in file.blocks()? {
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
        self.frame()
            .map_or_else(|| !matches!(self.search_text(|_| Break(())), Ok(None)), |frame| frame.rows > 0)
    }

    /// The mark of the first number in these columns that can be read only one way.
    pub fn find_decimal_mark(&self, columns: &[usize]) -> Option<DecimalMark> {
        let evidence = |cell: &str| {
            let amount = number::is_word(cell).then(|| Amount::read(cell)).flatten();
            number::evidence(amount.as_ref().map_or(cell, |amount| &amount.number))
        };
        let found = self.search(columns, |row| {
            columns.iter().try_for_each(|&column| match evidence(&row.text(column)) {
                Evidence::Proves(mark) => Break(mark),
                Evidence::None | Evidence::Ambiguous => Continue(()),
            })
        });
        // A fault comes up again when these columns are parsed.
        found.ok()?
    }

    /// The line on which the last row starts.
    pub fn last_row_line(&self) -> usize {
        let mut last = 0;
        // A fault comes up again when the rows are parsed.
        let _ = self.for_each_line(|row| {
            last = if self.is_remark(row) { last } else { row.line };
            Ok(Continue::<()>(()))
        });
        last
    }

    /// The line of the last row, if that alone has a [`totals_heading`], below at least two others. If it
    /// `needs_proof`, the row must also have an empty cell, or a column's sum.
    pub fn totals_line(&self, needs_proof: bool) -> Option<usize> {
        let (mut above, mut sums, mut found) = (0, vec![0.0; self.layout.names.len()], None);
        let is_followed = self.for_each_line(|row| {
            if row.used_width() == 0 || self.is_remark(row) {
                return Ok(Continue(()));
            }
            if found.is_some() {
                return Ok(Break(()));
            }
            let numbers = row.cells().map(number::parse_either).zip(&mut sums);
            if totals_heading(row).is_none() {
                above += 1;
                numbers.for_each(|(number, sum)| *sum += number.filter(|it| it.is_finite()).unwrap_or(0.0));
            } else {
                let is_near = |number: f64, sum: f64| (number - sum).abs() < 1e-3 * sum.abs();
                let has_sum =
                    numbers.into_iter().any(|(number, sum)| number.is_some_and(|it| is_near(it, *sum)));
                found = Some((row.line, !needs_proof || has_sum || row.cells().any(str::is_empty)));
            }
            Ok(Continue(()))
        });
        let (line, is_proven) = found?;
        (is_proven && above >= 2 && matches!(is_followed, Ok(None))).then_some(line)
    }
}

/// The row's first value, if a spreadsheet's row of sums would start so.
#[inline]
pub fn totals_heading(row: &Row) -> Option<&str> {
    let first = row.cells().find(|cell| !cell.is_empty())?;
    let word = first.strip_suffix(':').unwrap_or(first);
    ["total", "totals", "grand total", "sum"].iter().any(|it| word.eq_ignore_ascii_case(it)).then_some(first)
}

/// Shows `visit` a column's cells until it has seen enough. Each table comes with its position of the column.
pub fn search_column<'a>(
    tables: impl IntoIterator<Item = (&'a Table, usize)>,
    mut visit: impl FnMut(&str) -> ControlFlow<()>,
) -> Result<()> {
    for (table, column) in tables {
        if table.search(&[column], |row| visit(&row.text(column))).with_context(|| table.name())?.is_some() {
            break;
        }
    }
    Ok(())
}
