//! Works out a table's separator, width and header from its first rows.

use std::cmp::Reverse;

use anyhow::{Result, bail};

use super::number::{is_missing, is_number, is_word};
use super::text::{Row, Rows, Separator, squeeze_blanks};
use crate::console::quoted;
use crate::data::options::DialectOptions;

const SAMPLE_ROWS: usize = 100;
/// pandas names unnamed columns 0, 1, 2 and so on. Fewer than this many may well be data.
const SHORTEST_NUMBERED_HEADER: usize = 5;

pub struct Layout {
    pub separator: Separator,
    /// The header's cells, or "1", "2", ... if there is none.
    pub names: Vec<String>,
    pub has_header: bool,
    /// Data starts on this line or later.
    pub first_data_line: usize,
    /// Titles and comments above the table.
    pub skipped_rows: usize,
}

/// The first rows of a text, split one way.
struct Sample {
    separator: Separator,
    rows: Vec<Row>,
    /// The width that most rows have, and how many have it.
    width: usize,
    fitting_rows: usize,
}

impl Sample {
    fn new(text: &str, separator: Separator) -> Self {
        let mut reader = Rows::new(text, separator);
        // A fault here comes up again, with the right separator, when the rows are read.
        let rows: Vec<_> =
            std::iter::from_fn(|| reader.next_row().ok()?.cloned()).take(SAMPLE_ROWS).collect();
        let fitting = |width| rows.iter().filter(|row| row.fits(width) && !row.is_comment()).count();
        let widths = rows.iter().map(Row::used_width).filter(|&width| width > 1);
        // On a tie the earliest row decides, so that a header outweighs one ragged row.
        let width = widths.min_by_key(|&width| Reverse(fitting(width))).unwrap_or(1);
        Self { separator, width, fitting_rows: fitting(width), rows }
    }

    /// Whether the separator splits the table's body, and not only a title.
    fn splits(&self) -> bool {
        let split_rows = self.rows.iter().filter(|row| row.width() > 1).count();
        let ends_split = self.rows.last().is_some_and(|row| row.fits(self.width));
        self.width > 1 && (ends_split || split_rows * 2 >= self.rows.len())
    }

    fn numbers(&self) -> usize {
        self.rows.iter().flat_map(Row::cells).filter(|cell| is_number(cell)).count()
    }
}

/// Finds the layout, or none if the text has no rows. A blank-separated `text` is rewritten for the parser.
pub fn detect(text: &mut String, options: &DialectOptions) -> Result<Option<Layout>> {
    let separator = options.separator.unwrap_or_else(|| guess_separator(text));
    if separator == Separator::BLANKS {
        *text = squeeze_blanks(text);
    }
    let sample = Sample::new(text, separator);
    let (rows, mut width) = (&sample.rows, if sample.splits() { sample.width } else { 1 });
    if rows.is_empty() {
        Rows::new(text, separator).next_row()?;
        return Ok(None);
    }
    let mut top = top_row(rows, width);
    let has_header = match options.header {
        Some(given) => given,
        None => is_header(&rows[top], &rows[top + 1..], width)?,
    };
    // Anything may stand above a header except data; above data, only what is plainly a note.
    let is_content = |row: &Row| !is_note(row) && (!has_header || row.cells().all(|cell| !is_word(cell)));
    if let Some(first) = rows[..top].iter().position(is_content) {
        top = first;
        if !has_header && rows[top].cells().all(is_word) {
            // A header of the wrong width. Reading goes on to report the first row that disagrees with it.
            width = rows[top].used_width();
            return Ok(Some(layout(&sample, top, width, options.header != Some(false))));
        }
        return Ok(Some(layout(&sample, top, width, false)));
    }
    // numpy writes its header as a comment.
    if !has_header && options.header.is_none() && top > 0 && is_commented_header(&rows[top - 1], width) {
        return Ok(Some(layout(&sample, top - 1, width, true)));
    }
    Ok(Some(layout(&sample, top, width, has_header)))
}

fn layout(sample: &Sample, top: usize, width: usize, has_header: bool) -> Layout {
    let row = &sample.rows[top];
    let mut names: Vec<_> = match has_header {
        true => {
            row.cells().skip(usize::from(is_set_apart(row, width))).take(width).map(str::to_owned).collect()
        }
        false => (1..=width).map(|number| number.to_string()).collect(),
    };
    if let Some(name) = names[0].strip_prefix("# ") {
        names[0] = name.trim().to_owned();
    }
    let first_data_line = row.line + usize::from(has_header);
    Layout { separator: sample.separator, names, has_header, first_data_line, skipped_rows: top }
}

fn guess_separator(text: &str) -> Separator {
    let candidates = [Separator::COMMA, Separator::BAR, Separator::SEMICOLON, Separator::TAB];
    let samples = candidates.map(|separator| Sample::new(text, separator));
    // Decimal commas split every row evenly too, but leave fewer cells that are numbers.
    let best = samples.iter().filter(|sample| sample.splits()).max_by_key(|s| (s.fitting_rows, s.numbers()));
    if let Some(sample) = best {
        return sample.separator;
    }
    let head: String = text.split_inclusive('\n').take(SAMPLE_ROWS).collect();
    let blanks = Sample::new(&squeeze_blanks(&head), Separator::BLANKS);
    if blanks.splits() && blanks.fitting_rows > 1 { Separator::BLANKS } else { Separator::COMMA }
}

/// The first row that can be the header or data: of the table's width, and more than half filled.
fn top_row(rows: &[Row], width: usize) -> usize {
    let filled = |row: &Row| row.cells().filter(|cell| !cell.is_empty()).count();
    // "#" also heads a column of row numbers.
    let is_remark = |row: &Row| row.is_comment() && !(row.cell(0) == "#" && row.cells().skip(1).all(is_word));
    let starts_table = |row: &Row| row.fits(width) && filled(row) * 2 > width && !is_remark(row);
    rows.iter().position(starts_table).unwrap_or(0)
}

/// A comment, or a title in one cell.
fn is_note(row: &Row) -> bool {
    row.is_comment() || (row.used_width() == 1 && is_word(row.cell(0)))
}

/// Whether a blank separator has made a cell of the comment sign.
fn is_set_apart(row: &Row, width: usize) -> bool {
    row.cell(0) == "#" && row.used_width() == width + 1
}

fn is_commented_header(row: &Row, width: usize) -> bool {
    row.is_comment() && (row.used_width() == width || is_set_apart(row, width)) && row.cells().all(is_word)
}

/// A header has words above columns of numbers.
fn is_header(row: &Row, below: &[Row], width: usize) -> Result<bool> {
    if row.cells().any(|cell| cell.eq_ignore_ascii_case("label")) {
        return Ok(true);
    }
    let is_numeric = |&column: &usize| {
        let known = || below.iter().map(|row| row.cell(column)).filter(|cell| !is_missing(cell));
        known().filter(|cell| !is_word(cell)).count() * 2 > known().count()
    };
    let above_numbers: Vec<_> = (0..width).filter(is_numeric).map(|column| row.cell(column)).collect();
    if above_numbers.is_empty() {
        return Ok(!row.cells().any(is_number));
    }
    let words: Vec<_> = above_numbers.iter().filter(|cell| is_word(cell)).collect();
    let numbers: Vec<_> = above_numbers.iter().filter(|cell| is_number(cell)).collect();
    let counts_from_zero = numbers.iter().zip(0usize..).all(|(cell, index)| **cell == index.to_string());
    match words.first() {
        None => Ok(counts_from_zero && numbers.len() >= SHORTEST_NUMBERED_HEADER),
        Some(_) if words.len() > numbers.len() || (counts_from_zero && numbers.len() > 1) => Ok(true),
        Some(word) => bail!(
            "line {}: cannot tell a header from data, as {} stands among numbers: \
             correct it, or pass --header yes or --header no",
            row.line,
            quoted(word)
        ),
    }
}
