//! One table whose layout is known, and what only its rows can tell.

use std::ops::ControlFlow::{self, Break, Continue};

use anyhow::{Result, ensure};

use super::layout::Layout;
use super::number::{self, DecimalMark, Evidence};
use super::records::{Row, Rows};
use crate::console::{counted, note, quoted};
use crate::data::blocks::{Cutter, Part};
use crate::data::files::DataFile;
use crate::data::rows::is_more_than_stray;
use crate::data::text;

/// A column is judged by this many rows, and by as many more as it takes to see enough values.
const ROWS_TO_JUDGE_A_COLUMN: usize = 1000;
const VALUES_TO_JUDGE_A_COLUMN: usize = 50;

pub struct Table {
    pub file: DataFile,
    pub layout: Layout,
}

/// What a column's first cells hold.
#[derive(Default)]
struct Contents {
    values: usize,
    words: usize,
    has_list: bool,
    first_word: Option<String>,
}

impl Table {
    pub fn part(&self) -> Part {
        Part { file: self.file.clone(), separator: Some(self.layout.separator.clone()), row_bytes: 0 }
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

    pub fn location(&self, row: &Row, column: usize) -> String {
        self.location_in(row.line, column)
    }

    pub fn location_in(&self, line: usize, column: usize) -> String {
        let noun = if self.layout.is_criteo { "field" } else { "column" };
        let position = format!("line {line}, {noun} {}", column + 1);
        match self.layout.names.get(column).filter(|_| self.layout.has_header) {
            Some(name) => format!("{position} ({})", quoted(name)),
            None => position,
        }
    }

    /// Shows `visit` the rows of data until it has an answer. A fault just ends the search: it comes up
    /// again when the rows are parsed.
    fn search<T>(&self, visit: impl FnMut(&Row) -> ControlFlow<T>) -> Option<T> {
        self.try_search(visit).ok()?
    }

    fn try_search<T>(&self, mut visit: impl FnMut(&Row) -> ControlFlow<T>) -> Result<Option<T>> {
        let mut cutter = Cutter::new(&self.part())?;
        while let Some((first_line, bytes)) = cutter.next_block()? {
            let text = text::decode(&bytes, first_line)?.0;
            let mut rows = Rows::new(&text, first_line, &self.layout.separator);
            while let Some(row) = rows.next_row()? {
                if row.line < self.layout.first_data_line || row.used_width() == 0 || self.is_remark(row) {
                    continue;
                }
                ensure!(row.fits(self.layout.names.len()), "line {} has another width", row.line);
                if let Break(answer) = visit(row) {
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
        self.search(|row| {
            columns.iter().try_for_each(|&column| match number::evidence(row.cell(column)) {
                Evidence::Proves(mark) => Break(mark),
                Evidence::None | Evidence::Ambiguous => Continue(()),
            })
        })
    }

    /// Those of `columns` that hold text. A stray word does not make a column one of them.
    pub fn text_columns(&self, columns: &[usize], list_separator: Option<&str>) -> Vec<usize> {
        let mut contents: Vec<_> = columns.iter().map(|_| Contents::default()).collect();
        let (mut open, mut rows): (Vec<_>, _) = ((0..columns.len()).collect(), 0);
        self.search(|row| {
            rows += 1;
            open.retain(|&index| {
                let (cell, found) = (row.cell(columns[index]), &mut contents[index]);
                found.values += usize::from(!number::is_missing(cell));
                if number::is_word(cell) {
                    found.words += 1;
                    found.has_list |= list_separator.is_some_and(|separator| cell.contains(separator));
                    let place = || format!("{}: {}", self.location(row, columns[index]), quoted(cell));
                    found.first_word.get_or_insert_with(place);
                }
                rows < ROWS_TO_JUDGE_A_COLUMN || found.values < VALUES_TO_JUDGE_A_COLUMN
            });
            if open.is_empty() { Break(()) } else { Continue(()) }
        });
        let is_text = |found: &Contents| found.has_list || is_more_than_stray(found.words, found.values);
        let is_mixed =
            |found: &&Contents| is_text(found) && !found.has_list && 4 * found.words <= 3 * found.values;
        for found in contents.iter().filter(is_mixed) {
            note(format_args!(
                "warning: {}: {} is one of {} among {}, so the column is taken for text; \
                 --sparse confirms that, and --dense refuses them",
                self.file.name(),
                found.first_word.as_deref().unwrap_or_default(),
                counted(found.words, "word"),
                counted(found.values - found.words, "number"),
            ));
        }
        columns.iter().zip(&contents).filter(|(_, found)| is_text(found)).map(|(&column, _)| column).collect()
    }
}
