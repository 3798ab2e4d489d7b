//! Finding columns and slots by name, number and range.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use oarlock_messages::{ensure_usage, listed, quoted};

use crate::cell::spelling::plain_name;

/// Looks columns up by name.
pub struct Header<'a> {
    pub names: &'a [String],
    by_key: HashMap<String, Vec<usize>>,
    /// A table's columns also go by number. Slots do not, as their names often are numbers.
    pub is_table: bool,
}

impl<'a> Header<'a> {
    pub fn of_slots(names: &'a [String]) -> Self {
        Self { is_table: false, ..Self::of_table(names) }
    }

    pub fn of_table(names: &'a [String]) -> Self {
        let mut by_key: HashMap<_, Vec<_>> = HashMap::new();
        for (column, name) in names.iter().enumerate() {
            by_key.entry(plain_name(name)).or_default().push(column);
        }
        Self { names, by_key, is_table: true }
    }

    pub fn find(&self, name: &str) -> Result<Option<usize>> {
        let Some(similar) = self.by_key.get(&plain_name(name)) else { return Ok(None) };
        let exact: Vec<_> = similar.iter().copied().filter(|&column| self.names[column] == name).collect();
        let matches = if exact.is_empty() { similar } else { &exact };
        if let [first, second, ..] = matches[..] {
            bail!("columns {} and {} are both called {}", first + 1, second + 1, quoted(name));
        }
        Ok(matches.first().copied())
    }

    /// A column by name, else by 1-based number.
    pub fn column(&self, text: &str) -> Result<usize> {
        if !self.is_table {
            let absent =
                || format!("there is no slot {}: expected one of {}", quoted(text), listed(self.names));
            return self.find(text)?.with_context(absent);
        }
        let count = self.names.len();
        let by_number = || text.trim().parse::<usize>().ok()?.checked_sub(1).filter(|&column| column < count);
        self.find(text)?.or_else(by_number).with_context(|| {
            format!(
                "there is no column {}: expected 1 to {count}, or one of {}",
                quoted(text),
                listed(self.names)
            )
        })
    }

    /// The columns of lists such as `id,4..14`.
    pub fn columns(&self, lists: &[String]) -> Result<Vec<usize>> {
        let mut columns = Vec::new();
        for list in lists {
            // A name may itself hold a comma or two dots.
            let items =
                if self.find(list)?.is_some() { vec![list.as_str()] } else { list.split(',').collect() };
            for item in items {
                match item.split_once("..") {
                    Some((first, last)) if self.find(item)?.is_none() => {
                        columns.extend(self.range(first, last)?);
                    }
                    _ => columns.push(self.column(item)?),
                }
            }
        }
        Ok(columns)
    }

    fn range(&self, first: &str, last: &str) -> Result<Vec<usize>> {
        let shown = quoted(&format!("{first}..{last}"));
        // Data need not have every slot of a range, nor its ends.
        if let (false, Some((prefix, numbers))) = (self.is_table, numbered_range(first, last)) {
            ensure_usage!(!numbers.is_empty(), "the range {shown} runs backwards");
            let is_member = |&column: &usize| {
                let (stem, number) = split_number(&self.names[column]);
                plain_name(stem) == plain_name(prefix)
                    && number.is_some_and(|number| numbers.contains(&number))
            };
            let members: Vec<_> = (0..self.names.len()).filter(is_member).collect();
            ensure!(!members.is_empty(), "there is no slot in {shown}: found {}", listed(self.names));
            return Ok(members);
        }
        let range = self.column(first)?..=self.column(last)?;
        ensure_usage!(!range.is_empty(), "the range {shown} runs backwards");
        Ok(range.collect())
    }
}

/// `C12` is `C` and 12.
pub fn split_number(name: &str) -> (&str, Option<u64>) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem, name[stem.len()..].parse().ok())
}

/// `C1` and `C26` give `C` and 1 to 26.
pub fn numbered_range<'a>(first: &'a str, last: &str) -> Option<(&'a str, RangeInclusive<u64>)> {
    let ((prefix, low), (other, high)) = (split_number(first.trim()), split_number(last.trim()));
    (prefix == other).then_some((prefix, low?..=high?))
}
