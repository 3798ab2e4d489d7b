//! The grammar of the slot formats' lines.

use anyhow::{Context, Result, bail, ensure};
use oarlock_messages::{counted, quoted};

use crate::cell::spelling::{is_digits, trim};
use crate::limits::{self, check_value_count};
use crate::options::Format;

/// The slot of a lone number before a line's pairs.
pub const LABEL: &str = "label";
/// What LIBSVM calls the query that a row answers. It is no feature.
pub const QUERY: &str = "qid";
/// The slots of the numbers that may stand before a line's pairs, by how many there are.
/// Of three, the first names the line, and is no slot.
const LEADING_SLOTS: [&[&str]; 4] = [&[], &[LABEL], &["show", "click"], &["", "show", "click"]];

/// A line that is neither blank nor a comment.
pub struct Line<'a> {
    pub number: usize,
    pub text: &'a str,
}

/// A slot as a line gives it.
#[derive(Clone, Copy)]
pub enum Slot<'a> {
    Named(&'a str),
    /// From 0.
    At(usize),
}

/// The lines of a text that are neither blank nor comments.
pub fn lines(text: &str, first_line: usize) -> impl Iterator<Item = Line<'_>> {
    let lines = text.split('\n').zip(first_line..).map(|(text, number)| Line { number, text: trim(text) });
    lines.filter(|line| !line.text.is_empty() && !line.text.starts_with('#'))
}

impl<'a> Line<'a> {
    pub fn fields(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.text.split_ascii_whitespace()
    }

    /// The query of a LIBSVM line.
    pub fn query(&self) -> Option<&'a str> {
        let pairs = self.fields().take_while(|text| !text.starts_with('#')).filter_map(split_pair);
        pairs.filter_map(|(name, value)| (name == QUERY).then_some(value)).next()
    }

    pub fn place(&self, field: usize) -> String {
        format!("line {}, field {field}", self.number)
    }

    /// Calls `visit` with each value's slot, its text and its field's number. Gives the number of slots of
    /// a multislot line. Errors get the line and the field.
    pub fn for_each_value(
        &self,
        format: Format,
        mut visit: impl FnMut(Slot<'a>, &'a str, usize) -> Result<()>,
    ) -> Result<usize> {
        limits::check_line(self.text.len() + 1, self.number)?;
        let mut field = 0;
        let result = match format {
            Format::Multislot => self.counted_values(&mut field, &mut visit),
            Format::Libsvm => self.indexed_values(&mut field, &mut visit).map(|()| 0),
            _ => self.paired_values(format, &mut field, &mut visit).map(|()| 0),
        };
        result.with_context(|| self.place(field))
    }

    fn counted_values(
        &self,
        field: &mut usize,
        visit: &mut impl FnMut(Slot<'a>, &'a str, usize) -> Result<()>,
    ) -> Result<usize> {
        let (mut fields, mut slots) = (self.fields(), 0);
        while let Some(text) = fields.next() {
            *field += 1;
            limits::check_slot_count(slots + 1)?;
            let Ok(count) = text.parse() else {
                bail!("expected the number of values in slot {}, found {}", slots + 1, quoted(text));
            };
            check_value_count(count)?;
            for found in 0..count {
                *field += 1;
                let Some(value) = fields.next() else {
                    bail!(
                        "expected {} in slot {}, but the line ends after {found}",
                        counted(count, "value"),
                        slots + 1
                    );
                };
                limits::check_field(value.len())?;
                visit(Slot::At(slots), value, *field)?;
            }
            slots += 1;
        }
        Ok(slots)
    }

    fn paired_values(
        &self,
        format: Format,
        field: &mut usize,
        visit: &mut impl FnMut(Slot<'a>, &'a str, usize) -> Result<()>,
    ) -> Result<()> {
        let leading = LEADING_SLOTS[self.fields().take(3).take_while(|text| !text.contains(':')).count()];
        for text in self.fields() {
            *field += 1;
            limits::check_field(text.len())?;
            let pair = match leading.get(*field - 1) {
                Some(&"") => continue,
                Some(&slot) => text.parse::<f64>().is_ok().then_some((slot, text)),
                None if format == Format::SlotId => split_pair(text),
                None => split_pair(text).map(|(value, slot)| (slot, value)),
            };
            let Some((slot, value)) = pair.filter(|(slot, _)| !slot.is_empty()) else {
                bail!("expected {format}, found {}", quoted(text));
            };
            let limit = limits::SLOT_NAME_BYTES;
            ensure!(slot.len() <= limit, "a slot's name is longer than the limit of {limit} bytes");
            visit(Slot::Named(slot), value, *field)?;
        }
        Ok(())
    }

    fn indexed_values(
        &self,
        field: &mut usize,
        visit: &mut impl FnMut(Slot<'a>, &'a str, usize) -> Result<()>,
    ) -> Result<()> {
        let before_comment = self.text.split('#').next().unwrap_or_default();
        for text in before_comment.split_ascii_whitespace() {
            *field += 1;
            limits::check_field(text.len())?;
            match split_pair(text) {
                Some((QUERY, _)) => {}
                Some((index, value)) if is_digits(index) && index.parse::<u64>().is_ok() => {
                    let zeros = index[..index.len() - 1].bytes().take_while(|&digit| digit == b'0').count();
                    visit(Slot::Named(&index[zeros..]), value, *field)?;
                }
                None if *field == 1 && text.parse::<f64>().is_ok() => {
                    visit(Slot::Named(LABEL), text, *field)?
                }
                _ if *field == 1 => bail!("expected LIBSVM's label, one number, found {}", quoted(text)),
                _ => bail!("expected LIBSVM's index:value, found {}", quoted(text)),
            }
        }
        Ok(())
    }

    /// The number of slots, if this is a multislot line.
    pub fn slot_count(&self) -> Option<usize> {
        self.for_each_value(Format::Multislot, |_, _, _| Ok(())).ok()
    }
}

/// The number of slots that most of these multislot lines have; on a tie, the earliest one's.
pub fn usual_slot_count(lines: &[Line]) -> Option<usize> {
    let counts: Vec<_> = lines.iter().filter_map(Line::slot_count).collect();
    counts.iter().copied().rev().max_by_key(|count| counts.iter().filter(|other| *other == count).count())
}

/// The first lines of a text, to guess from.
pub fn sample(text: &str) -> Vec<Line<'_>> {
    lines(text, 1).take(200).collect()
}

/// The two sides of a field's one colon. A second colon is most likely a lost space.
pub fn split_pair(text: &str) -> Option<(&str, &str)> {
    let at = text.bytes().position(|byte| byte == b':')?;
    Some((&text[..at], &text[at + 1..])).filter(|(_, rest)| rest.bytes().all(|byte| byte != b':'))
}
