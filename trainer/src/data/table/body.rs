//! Reads the rows below a table's header.

use std::sync::OnceLock;

use anyhow::{Context, Error, Result, anyhow, bail};

use super::criteo;
use super::file::Table;
use super::number::{self, DecimalMark, Evidence};
use super::positions::Positions;
use super::quick::QuickLines;
use super::records::{Row, Rows};
use super::separator::Separator;
use crate::console::quoted;
use crate::data::keys::key;
use crate::data::labels::Labels;
use crate::data::reader::Parser;
use crate::data::rows::{RawRows, check_value_count, is_in_range};
use crate::data::text::{count_lines, trim};

pub struct TableParser {
    pub table: Table,
    pub positions: Positions,
    pub labels: Labels,
    pub list_separator: Option<String>,
    /// Unless the user gave it, it is looked for when a number first depends on it.
    pub decimal: OnceLock<Option<DecimalMark>>,
    /// The mark that was given for the training data, for a file that does not show its own.
    pub usual_decimal: Option<DecimalMark>,
}

impl Parser for TableParser {
    fn parse(&self, text: &str, first_line: usize) -> Result<RawRows> {
        let (layout, positions) = (&self.table.layout, &self.positions);
        let width = layout.names.len();
        let mut output = RawRows::new(self.labels);
        let most_rows = (count_lines(text.as_bytes()) + 1).min(text.len() / width + 1);
        output.reserve(most_rows, positions.features.len(), positions.sparse.len());
        let mut rows = Rows::new(text, first_line, &layout.separator);
        let mut quick = QuickLines::new(self);
        for slow_rows in 0.. {
            // The short cut is not worth trying in a block where it mostly fails.
            if let Some(quick) = quick.as_mut().filter(|_| slow_rows < 16 || 2 * slow_rows < output.rows) {
                rows.offer_lines(|line, number| {
                    number >= layout.first_data_line && quick.append(&mut output, line, number)
                });
            }
            let Some(row) = rows.next_row()? else { break };
            if row.line < layout.first_data_line {
                continue;
            }
            // Where every column is a slot, empty cells are a row with no keys, and not a spreadsheet's padding.
            let is_record = || {
                criteo::is_empty_record(layout, row) || [positions.sparse.len(), row.width()] == [width; 2]
            };
            if row.used_width() == 0 && !is_record() {
                output.tally.empty_rows += 1;
            } else if self.table.is_remark(row) {
                output.tally.remarks += 1;
            } else if !row.fits(width) {
                let place = self.table.location(row, row.width().min(width));
                let noun = if layout.is_criteo { "fields" } else { "cells" };
                bail!("{place}: expected {width} {noun}, found {}", row.width());
            } else if positions.label.is_some_and(|column| number::is_missing(row.cell(column))) {
                output.tally.unlabelled_rows += 1;
            } else {
                self.append(&mut output, row)?;
            }
        }
        Ok(output)
    }
}

impl TableParser {
    fn append(&self, output: &mut RawRows, row: &Row) -> Result<()> {
        if let Some(column) = self.positions.label {
            self.append_label(output, row, column)?;
        }
        for &column in &self.positions.features {
            output.numbers.push(match number::small_integer(row.cell(column)) {
                Some(value) => value,
                None => self.feature(row, column)?.ok_or_else(|| self.bad_feature(row, column))?,
            });
        }
        for slot in &self.positions.sparse {
            let (cell, first_key) = (row.cell(slot.column), output.keys.len());
            if let Some(separator) = &self.list_separator {
                for value in cell.split(separator).map(trim).filter(|value| !value.is_empty()) {
                    self.check_id(row, slot.column, value, slot.is_hex)?;
                    output.keys.push(key(slot.seed, value));
                }
                check_value_count(output.keys.len() - first_key)
                    .with_context(|| self.table.location(row, slot.column))?;
            } else if !cell.is_empty() {
                self.check_id(row, slot.column, cell, slot.is_hex)?;
                output.keys.push(key(slot.seed, cell));
            }
            output.counts.push((output.keys.len() - first_key) as u16);
        }
        if let Some(column) = self.positions.weight {
            let weight = self.feature(row, column)?.filter(|&weight| weight >= 0.0);
            output
                .weights
                .push(weight.ok_or_else(|| self.unexpected(row, column, "a finite weight from 0"))? as f32);
        }
        output.rows += 1;
        Ok(())
    }

    #[inline]
    fn check_id(&self, row: &Row, column: usize, value: &str, is_hex: bool) -> Result<()> {
        if is_hex && !criteo::is_id(value) {
            let error = self.unexpected(row, column, "an id of up to 16 hex digits");
            bail!("{error}: correct it, or pass --format table if ids may be any text");
        }
        Ok(())
    }

    fn append_label(&self, output: &mut RawRows, row: &Row, column: usize) -> Result<()> {
        let cell = row.cell(column);
        let location = || format!("{}: {}", self.table.file.name(), self.table.location(row, column));
        if cell.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return output.labels.push(cell, location);
        }
        if cell.contains('\n') {
            return Err(self.unexpected(row, column, "a label on one line (is a quote left open?)"));
        }
        match self.number(row, column)? {
            Some(value) if cell.parse() != Ok(value) => output.labels.push(&value.to_string(), location),
            _ => output.labels.push(cell, location),
        }
    }

    /// A finite value, or NaN for a missing one.
    fn feature(&self, row: &Row, column: usize) -> Result<Option<f64>> {
        let cell = row.cell(column);
        if number::is_missing(cell) {
            return Ok(Some(f64::NAN));
        }
        let value = self.number(row, column)?.or_else(|| number::truth_value(cell));
        Ok(value.filter(|&value| is_in_range(value)))
    }

    fn number(&self, row: &Row, column: usize) -> Result<Option<f64>> {
        let cell = row.cell(column);
        if self.decimal.get().is_none() && matches!(number::evidence(cell), Evidence::None) {
            return Ok(number::parse(cell, DecimalMark::Point));
        }
        if let Some(mark) = self.decimal_mark() {
            return Ok(number::parse(cell, mark));
        }
        // A point groups thousands only where semicolons separate cells, or whole numbers are expected.
        let layout = &self.table.layout;
        let is_suspect = cell.contains(',') || layout.separator == Separator::SEMICOLON || layout.is_criteo;
        if is_suspect && matches!(number::evidence(cell), Evidence::Ambiguous) {
            bail!(
                "{}: {} may have decimals or thousands: pass --decimal point or --decimal comma",
                self.table.location(row, column),
                quoted(cell)
            );
        }
        Ok(number::parse(cell, DecimalMark::Point))
    }

    fn decimal_mark(&self) -> Option<DecimalMark> {
        *self.decimal.get_or_init(|| {
            let Positions { features, label, weight, .. } = &self.positions;
            let columns: Vec<_> = features.iter().chain(label).chain(weight).copied().collect();
            self.table.find_decimal_mark(&columns).or(self.usual_decimal)
        })
    }

    #[cold]
    fn unexpected(&self, row: &Row, column: usize, expected: &str) -> Error {
        anyhow!(
            "{}: expected {expected}, found {}",
            self.table.location(row, column),
            quoted(row.cell(column))
        )
    }

    #[cold]
    fn bad_feature(&self, row: &Row, column: usize) -> Error {
        let (expected, advice) = if matches!(self.number(row, column), Ok(Some(_))) {
            ("a finite number below 3.4e38", "leave the cell empty if the value is missing".to_owned())
        } else if number::is_number(row.cell(column)) {
            let name = if self.decimal_mark() == Some(DecimalMark::Comma) { "comma" } else { "point" };
            ("a number", format!("this file is read with a decimal {name} (see --decimal)"))
        } else {
            let advice = "correct the cell, or leave it empty if the value is missing";
            ("a number", format!("{advice}; a column of categories is trained on with --sparse"))
        };
        anyhow!("{}: {advice}", self.unexpected(row, column, expected))
    }
}
