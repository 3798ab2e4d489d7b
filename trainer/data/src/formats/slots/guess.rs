//! Tells the slot formats from each other, and from tables.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::line::{self, Line, Slot, split_pair};
use crate::cell::number::is_gap;
use crate::options::Format;

/// The slot format of most of a text's first lines, if they have one.
pub fn guess(text: &str) -> Result<Option<Format>> {
    let lines = line::sample(text);
    if has_pairs(&lines) {
        return order_of_pairs(&lines).map(Some);
    }
    Ok(is_multislot(&lines).then_some(Format::Multislot))
}

fn is_plain(field: &str) -> bool {
    !field.contains([',', ';', '|', '"'])
}

fn has_pairs(lines: &[Line]) -> bool {
    let (mut pairs, mut others) = (0, 0);
    for line in lines {
        let found = line.fields().filter(|field| is_plain(field) && split_pair(field).is_some()).count();
        pairs += found;
        others += line.fields().count() - found;
    }
    // A table can have a column of clock times, but then it has a header or more other cells.
    let has_header = lines.first().is_some_and(|line| {
        line.fields().count() > 1
            && line.fields().all(|field| !field.contains(':') && field.parse::<f64>().is_err())
    });
    let is_paired = |line: &&Line| line.for_each_value(Format::SlotId, |_, _, _| Ok(())).is_ok();
    let is_regular = lines.iter().filter(is_paired).count() * 2 > lines.len();
    pairs > 0
        && !has_header
        && (pairs > others
            || (is_regular && 2 * pairs >= others && lines.iter().all(|line| is_plain(line.text))))
}

/// What stands on one side of the colons.
struct Side {
    words: usize,
    fractions: usize,
    distinct: usize,
    bytes: usize,
}

impl Side {
    fn new(texts: Vec<&str>) -> Self {
        let is_number = |text: &str| text.parse::<f64>().is_ok();
        Self {
            words: texts.iter().filter(|text| !is_number(text) && (text.is_empty() || !is_gap(text))).count(),
            fractions: texts.iter().filter(|text| text.contains('.') && is_number(text)).count(),
            bytes: texts.iter().map(|text| text.len()).sum(),
            distinct: texts.into_iter().collect::<HashSet<_>>().len(),
        }
    }

    /// Slots are the side with the words, or without the fractions, or with fewer different values.
    /// An odd value in a few lines is a slip, which is better reported than followed.
    fn holds_slots(&self, other: &Self, lines: usize) -> bool {
        let is_common = |count: usize| 2 * count > lines;
        if is_common(self.words.max(other.words)) {
            self.words > other.words
        } else if is_common(self.fractions.max(other.fractions)) {
            self.fractions < other.fractions
        } else {
            3 * self.distinct <= 2 * other.distinct
                || (self.distinct <= other.distinct && self.bytes < other.bytes)
        }
    }
}

fn order_of_pairs(lines: &[Line]) -> Result<Format> {
    let (left, right) = lines.iter().flat_map(Line::fields).filter_map(split_pair).unzip();
    let (left, right) = (Side::new(left), Side::new(right));
    match (left.holds_slots(&right, lines.len()), right.holds_slots(&left, lines.len())) {
        (true, false) => Ok(Format::SlotId),
        (false, true) => Ok(Format::IdSlot),
        _ => bail!(
            "cannot tell which side of the colons is the slot: pass --format slot:id or --format id:slot, \
             or --format libsvm if the values are amounts"
        ),
    }
}

/// Rows of small numbers can read as counts by chance, but not with the same slots line after line.
fn is_multislot(lines: &[Line]) -> bool {
    let Some(slots) = line::usual_slot_count(lines).filter(|&slots| slots > 1) else { return false };
    let agreeing: Vec<_> = lines.iter().filter(|line| line.slot_count() == Some(slots)).collect();
    let (mut singles, mut is_used) = (vec![0; slots], vec![false; slots]);
    for line in &agreeing {
        let mut counts = vec![0; slots];
        let counted = line.for_each_value(Format::Multislot, |slot, _, _| {
            if let Slot::At(slot) = slot {
                counts[slot] += 1;
            }
            Ok(())
        });
        for (slot, &count) in counts.iter().enumerate().filter(|_| counted.is_ok()) {
            singles[slot] += usize::from(count == 1);
            is_used[slot] |= count > 0;
        }
    }
    let is_ragged = lines.iter().any(|line| line.fields().count() != lines[0].fields().count());
    let has_header = lines[0].fields().all(|field| field.parse::<f64>().is_err());
    let has_label = singles.iter().any(|&lines| 4 * lines >= 3 * agreeing.len());
    agreeing.len() * 2 > lines.len() && has_label && !has_header && (is_ragged || !is_used.contains(&false))
}
