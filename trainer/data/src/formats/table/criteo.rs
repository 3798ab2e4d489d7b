//! Criteo's click logs: a table with no header, of a label, 13 integers and 26 hex ids.

use anyhow::Result;

use super::layout::{self, Layout};
use crate::cell::number::{is_number, is_word};
use crate::text::blocks::Head;
use crate::text::row::Row;
use crate::text::separator::Separator;

const INTEGERS: usize = 13;
const IDS: usize = 26;
const WIDTH: usize = 1 + INTEGERS + IDS;

pub fn is_id(text: &str) -> bool {
    text.len() <= 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether a column of a Criteo layout holds ids.
pub fn holds_ids(layout: &Layout, column: usize) -> bool {
    layout.is_criteo && column + IDS >= layout.names.len()
}

fn is_record(row: &Row) -> bool {
    let width = if row.fits(WIDTH) { WIDTH } else { WIDTH - 1 };
    let ids = || row.cells().skip(width - IDS).filter(|cell| !cell.is_empty());
    row.fits(width) && !row.cells().take(width - IDS).any(is_word) && ids().all(is_id)
}

/// Whether the text is Criteo's, and not just any table of 40 numbers.
pub fn recognises(head: &Head, separator: Option<&Separator>) -> bool {
    let rows = layout::first_rows(&head.text, &choose_separator(head, separator));
    let is_hashed = |cell: &str| cell.len() == 8 && is_id(cell);
    let records: Vec<_> = rows.iter().filter(|row| is_record(row)).collect();
    let cells =
        || records.iter().flat_map(|row| row.cells().skip(1 + INTEGERS)).filter(|cell| !cell.is_empty());
    let has_ids = cells().any(|cell| !is_number(cell)) || cells().all(is_hashed) && cells().next().is_some();
    let has_header = rows.iter().take_while(|row| !is_record(row)).any(is_header);
    records.len() * 2 >= rows.len() && has_ids && !has_header
}

fn is_header(row: &Row) -> bool {
    row.used_width() >= WIDTH - 1 && !row.is_comment() && row.cells().take(INTEGERS).all(is_word)
}

fn choose_separator(head: &Head, given: Option<&Separator>) -> Separator {
    let wide_rows = |separator: &Separator| {
        layout::first_rows(&head.text, separator).iter().filter(|row| row.width() > INTEGERS).count()
    };
    let usual = [Separator::BAR, Separator::SEMICOLON, Separator::COMMA, Separator::TAB];
    let best = || usual.into_iter().max_by_key(wide_rows).filter(|separator| wide_rows(separator) > 0);
    let blanks = || Some(Separator::BLANKS).filter(|blanks| wide_rows(blanks) > 0);
    given.cloned().or_else(best).or_else(blanks).unwrap_or(Separator::TAB)
}

/// Files to predict on may lack the label, as Criteo's own test file does.
pub fn layout(head: &Head, separator: Option<&Separator>, labelled: bool) -> Result<Option<Layout>> {
    let separator = choose_separator(head, separator);
    let rows = layout::first_rows(&head.text, &separator);
    if rows.is_empty() {
        return layout::no_rows(head, &separator);
    }
    let skipped_rows = rows.iter().take_while(|row| layout::is_note(row) || is_header(row)).count();
    // A lone word with nothing below it is no title.
    let skipped_rows = if skipped_rows == rows.len() { 0 } else { skipped_rows };
    let body = &rows[skipped_rows..];
    let has_label = labelled || body.iter().filter(|row| row.width() == WIDTH - 1).count() * 2 <= body.len();
    let numbered = |letter: char, count: usize| (1..=count).map(move |number| format!("{letter}{number}"));
    let label = has_label.then(|| "label".to_owned());
    Ok(Some(Layout {
        separator,
        names: label.into_iter().chain(numbered('I', INTEGERS)).chain(numbered('C', IDS)).collect(),
        has_header: true,
        is_criteo: true,
        first_data_line: if skipped_rows == 0 { 1 } else { body[0].line },
        skipped_rows,
    }))
}
