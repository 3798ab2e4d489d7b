//! Works out a table's separator, width and header from its first rows.

use std::cmp::Reverse;
use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use oarlock_messages::quoted;

use super::dialect::Dialect;
use crate::cell::number::{is_gap, is_number, is_word};
use crate::cell::spelling::plain_name;
use crate::columns::roles::is_more_than_stray;
use crate::options::DialectOptions;
use crate::text::blocks::Head;
use crate::text::row::Row;
use crate::text::separator::Separator;
use crate::text::splitter::Rows;

const SAMPLE_ROWS: usize = 100;
/// pandas names unnamed columns 0, 1, 2 and so on. Fewer than this many may well be data.
const SHORTEST_NUMBERED_HEADER: usize = 5;

pub struct Layout {
    pub separator: Separator,
    /// The header's cells, or "1", "2", ... if there is none.
    pub names: Vec<String>,
    pub has_header: bool,
    pub is_criteo: bool,
    /// Data starts on this line or later.
    pub first_data_line: usize,
    /// Titles and comments above the table.
    pub skipped_rows: usize,
}

impl Layout {
    /// For a frame, which has no lines.
    pub fn of_names(names: Vec<String>) -> Self {
        let separator = Separator::COMMA;
        Self { separator, names, has_header: true, is_criteo: false, first_data_line: 1, skipped_rows: 0 }
    }
}

/// What is known before a file is looked at.
pub struct Hints<'a> {
    pub options: &'a DialectOptions,
    pub dialect: &'a Dialect,
    /// The columns of the training data, or else of the folder's first file. Empty if there is neither.
    pub names: &'a [String],
    /// Whether those columns had a header.
    pub had_header: Option<bool>,
}

/// The first rows that have a value. A fault ends them, and comes up again when the rows are read.
pub fn first_rows(text: &str, separator: &Separator) -> Vec<Row> {
    let mut reader = Rows::new(text, 1, separator);
    let rows = std::iter::from_fn(|| reader.next_row().ok()?.cloned());
    rows.filter(|row| row.used_width() > 0).take(SAMPLE_ROWS).collect()
}

/// Why [`first_rows`] found none: a fault, or an empty file.
pub fn no_rows(head: &Head, separator: &Separator) -> Result<Option<Layout>> {
    let mut rows = Rows::new(&head.text, 1, separator);
    while rows.next_row()?.is_some() {}
    ensure!(head.is_whole_file, "expected a table, found only empty lines at the file's start");
    Ok(None)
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
        let rows = first_rows(text, &separator);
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

/// Finds the layout, or none if the text has no rows.
pub fn detect(head: &Head, hints: &Hints) -> Result<Option<Layout>> {
    let options = hints.options;
    let separator = options.separator.clone().unwrap_or_else(|| guess_separator(&head.text, hints));
    let sample = Sample::new(&head.text, separator);
    let (rows, mut width) = (&sample.rows, if sample.splits() { sample.width } else { 1 });
    if rows.is_empty() {
        return no_rows(head, &sample.separator);
    }
    // With no header, only the model knows of a last column that starts out empty.
    if hints.names.len() > width
        && rows.iter().all(|row| row.width() == hints.names.len())
        && !is_header(&rows[0], &rows[1..], width, hints).unwrap_or(true)
    {
        width = hints.names.len();
    }
    let mut top = top_row(rows, width);
    let has_header = match options.header {
        Some(given) => given,
        None => is_header(&rows[top], &rows[top + 1..], width, hints)?,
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
    // With nothing else above them, a table's first rows may be empty ones.
    let first_data_line = if !has_header && top == 0 { 1 } else { row.line + usize::from(has_header) };
    Layout {
        separator: sample.separator.clone(),
        names,
        has_header,
        is_criteo: false,
        first_data_line,
        skipped_rows: top,
    }
}

fn guess_separator(text: &str, Hints { dialect, names, had_header, .. }: &Hints) -> Separator {
    // Below a lone name that the model knows, spaces and bars are part of the cells.
    let first_line = plain_name(text.lines().next().unwrap_or_default().trim_matches('"'));
    if *had_header == Some(true)
        && !first_line.is_empty()
        && names.iter().any(|name| plain_name(name) == first_line)
        && first_rows(text, &Separator::COMMA).iter().all(|row| row.width() == 1)
    {
        return Separator::COMMA;
    }
    let usual = [Separator::COLONS, Separator::COMMA, Separator::BAR, Separator::SEMICOLON, Separator::TAB];
    let candidates = usual.into_iter().chain(dialect.separator.clone());
    let samples = candidates.map(|separator| Sample::new(text, separator)).filter(Sample::splits);
    let splits_lists = |sample: &Sample| dialect.list_separator.as_deref() == Some(sample.separator.as_str());
    // Decimal commas split every row evenly too, but leave fewer cells that are numbers.
    let best = samples.max_by_key(|sample| (sample.fitting_rows, !splits_lists(sample), sample.numbers()));
    if let Some(sample) = best {
        return sample.separator;
    }
    let blanks = Sample::new(text, Separator::BLANKS);
    if blanks.splits() && blanks.fitting_rows > 1 { Separator::BLANKS } else { Separator::COMMA }
}

/// The first row that can be the header or data: of the table's width, and more than half filled.
fn top_row(rows: &[Row], width: usize) -> usize {
    let filled = |row: &Row| row.cells().filter(|cell| !cell.is_empty()).count();
    // "#" also heads a column of row numbers.
    let is_heading = |row: &Row| row.cell(0) == "#" && row.cells().skip(1).all(is_word);
    // In a first column of text, it starts colours and tags.
    let holds_text = rows.last().is_some_and(|row| is_word(row.cell(0)));
    let is_value = |row: &Row| holds_text && !row.cell(0).contains(' ') && row.cells().any(is_number);
    let is_remark = |row: &Row| row.is_comment() && !is_heading(row) && !is_value(row);
    let starts_table = |row: &Row| row.fits(width) && filled(row) * 2 > width && !is_remark(row);
    rows.iter().position(starts_table).unwrap_or(0)
}

/// A comment, or a title in one cell.
pub fn is_note(row: &Row) -> bool {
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
fn is_header(row: &Row, below: &[Row], width: usize, hints: &Hints) -> Result<bool> {
    if row.cells().any(|cell| cell.eq_ignore_ascii_case("label")) {
        return Ok(true);
    }
    if hints.had_header == Some(true) {
        let names: HashSet<_> =
            hints.names.iter().filter(|name| !name.is_empty()).map(|name| plain_name(name)).collect();
        let matches: HashSet<_> = row.cells().map(plain_name).filter(|name| names.contains(name)).collect();
        let least = if matches.iter().any(|name| is_word(name)) {
            width.min(names.len()).div_ceil(2)
        } else {
            names.len()
        };
        if matches.len() >= least.max(1) {
            return Ok(true);
        }
    }
    let is_numeric = |&column: &usize| {
        let known = || below.iter().map(|row| row.cell(column)).filter(|cell| !is_gap(cell));
        let (words, values) = (known().filter(|cell| is_word(cell)).count(), known().count());
        words * 2 < values && !is_more_than_stray(words, values)
    };
    let above_numbers: Vec<_> = (0..width).filter(is_numeric).map(|column| row.cell(column)).collect();
    if above_numbers.is_empty() {
        // Among words, a name is one that does not come again in its column.
        let data = || below.iter().filter(|other| !other.cells().eq(row.cells()));
        let recurs = |column| {
            !row.cell(column).is_empty() && data().any(|other| other.cell(column) == row.cell(column))
        };
        let is_like_training = hints.had_header == Some(false);
        let is_data =
            row.cells().any(is_number) || (0..width).filter(|&column| recurs(column)).count() * 4 >= width;
        return Ok(!is_data && !is_like_training);
    }
    let words: Vec<_> = above_numbers.iter().filter(|cell| is_word(cell) && !is_gap(cell)).collect();
    let numbers: Vec<_> = above_numbers.iter().filter(|cell| is_number(cell) && !is_gap(cell)).collect();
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
