//! Tells from a column's name, type, values and effect on the label whether it holds amounts, ids or text.

use anyhow::{Result, bail};
use oarlock_messages::{listed, quoted};

use super::contents::{Contents, FEW_VALUES};
use super::file::Table;
use super::sample::Sample;
use super::verdicts::Kind;
use crate::columns::effect::Outcomes;
use crate::columns::names::{Meaning, may_be_measured, meaning};
use crate::frames::column::Type;
use crate::options::Wanted;

/// Fewer values may all differ by chance.
const FEWEST_ROW_IDS: usize = 20;
/// The share of different values from which ids teach nothing about new rows.
const ROW_ID_NOVELTY: f64 = 0.95;
/// Where values seldom come again, a repeat more often marks related rows than one id.
const LIKELY_ID_NOVELTY: f64 = 0.25;
/// Rows of more columns than this are equal only if they are copies.
const NARROW_TABLE: usize = 6;
/// The tabular model can learn an effect for each of this many values of an amount, and it keeps their order.
const FEW_AMOUNTS: usize = 50;

pub struct Judge<'a> {
    table: &'a Table,
    sample: &'a Sample,
    outcomes: Outcomes,
    /// Copies of a row would make any of its values seem to have an effect of its own.
    counts_row: Vec<bool>,
    wanted: Wanted,
}

impl<'a> Judge<'a> {
    pub fn new(table: &'a Table, sample: &'a Sample, label: Option<usize>, wanted: Wanted) -> Self {
        // Without a label, no column is seen to have an effect.
        let labels = label.and_then(|column| sample.columns().nth(column));
        let labels = labels.unwrap_or_else(|| sample.row_numbers().map(|_| "").collect());
        let is_narrow = table.layout.names.len() <= NARROW_TABLE;
        let counts_row = if is_narrow { vec![true; labels.len()] } else { sample.originals() };
        Self { table, sample, outcomes: Outcomes::new(&labels), counts_row, wanted }
    }

    /// If `is_late`, the contents are not those of the sample's rows.
    pub fn kind(&self, column: usize, declared: Type, found: &Contents, is_late: bool) -> Result<Kind> {
        let layout = &self.table.layout;
        let (name, meaning) = (quoted(&layout.names[column]), meaning(&layout.names[column]));
        // What is not repeated in a part of the data may be in the rest.
        let least_novelty = if self.sample.has_all { ROW_ID_NOVELTY } else { 1.0 };
        let is_unique = found.values >= FEWEST_ROW_IDS && found.novelty() >= least_novelty;
        let is_named = meaning == Meaning::Id;
        let takes_numbers = matches!(self.wanted, Wanted::Dense | Wanted::AsWritten | Wanted::Mlp);
        let is_category = match declared {
            Type::Fraction | Type::Flag | Type::Duration => return Ok(self.measured(found, is_late)),
            // An amount with its unit has no other type to be stored in.
            Type::Text => {
                found.values > 0
                    && found.units.is_empty()
                    && !self.are_stored_amounts(found, meaning, is_late)
            }
            Type::Codes => !takes_numbers,
            _ => false,
        };
        if is_category || found.is_text() || is_named && !found.words.is_empty() && found.fractions == 0 {
            if !is_category && found.is_spoilt() && !is_named && !are_codes(&found.words) {
                bail!(
                    "column {name} holds both amounts and words such as {}: make those numbers or empty \
                     cells, or name the column in --sparse (as categories) or --ignore",
                    quoted(found.words.first().unwrap_or(&""))
                );
            }
            let is_left_out = match self.wanted {
                Wanted::Tabular => is_unique && !found.has_list,
                Wanted::Mlp | Wanted::ByData => is_unique && is_named,
                _ => false,
            };
            return Ok(if is_left_out { Kind::RowIds } else { Kind::Text });
        }
        // Such as the seats `12G` to `12T`: no amount comes in that many units of one letter.
        if found.units.len() > 3 && found.units.iter().all(|unit| unit.len() == 1 && unit != "%") {
            return Ok(Kind::Text);
        }
        if found.units.len() > 1 && found.distinct_numbers() > FEW_VALUES {
            bail!(
                "column {name} holds amounts in several units ({}): convert them to one, or name the column \
                 in --sparse (as categories) or --ignore",
                listed(&found.units)
            );
        }
        // Such as `3g`, `4g` and `5g`, or `1 year` and `6 months`.
        let are_categories = found.distinct_numbers() <= FEW_VALUES
            && (found.units.len() > 1 || is_named || !found.words.is_empty());
        if !found.units.is_empty() && are_categories {
            return Ok(Kind::Text);
        }
        if matches!(self.wanted, Wanted::Dense | Wanted::AsWritten) {
            return Ok(Kind::Amounts);
        }
        let values = self.counted(found);
        let jumps = !is_late && self.outcomes.jump_with(&values);
        let follows = || !is_late && self.outcomes.follow(&values);
        let has_order = || found.distinct_numbers() <= FEW_AMOUNTS || follows();
        let behaves_as_ids =
            jumps && found.novelty() <= LIKELY_ID_NOVELTY && !(self.wanted == Wanted::Tabular && has_order());
        if !found.is_whole() || meaning == Meaning::Amount || !is_named && found.is_time() {
            // A name such as `area`, or values such as 2001, can mislead. The label does not.
            if found.is_whole() && behaves_as_ids {
                return Ok(Kind::LikelyIds);
            }
            let is_measured = found.fractions > 0 || meaning == Meaning::Amount;
            return Ok(if jumps && is_measured { Kind::GroupedAmounts } else { Kind::Amounts });
        }
        let is_spelled = found.is_too_long() || found.has_leading_zeros() && (jumps || !follows());
        let counts_rows = |first: f64| {
            found
                .numbers
                .iter()
                .zip(self.sample.row_numbers())
                .all(|(&value, row)| value == first + row as f64)
        };
        // Under a name, a counter that the label follows may be a step in time.
        let is_counter = || {
            column == 0
                && layout.names.len() > 2
                && (counts_rows(0.0) || counts_rows(1.0))
                && !(layout.has_header && follows())
        };
        let is_measured =
            || may_be_measured(&layout.names[column]) && !jumps && follows() && !counts_rows(1.0);
        Ok(match is_named || is_spelled {
            true if !is_spelled && found.novelty() > LIKELY_ID_NOVELTY && is_measured() => Kind::Amounts,
            // The ids of one day come again on the next, so a click model keeps them.
            true if is_unique && self.wanted != Wanted::Ctr => Kind::RowIds,
            true if jumps => Kind::CertainIds,
            true => Kind::Ids,
            false if is_unique && (meaning == Meaning::RowNumber || is_counter()) => Kind::RowIds,
            false if behaves_as_ids && !(found.is_mostly_zero() && follows()) => Kind::LikelyIds,
            false => Kind::Amounts,
        })
    }

    /// Whether strings are to be judged as a text file's cells are. One `?` makes pandas read amounts as strings.
    fn are_stored_amounts(&self, found: &Contents, meaning: Meaning, is_late: bool) -> bool {
        let may_be_codes = meaning == Meaning::Id || found.has_leading_zeros() || are_codes(&found.words);
        let follows =
            || self.wanted == Wanted::Tabular && !is_late && self.outcomes.follow(&self.counted(found));
        !may_be_codes
            && found.distinct_numbers() > FEW_VALUES
            && found.distinct_numbers() > found.distinct_words()
            && (2 * found.fractions > found.values || meaning == Meaning::Amount || follows())
    }

    /// For a column whose type is one of amounts.
    fn measured(&self, found: &Contents, is_late: bool) -> Kind {
        let are_grouped = found.fractions > 0 && !is_late && self.outcomes.jump_with(&self.counted(found));
        if are_grouped { Kind::GroupedAmounts } else { Kind::Amounts }
    }

    /// Each row's number, or NaN for the copy of a row.
    fn counted(&self, found: &Contents) -> Vec<f64> {
        let counted = |(&value, &counts): (&f64, &bool)| if counts { value } else { f64::NAN };
        found.numbers.iter().zip(&self.counts_row).map(counted).collect()
    }
}

/// Whether most of the words mix letters and digits, as `V62.1` and `10A` do.
fn are_codes(words: &[&str]) -> bool {
    let is_code = |word: &&&str| {
        word.contains(|c: char| c.is_ascii_digit())
            && word.contains(char::is_uppercase)
            && word.chars().all(|c| c.is_alphanumeric() || c == '.')
    };
    2 * words.iter().filter(is_code).count() > words.len()
}
