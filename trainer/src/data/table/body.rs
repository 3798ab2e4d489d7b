//! Reads the rows below a table's header.

use anyhow::{Error, Result, anyhow, bail, ensure};

use super::columns::Positions;
use super::layout::Layout;
use super::number::{self, DecimalMark, Evidence};
use super::text::{Row, Rows, Separator};
use crate::console::{counted, listed, note, quoted};
use crate::data::RawRows;

/// How far to look for a number in a column before calling it a column of text.
const ROWS_TO_JUDGE_A_COLUMN: usize = 1000;

/// One file, decoded.
pub struct Table {
    pub name: String,
    pub text: String,
    pub layout: Layout,
    /// The decimal mark, if the user gave it.
    pub decimal: Option<DecimalMark>,
}

/// What was left out or filled in, which the user is told.
#[derive(Default)]
struct Tally {
    missing_by_column: Vec<usize>,
    unlabelled_rows: usize,
    remarks: usize,
    empty_rows: usize,
}

impl Table {
    pub fn append_to(&self, output: &mut RawRows, positions: &Positions) -> Result<()> {
        let mark = self.decimal.map_or_else(|| self.find_decimal_mark(positions), Ok)?;
        let width = self.layout.names.len();
        let mut tally = Tally { missing_by_column: vec![0; width], ..Tally::default() };
        let mut rows = self.rows();
        while let Some(row) = rows.next_row()? {
            if row.line < self.layout.first_data_line {
                continue;
            }
            if self.is_remark(row) {
                tally.remarks += 1;
                continue;
            }
            ensure!(row.fits(width), "line {}: expected {width} cells, found {}", row.line, row.width());
            if let Some(column) = positions.label {
                if number::is_missing(row.cell(column)) {
                    tally.unlabelled_rows += 1;
                    continue;
                }
                self.append_label(output, row, column, mark)?;
            }
            for &column in &positions.features {
                let value =
                    feature(row.cell(column), mark).ok_or_else(|| self.bad_feature(row, column, mark))?;
                tally.missing_by_column[column] += usize::from(value.is_nan());
                output.features.push(value);
            }
            for &(column, seed) in &positions.sparse {
                let cell = row.cell(column);
                let values = cell.split(positions.list_separator.as_deref().unwrap_or("\0")).map(str::trim);
                output.keys.extend(
                    values.filter(|text| !text.is_empty()).map(|text| crate::data::keys::key(seed, text)),
                );
                output.key_ends.push(output.keys.len());
            }
            if let (Some(column), Some(weights)) = (positions.weight, &mut output.weights) {
                let weight = feature(row.cell(column), mark).filter(|&weight| weight >= 0.0);
                weights.push(weight.ok_or_else(|| self.unexpected(row, column, "a finite weight from 0"))?);
            }
        }
        tally.empty_rows = rows.empty_rows;
        self.report(&tally);
        Ok(())
    }

    fn rows(&self) -> Rows<'_> {
        Rows::new(&self.text, self.layout.separator)
    }

    /// A comment, or the header again, as files that were joined together have it.
    fn is_remark(&self, row: &Row) -> bool {
        let names = &self.layout.names;
        let repeats_header = || names.iter().zip(row.cells()).all(|(name, cell)| name == cell);
        match row.fits(names.len()) {
            true => self.layout.has_header && repeats_header() && row.cells().any(number::is_word),
            false => row.is_comment(),
        }
    }

    fn append_label(&self, output: &mut RawRows, row: &Row, column: usize, mark: DecimalMark) -> Result<()> {
        let cell = row.cell(column);
        if cell.contains('\n') {
            return Err(self.unexpected(row, column, "a label on one line (is a quote left open?)"));
        }
        let location = || format!("{}: {}", self.name, self.location(row, column));
        let plain = cell.bytes().all(|byte| byte.is_ascii_alphanumeric());
        match if plain { None } else { number::parse(cell, mark) } {
            Some(value) => output.labels.push(&value.to_string(), location),
            None => output.labels.push(cell, location),
        }
        Ok(())
    }

    /// The mark of the first number that can be read only one way.
    fn find_decimal_mark(&self, positions: &Positions) -> Result<DecimalMark> {
        if self.layout.separator == Separator::COMMA && !self.text.contains('"') {
            return Ok(DecimalMark::Point);
        }
        let mut doubt = None;
        let mut rows = self.rows();
        while let Some(row) = rows.next_row()? {
            if row.line < self.layout.first_data_line || self.is_remark(row) {
                continue;
            }
            for &column in positions.features.iter().chain(&positions.label).chain(&positions.weight) {
                let cell = row.cell(column);
                // A point groups thousands only where semicolons separate cells.
                let suspect = || cell.contains(',') || self.layout.separator == Separator::SEMICOLON;
                match number::evidence(cell) {
                    Evidence::Proves(mark) => return Ok(mark),
                    Evidence::Ambiguous if doubt.is_none() && suspect() => {
                        doubt = Some((self.location(row, column), quoted(cell)));
                    }
                    _ => {}
                }
            }
        }
        if let Some((location, cell)) = doubt {
            bail!(
                "{location}: {cell} may have decimals or thousands: pass --decimal point or --decimal comma"
            );
        }
        Ok(DecimalMark::Point)
    }

    fn location(&self, row: &Row, column: usize) -> String {
        let position = format!("line {}, column {}", row.line, column + 1);
        match self.layout.has_header {
            true => format!("{position} ({})", quoted(&self.layout.names[column])),
            false => position,
        }
    }

    fn unexpected(&self, row: &Row, column: usize, expected: &str) -> Error {
        anyhow!("{}: expected {expected}, found {}", self.location(row, column), quoted(row.cell(column)))
    }

    #[cold]
    fn bad_feature(&self, row: &Row, column: usize, mark: DecimalMark) -> Error {
        let cell = row.cell(column);
        let (expected, advice) = if number::parse(cell, mark).is_some() {
            ("a finite number below 3.4e38", "leave the cell empty if the value is missing".to_owned())
        } else if number::is_number(cell) {
            let name = if mark == DecimalMark::Point { "point" } else { "comma" };
            ("a number", format!("this file is read with a decimal {name} (see --decimal)"))
        } else if self.has_numbers(column) {
            ("a number", "correct the cell, or leave it empty if the value is missing".to_owned())
        } else {
            let advice = "features must be numeric, so leave the column out of training with --ignore";
            ("a number", format!("{advice} {}", column + 1))
        };
        anyhow!("{}: {advice}", self.unexpected(row, column, expected))
    }

    pub fn has_numbers(&self, column: usize) -> bool {
        let mut rows = self.rows();
        let is_number =
            |row: &Row| row.line >= self.layout.first_data_line && number::is_number(row.cell(column));
        std::iter::from_fn(|| rows.next_row().ok()?.map(is_number))
            .take(ROWS_TO_JUDGE_A_COLUMN)
            .any(|found| found)
    }

    fn report(&self, tally: &Tally) {
        let missing: usize = tally.missing_by_column.iter().sum();
        if missing > 0 {
            let columns =
                self.layout.names.iter().zip(&tally.missing_by_column).filter(|(_, count)| **count > 0);
            note(format_args!(
                "{}: filled {} with the column's training mean, in {}",
                self.name,
                counted(missing, "missing value"),
                listed(columns.map(|(name, _)| name))
            ));
        }
        let skipped = [
            (tally.unlabelled_rows, "row", "with a missing label"),
            (tally.empty_rows, "row", "with only empty cells"),
            (tally.remarks, "line", "with a comment or a repeated header"),
        ];
        for (count, noun, reason) in skipped.into_iter().filter(|&(count, ..)| count > 0) {
            note(format_args!("{}: skipped {} {reason}", self.name, counted(count, noun)));
        }
    }
}

/// A finite value, or NaN for a missing one.
fn feature(cell: &str, mark: DecimalMark) -> Option<f32> {
    match number::parse(cell, mark).or_else(|| number::truth_value(cell)) {
        Some(value) => Some(value as f32).filter(|value| value.is_finite()),
        None => number::is_missing(cell).then_some(f32::NAN),
    }
}
