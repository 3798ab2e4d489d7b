//! Reads the rows below a table's header.

use std::sync::OnceLock;

use anyhow::{Context, Error, Result, anyhow, bail};
use oarlock_messages::quoted;

use super::criteo;
use super::dialect::Dialect;
use super::file::Table;
use super::positions::{Positions, Slot};
use crate::cell::keys::{KeyRule, ascii_key, key};
use crate::cell::number::{self, Amount, DecimalMark, Evidence, is_in_range};
use crate::cell::spelling::trim;
use crate::columns::inputs::NamedInput;
use crate::limits::check_value_count;
use crate::rows::labels::Labels;
use crate::rows::raw::RawRows;
use crate::rows::reader::Parser;
use crate::text::blocks::TextFile;
use crate::text::decoding::count_lines;
use crate::text::row::Row;
use crate::text::separator::Separator;
use crate::text::splitter::{ESCAPES, Rows};

pub struct TableParser {
    pub table: Table,
    pub positions: Positions,
    pub labels: Labels,
    pub dialect: Dialect,
    /// Unless the user gave it, it is looked for when a number first depends on it.
    pub decimal: OnceLock<Option<DecimalMark>>,
    /// It is looked for when a blank line in a single column is first met.
    pub last_row_line: OnceLock<usize>,
}

impl Parser for TableParser {
    fn file(&self) -> &TextFile {
        &self.table.file
    }

    fn parse(&self, text: &str, first_line: usize) -> Result<RawRows> {
        let (layout, positions) = (&self.table.layout, &self.positions);
        let width = layout.names.len();
        let mut output = RawRows::new(self.labels);
        let most_rows = (count_lines(text.as_bytes()) + 1).min(text.len() / width + 1);
        output.reserve(most_rows, positions.features.len(), positions.sparse.len());
        let mut rows = Rows::new(text, first_line, &layout.separator);
        // In a single column, a blank line is an empty cell.
        rows.gives_blank_lines = width == 1;
        while let Some(row) = rows.next_row()? {
            if row.line < layout.first_data_line {
                continue;
            }
            if row.used_width() == 0 && !self.is_empty_record(row) {
                output.tally.empty_rows += usize::from(row.width() > 0);
            } else if self.is_remark(row) {
                output.tally.remarks += 1;
            } else if row.has_escapes(width) && (self.dialect.keys == KeyRule::Value || !row.fits(width)) {
                bail!("line {}: {ESCAPES}", row.line);
            } else if !row.fits(width) && row.used_width() > 0 {
                let place = self.table.location(row, row.width().min(width));
                let noun = if layout.is_criteo { "fields" } else { "cells" };
                bail!("{place}: expected {width} {noun}, found {}", row.width());
            } else if positions.label.is_some_and(|column| self.is_missing_label(row.cell(column))) {
                output.tally.unlabelled_rows += 1;
            } else {
                self.append(&mut output, row)?;
            }
        }
        Ok(output)
    }
}

impl TableParser {
    /// Predictions are pasted beside their rows, so a row with no values needs one too. Only the blank lines
    /// at the end of a single column are not rows.
    fn is_empty_record(&self, row: &Row) -> bool {
        let is_above_last = || row.line < *self.last_row_line.get_or_init(|| self.table.last_row_line());
        self.labels == Labels::Unread && (row.width() > 0 || is_above_last())
    }

    /// In a single column of text, a value may equal the column's name.
    fn is_remark(&self, row: &Row) -> bool {
        let is_lone_text =
            [row.width(), self.table.layout.names.len(), self.positions.sparse.len()] == [1; 3];
        self.table.is_remark(row) && !is_lone_text
    }

    fn is_missing_label(&self, cell: &str) -> bool {
        match self.dialect.keys {
            _ if self.labels == Labels::Numbers => number::is_gap(cell),
            // Runs with this rule may have `nan` as a class.
            KeyRule::Text => number::is_missing_class(cell),
            KeyRule::Value => number::is_missing(cell),
        }
    }

    fn append(&self, output: &mut RawRows, row: &Row) -> Result<()> {
        match self.positions.label {
            Some(column) => self.append_label(output, row, column)?,
            None => output.labels.push_none(),
        }
        let has_no_units = self.positions.units.is_empty();
        for &column in &self.positions.features {
            output.numbers.push(match row.tail(column).whole_number().filter(|_| has_no_units) {
                Some(value) => value,
                None => self.other_feature(row, column)?,
            });
        }
        let is_plain = self.dialect.list_separator.is_none() && !self.dialect.gives_texts;
        for slot in &self.positions.sparse {
            let tail = row.tail(slot.column);
            // Eight hex digits are their own spelling, unless they are to be padded.
            if tail.is_hex_or_empty() & (slot.digits <= 8) & is_plain {
                // An empty cell's key is made and taken back, which is quicker than a mispredicted branch.
                output.keys.push(ascii_key(slot.seed, &tail.bytes));
                output.keys.truncate(output.keys.len() - usize::from(tail.length == 0));
                output.counts.push(u16::from(tail.length > 0));
            } else {
                self.append_keys(output, row, slot)?;
            }
        }
        for (column, input) in &self.positions.unscaled {
            self.append_unscaled(output, row, *column, input)?;
        }
        if let Some(column) = self.positions.group {
            let text = KeyRule::Value.spelling(row.cell(column), 0);
            let text = text.with_context(|| self.table.location(row, column))?;
            output.groups.push(text.map(|text| key(0, &text)));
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

    /// A feature that is not a short run of digits. The commoner spellings are tried first.
    fn other_feature(&self, row: &Row, column: usize) -> Result<f64> {
        let cell = row.cell(column);
        let has_point = self.decimal.get() == Some(&Some(DecimalMark::Point));
        let fraction = || has_point.then(|| cell.parse().ok().filter(|&value| is_in_range(value)))?;
        match number::small_integer(cell).or_else(fraction).filter(|_| self.positions.units.is_empty()) {
            Some(value) => Ok(value),
            None => self.feature(row, column)?.ok_or_else(|| self.bad_feature(row, column)),
        }
    }

    fn append_unscaled(
        &self,
        output: &mut RawRows,
        row: &Row,
        column: usize,
        input: &NamedInput,
    ) -> Result<()> {
        let (cell, place) = (row.cell(column), || self.table.location(row, column));
        if input.width() == 1 {
            output.unscaled.push(input.element(cell, self.number(row, column)?).with_context(place)?);
            return Ok(());
        }
        let separator = self.dialect.list_separator.as_deref();
        let values: Vec<_> = separator.map_or_else(|| vec![cell], |it| cell.split(it).map(trim).collect());
        if values.len() != input.width() {
            let (count, name) = (input.width(), quoted(&input.name));
            let expected = format!("{count} values for the input {name}, split by --list-separator");
            return Err(self.unexpected(row, column, &expected));
        }
        for value in values {
            let number = self.bare_number(value, row, column)?;
            output.unscaled.push(input.element(value, number).with_context(place)?);
        }
        Ok(())
    }

    fn append_keys(&self, output: &mut RawRows, row: &Row, slot: &Slot) -> Result<()> {
        let (cell, first_key) = (row.cell(slot.column), output.keys.len());
        if let Some(separator) = &self.dialect.list_separator {
            for value in cell.split(separator).map(trim) {
                self.append_key(output, row, slot, value)?;
            }
            check_value_count(output.keys.len() - first_key)
                .with_context(|| self.table.location(row, slot.column))?;
        } else {
            self.append_key(output, row, slot, cell)?;
        }
        output.counts.push((output.keys.len() - first_key) as u16);
        Ok(())
    }

    #[inline]
    fn append_key(&self, output: &mut RawRows, row: &Row, slot: &Slot, value: &str) -> Result<()> {
        let text = self
            .dialect
            .keys
            .spelling(value, slot.digits)
            .with_context(|| self.table.location(row, slot.column))?;
        if slot.is_hex && text.as_ref().is_some_and(|text| !criteo::is_id(text)) {
            let error = self.unexpected(row, slot.column, "an id of up to 16 hex digits");
            bail!("{error}: correct it, or pass --format table if ids may be any text");
        }
        let Some(key) = text.map(|text| key(slot.seed, &text)) else { return Ok(()) };
        if self.dialect.gives_texts {
            output.texts.entry(key).or_insert_with(|| value.to_owned());
        }
        output.keys.push(key);
        Ok(())
    }

    fn append_label(&self, output: &mut RawRows, row: &Row, column: usize) -> Result<()> {
        let cell = row.cell(column);
        let location = || format!("{}: {}", self.table.file.name(), self.table.location(row, column));
        if cell.bytes().all(|byte| byte.is_ascii_alphanumeric()) && self.positions.units.is_empty() {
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
        if number::is_gap(cell) {
            return Ok(Some(f64::NAN));
        }
        let value = self.number(row, column)?.or_else(|| number::truth_value(cell));
        Ok(value.filter(|&value| is_in_range(value)))
    }

    fn number(&self, row: &Row, column: usize) -> Result<Option<f64>> {
        let cell = row.cell(column);
        let Some(unit) = self.positions.units.get(&column) else {
            return self.bare_number(cell, row, column);
        };
        let unexpected = || self.unexpected(row, column, &format!("an amount in {}", quoted(unit)));
        let Some(amount) = Amount::read(cell) else {
            // Where the training data had 12%, new data may mean that by 12 or by 0.12.
            let value = self.bare_number(cell, row, column)?;
            return if unit == "%" && value.is_some_and(|value| value != 0.0) {
                Err(unexpected())
            } else {
                Ok(value)
            };
        };
        if amount.unit == *unit { self.bare_number(&amount.number, row, column) } else { Err(unexpected()) }
    }

    fn bare_number(&self, cell: &str, row: &Row, column: usize) -> Result<Option<f64>> {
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
            let Positions { features, label, weight, unscaled, .. } = &self.positions;
            let single = unscaled.iter().filter(|(_, input)| input.width() == 1).map(|(column, _)| column);
            let columns: Vec<_> = features.iter().chain(label).chain(weight).chain(single).copied().collect();
            self.table.find_decimal_mark(&columns).or(self.dialect.decimal)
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
