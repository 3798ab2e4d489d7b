//! Turns the cells of a row into its label, numbers, keys and weight.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use oarlock_messages::quoted;

use super::amounts::{Amounts, read_date, unexpected};
use super::criteo;
use super::dialect::Dialect;
use super::positions::{Positions, Reading, Slot};
use super::record::Record;
use crate::cell::dates;
use crate::cell::keys::{KeyRule, ascii_key, key};
use crate::cell::number::{self, is_in_range};
use crate::cell::spelling::trim;
use crate::cell::value::Value;
use crate::columns::inputs::NamedInput;
use crate::limits::{check_field, check_value_count};
use crate::rows::labels::Labels;
use crate::rows::raw::RawRows;

/// Smaller numbers among dates are codes, such as 0 for none. Larger ones count days or seconds.
const LEAST_SERIAL: f64 = 10_000.0;

/// Reads the rows of one file.
pub struct Cells {
    pub amounts: Amounts,
    pub positions: Positions,
    pub labels: Labels,
    pub dialect: Arc<Dialect>,
}

impl Cells {
    pub fn no_rows(&self, room: usize) -> RawRows {
        let mut rows = RawRows::new(self.labels);
        rows.reserve(room, self.positions.features.len(), self.positions.sparse.len());
        rows
    }

    pub fn append(&self, output: &mut RawRows, row: &impl Record) -> Result<()> {
        let positions = &self.positions;
        let place = |column: usize| move || self.amounts.table.location(row, column);
        match &positions.label {
            Some(label) if let Some(class) = self.literal_label(row, label.column) => {
                output.labels.push_literal(class, || self.label_location(row, label.column));
            }
            Some(label) if self.is_missing_label(row.value(label.column)) => {
                output.tally.unlabelled_rows += 1;
                return Ok(());
            }
            Some(label) => self.append_label(output, row, label)?,
            None => output.labels.push_none(),
        }
        for reading in &positions.features {
            let column = reading.column;
            let short = row.tail(column).and_then(|tail| tail.whole_number()).filter(|_| reading.is_plain());
            output.numbers.push(match short {
                Some(value) => value,
                None => match self.amounts.feature(row.value(column), reading) {
                    Err(_) if reading.is_unread => f64::NAN,
                    value => value.with_context(place(column))?,
                },
            });
        }
        for slot in &positions.sparse {
            // Eight hex digits are their own spelling, unless they are to be padded.
            match row.tail(slot.reading.column).filter(|tail| tail.is_hex_or_empty() & slot.is_plain) {
                Some(tail) => {
                    // An empty cell's key is made and taken back, which is quicker than a mispredicted branch.
                    output.keys.push(ascii_key(slot.seed, &tail.bytes));
                    output.keys.truncate(output.keys.len() - usize::from(tail.length == 0));
                    output.counts.push(u16::from(tail.length > 0));
                }
                None => {
                    let (column, first_key) = (slot.reading.column, output.keys.len());
                    match self.append_keys(output, row.value(column), slot) {
                        Err(_) if slot.reading.is_unread => output.keys.truncate(first_key),
                        outcome => outcome.with_context(place(column))?,
                    }
                    output.counts.push((output.keys.len() - first_key) as u16);
                }
            }
        }
        for (reading, input) in &positions.unscaled {
            self.append_unscaled(output, row.value(reading.column), reading, input)
                .with_context(place(reading.column))?;
        }
        if let Some(column) = positions.group {
            output.groups.push(group(row.value(column)).with_context(place(column))?);
        }
        if let Some(reading) = &positions.weight {
            let (value, place) = (|| row.value(reading.column), place(reading.column));
            let weight = self.amounts.feature(value(), reading).with_context(place)?;
            let weight = (weight >= 0.0).then_some(weight as f32);
            output
                .weights
                .push(weight.ok_or_else(|| unexpected("a finite weight from 0", value()).context(place()))?);
        }
        output.rows += 1;
        Ok(())
    }

    fn literal_label(&self, row: &impl Record, column: usize) -> Option<&String> {
        let classes = Some(&self.dialect.literal_labels).filter(|classes| !classes.is_empty())?;
        let text = Some(row.written(column)).filter(|value| !matches!(value, Value::Missing))?.into_text();
        classes.get(&*text).or_else(|| classes.get(trim(&text)))
    }

    fn label_location(&self, row: &impl Record, column: usize) -> String {
        format!("{}: {}", self.amounts.table.name(), self.amounts.table.location(row, column))
    }

    fn is_missing_label(&self, value: Value) -> bool {
        let Value::Text(cell) = &value else { return matches!(value, Value::Missing) };
        match self.dialect.keys {
            _ if self.labels == Labels::Numbers => number::is_gap(cell),
            // Runs with this rule may have `nan` as a class.
            KeyRule::Text => number::is_missing_class(cell),
            KeyRule::Value => number::is_missing(cell),
        }
    }

    fn append_label(&self, output: &mut RawRows, row: &impl Record, reading: &Reading) -> Result<()> {
        let (table, value) = (&self.amounts.table, row.value(reading.column));
        let place = || table.location(row, reading.column);
        let location = || self.label_location(row, reading.column);
        let Value::Text(cell) = &value else {
            let amount = value.number().filter(|&it| self.labels == Labels::Numbers && is_in_range(it));
            return match amount {
                Some(amount) if !matches!(value, Value::Single(_)) => {
                    output.labels.push_number(amount);
                    Ok(())
                }
                _ => output.labels.push(&single(value, "a label").with_context(place)?, location),
            };
        };
        if cell.bytes().all(|byte| byte.is_ascii_alphanumeric()) && reading.unit.is_none() {
            return output.labels.push(cell, location);
        }
        if cell.contains('\n') {
            return Err(unexpected("a label on one line (is a quote left open?)", value).context(place()));
        }
        match self.amounts.number(cell, reading).with_context(place)? {
            Some(value) if cell.parse() != Ok(value) => output.labels.push(&value.to_string(), location),
            _ => output.labels.push(cell, location),
        }
    }

    fn append_unscaled(
        &self,
        output: &mut RawRows,
        value: Value,
        reading: &Reading,
        input: &NamedInput,
    ) -> Result<()> {
        let (count, name) = (input.width(), || quoted(&input.name));
        let element = |value: Value| match value.number() {
            Some(number) if input.is_float() && is_in_range(number) => Ok((number as f32).to_bits().into()),
            Some(number) => input.element(&value.into_text(), Some(number)),
            None => {
                let text = value.into_text();
                input.element(&text, self.amounts.number(&text, reading)?)
            }
        };
        let values = match (value, &self.positions.list_separator) {
            (Value::List(values), _) if values.len() == count => values,
            (list @ Value::List(_), _) => {
                return Err(unexpected(&format!("{count} values for the input {}", name()), list));
            }
            (value, _) if count == 1 => return element(value).map(|bits| output.unscaled.push(bits)),
            (Value::Text(cell), Some(separator)) if cell.split(separator).count() == count => {
                for text in cell.split(separator).map(trim) {
                    output.unscaled.push(input.element(text, self.amounts.bare_number(text)?)?);
                }
                return Ok(());
            }
            (other, _) => {
                let expected = format!("{count} values for the input {}, split by --list-separator", name());
                return Err(unexpected(&expected, other));
            }
        };
        values.into_iter().try_for_each(|value| element(value).map(|bits| output.unscaled.push(bits)))
    }

    fn append_keys(&self, output: &mut RawRows, value: Value, slot: &Slot) -> Result<()> {
        let first_key = output.keys.len();
        match (value, &slot.separator) {
            (Value::List(values), _) if slot.takes_lists => {
                values.into_iter().try_for_each(|value| self.append_key(output, value, slot))?;
            }
            (Value::Text(cell), Some(separator)) => {
                cell.split(separator)
                    .try_for_each(|it| self.append_key(output, Value::Text(it.into()), slot))?;
            }
            (Value::Text(cell), None) if slot.takes_lists && !cell.is_empty() => {
                bail!(
                    "the training data had lists here: say what splits {} with --list-separator",
                    quoted(&cell)
                )
            }
            (value, _) => self.append_key(output, value, slot)?,
        }
        check_value_count(output.keys.len() - first_key)
    }

    #[inline]
    fn append_key(&self, output: &mut RawRows, value: Value, slot: &Slot) -> Result<()> {
        let written = single(value, "an id or a category")?;
        let mut cell = trim(&written);
        let date = slot.reading.dates.as_ref().map(|dates| read_date(cell, dates)).transpose()?;
        ensure!(
            date != Some(None) || !number::parse_either(cell).is_some_and(|number| number >= LEAST_SERIAL),
            "expected a date, such as 2025-12-31, found the number {}: save the column as text",
            quoted(cell)
        );
        let date = date.flatten().map(dates::key_text);
        cell = date.as_deref().unwrap_or(cell);
        let Some(text) = self.dialect.keys.spelling(cell, slot.digits)? else { return Ok(()) };
        if slot.is_hex && !criteo::is_id(&text) {
            let error = unexpected("an id of up to 16 hex digits", Value::Text(cell.into()));
            bail!("{error}: correct it, or pass --format table if ids may be any text");
        }
        let key = key(slot.seed, &text);
        if self.dialect.gives_texts {
            output.texts.entry(key).or_insert_with(|| cell.to_owned());
        }
        output.keys.push(key);
        Ok(())
    }
}

/// The text that stands for a value as a key or a class. A moment has one, whatever its column's precision.
#[inline]
fn single<'a>(value: Value<'a>, expected: &str) -> Result<Cow<'a, str>> {
    match value {
        Value::Text(text) => check_field(text.len()).map(|()| text),
        Value::List(_) | Value::Unreadable(_) => Err(unexpected(expected, value)),
        Value::Moment(nanoseconds, _) => Ok(dates::key_text(nanoseconds).into()),
        other => Ok(other.into_text()),
    }
}

fn group(value: Value) -> Result<Option<u64>> {
    Ok(KeyRule::Value.spelling(&single(value, "a group")?, 0)?.map(|text| key(0, &text)))
}
