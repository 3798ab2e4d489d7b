//! A first pass over training data, to learn which slots it has and what they hold.

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::counting::count;
use super::line::{self, Slot};
use crate::cell::number::is_gap;
use crate::columns::names::{Meaning, meaning};
use crate::columns::roles::is_more_than_stray;
use crate::limits;
use crate::options::Format;
use crate::peers::Peers;
use crate::text::blocks::{Block, TextFile};

/// Fewer whole amounts are learnt as well when they are keys, and larger numbers are hashes.
const LEAST_AMOUNT_RANGE: i128 = 32;
const LARGEST_AMOUNT: i128 = 100_000_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    /// A multislot's is its number.
    pub name: String,
    /// How many values it has on the first line that has any.
    pub width: usize,
    pub lines: usize,
    values: usize,
    fractions: usize,
    zeros: usize,
    ones: usize,
    latest_line: usize,
    /// How many of the fractions are whole, as `107.0` is.
    whole_floats: usize,
    /// The least and the greatest whole number.
    range: Option<(i128, i128)>,
}

impl Contents {
    /// Negative numbers do not count: they may be ids written as i64, which must not pass for amounts.
    pub fn is_dense(&self) -> bool {
        let is_called_dense = self.name.to_ascii_lowercase().starts_with("dense");
        let is_measure = |(least, greatest): (i128, i128)| {
            greatest - least >= LEAST_AMOUNT_RANGE && greatest.max(-least) < LARGEST_AMOUNT
        };
        is_called_dense
            || match meaning(&self.name) {
                Meaning::Id => is_more_than_stray(self.fractions - self.whole_floats, self.values),
                Meaning::Amount if self.values <= self.lines && self.range.is_some_and(is_measure) => true,
                _ => is_more_than_stray(self.fractions, self.values),
            }
    }

    fn cover(&mut self, (least, greatest): (i128, i128)) {
        let known = self.range.unwrap_or((least, greatest));
        self.range = Some((known.0.min(least), known.1.max(greatest)));
    }

    /// Whether it has one value on a line, nearly always 0 or 1, and not always the same.
    pub fn is_binary(&self) -> bool {
        let others = self.values - self.zeros - self.ones;
        self.values == self.lines
            && self.zeros > 0
            && self.ones > 0
            && !is_more_than_stray(others, self.values)
    }

    pub fn is_always_one(&self) -> bool {
        self.ones == self.values
    }

    fn count(&mut self, value: &str, line: usize) {
        self.lines += usize::from(std::mem::replace(&mut self.latest_line, line) != line);
        self.width += usize::from(self.lines == 1);
        if is_gap(value) {
            return;
        }
        self.values += 1;
        self.zeros += usize::from(matches!(value, "0" | "0.0"));
        self.ones += usize::from(matches!(value, "1" | "1.0"));
        // `12e4` is as likely a damaged id.
        let has_fraction = value.contains('.') || value.contains("e-");
        if let Some(number) = has_fraction.then(|| value.parse::<f64>().ok()).flatten() {
            self.fractions += 1;
            self.whole_floats += usize::from(number.fract() == 0.0);
        } else if let Ok(number) =
            value.parse::<i64>().map(i128::from).or_else(|_| value.parse::<u64>().map(i128::from))
        {
            self.cover((number, number));
        }
    }
}

/// The slots, in order of appearance.
#[derive(Default, Serialize, Deserialize)]
pub struct Census {
    pub slots: Vec<Contents>,
    index_of: FxHashMap<String, usize>,
}

impl Census {
    pub fn take(files: &[TextFile], format: Format, peers: Option<&dyn Peers>) -> Result<Self> {
        count(files, peers, move |block| Self::of_block(block, format), Self::join)
    }

    fn join(&mut self, later: Self) -> Result<()> {
        for found in later.slots {
            let slot = self.entry(&found.name)?;
            slot.width = if slot.lines == 0 { found.width } else { slot.width };
            slot.lines += found.lines;
            slot.values += found.values;
            slot.fractions += found.fractions;
            slot.whole_floats += found.whole_floats;
            found.range.into_iter().for_each(|range| slot.cover(range));
            slot.zeros += found.zeros;
            slot.ones += found.ones;
        }
        Ok(())
    }

    fn of_block(block: &Block, format: Format) -> Result<Self> {
        let mut census = Self::default();
        for line in line::lines(&block.text, block.first_line) {
            line.for_each_value(format, |slot, value, _| {
                let contents = match slot {
                    Slot::Named(name) => census.entry(name)?,
                    Slot::At(position) => {
                        for number in census.slots.len() + 1..=position + 1 {
                            census.entry(&number.to_string())?;
                        }
                        &mut census.slots[position]
                    }
                };
                contents.count(value, line.number);
                Ok(())
            })?;
        }
        Ok(census)
    }

    fn entry(&mut self, name: &str) -> Result<&mut Contents> {
        if let Some(&index) = self.index_of.get(name) {
            return Ok(&mut self.slots[index]);
        }
        limits::check_slot_count(self.slots.len() + 1)?;
        self.index_of.insert(name.to_owned(), self.slots.len());
        Ok(self.slots.push_mut(Contents { name: name.to_owned(), ..Contents::default() }))
    }

    /// What a slot holds: nothing, if the data lacks it.
    pub fn get(&self, name: &str) -> Contents {
        self.index_of.get(name).map(|&index| self.slots[index].clone()).unwrap_or_default()
    }
}
