//! What a column of dates tells that its single cells cannot: which number is the day, and which century is meant.

use std::f64::consts::TAU;

use anyhow::{Result, bail};
use chrono::{Datelike, NaiveDate};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::written::{DAY, Day, Written, date};

/// So many cells show which spellings a column has.
const FEWEST_CELLS: usize = 1000;
/// So many show whether the first number or the last varies as days do.
const CELLS_FOR_YEARS: usize = 10_000;
/// If years have no century, their middle is taken to lie in the hundred years from this one.
const EARLIEST_MIDDLE: u32 = 1940;

/// The order of the numbers in a date such as `03/04/25`.
#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum DateOrder {
    /// Day, month, year.
    Dmy,
    /// Month, day, year.
    Mdy,
    /// Year, month, day.
    Ymd,
}

/// How three numbers were written. Each shape in a column has its own order.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Shape {
    mark: char,
    has_century: bool,
}

/// How a column's dates are read.
#[derive(Clone, Serialize, Deserialize)]
pub struct DateSpelling {
    /// A year without its century is the nearest to this one.
    middle_year: u16,
    /// Whether the training data named only months, so that six digits are one.
    has_only_months: bool,
    orders: Vec<(Shape, DateOrder)>,
}

/// What training has settled about a column's dates, for a program that reads them one at a time.
#[derive(Clone)]
pub struct DateLayouts {
    /// A year without its century lies in the hundred years from this one.
    pub first_year: u32,
    /// For each way in which three numbers were written: the mark between them, whether the year has its century,
    /// and their order.
    pub orders: Vec<(char, bool, DateOrder)>,
}

impl Default for DateSpelling {
    fn default() -> Self {
        Self { middle_year: 2000, has_only_months: false, orders: Vec::new() }
    }
}

impl DateSpelling {
    /// Under this one, a cell is refused only if no column could have it as a date.
    pub const ANY: Self = Self { middle_year: 2000, has_only_months: true, orders: Vec::new() };

    /// For training data, of which these are some cells.
    pub fn learn(cells: &[Written], evidence: &OrderEvidence, given: Option<DateOrder>) -> Self {
        let is_month = |cell: &Written| matches!(cell.day, Some(Day::Plain { day: None, .. }));
        let mut spelling = Self { has_only_months: cells.iter().all(is_month), ..Self::default() };
        spelling = spelling.settled(evidence, given);
        spelling.orders.retain(|entry| evidence.has(entry.0));
        let days = || cells.iter().filter_map(|cell| cell.day);
        let year = |day| spelling.date(day).ok().flatten().map(|date| date.year() as u32);
        let has_century =
            |&(Day::Plain { has_century, .. } | Day::Unordered { has_century, .. }): &Day| has_century;
        let mut years: Vec<_> = days().filter(has_century).filter_map(year).collect();
        years.sort_unstable();
        let middle_year = years.get(years.len() / 2).copied().unwrap_or_else(|| {
            // Such years lie on a circle, where 99 is beside 00.
            let angles = days().filter_map(year).map(|year| f64::from(year % 100) / 100.0 * TAU);
            let (sine, cosine) = angles.fold((0.0, 0.0), |sum, it| (sum.0 + it.sin(), sum.1 + it.cos()));
            let middle = (f64::atan2(sine, cosine) / TAU * 100.0).round().rem_euclid(100.0) as u32;
            in_century_from(EARLIEST_MIDDLE, middle)
        });
        Self { middle_year: middle_year as u16, ..spelling }
    }

    /// For data whose cells gave this evidence. Where that leaves a choice, the user's order counts, and then
    /// the one that the training data had in the same shape.
    pub fn settled(&self, evidence: &OrderEvidence, given: Option<DateOrder>) -> Self {
        let settle = |seen: &Seen| Some((seen.shape, seen.verdict(given, self.order(seen.shape))?));
        let mut orders: Vec<_> = evidence.shapes.iter().filter_map(settle).collect();
        // Shapes that come only after the cells that were looked at.
        let shapes = ['/', '-', '.'].map(|mark| [true, false].map(|has_century| Shape { mark, has_century }));
        let late = |&shape: &Shape| Some((shape, given.or((shape.mark == '.').then_some(DateOrder::Dmy))?));
        orders.extend(shapes.as_flattened().iter().filter(|&&shape| !evidence.has(shape)).filter_map(late));
        Self { orders, ..*self }
    }

    pub fn layouts(&self) -> DateLayouts {
        let orders = self.orders.iter().map(|&(shape, order)| (shape.mark, shape.has_century, order));
        DateLayouts { first_year: self.first_year(), orders: orders.collect() }
    }

    fn first_year(&self) -> u32 {
        u32::from(self.middle_year).saturating_sub(50)
    }

    fn order(&self, shape: Shape) -> Option<DateOrder> {
        self.orders.iter().find(|entry| entry.0 == shape).map(|entry| entry.1)
    }

    /// The nanoseconds since 1970, or since midnight for a time alone. None if it is no date after all.
    pub fn nanoseconds(&self, written: &Written) -> Result<Option<i128>> {
        let Some(day) = written.day else { return Ok(Some(written.time)) };
        if written.is_bare && matches!(day, Day::Plain { day: None, .. }) && !self.has_only_months {
            return Ok(None);
        }
        Ok(self.date(day)?.map(|date| i128::from(date.to_epoch_days()) * DAY + written.time))
    }

    fn date(&self, day: Day) -> Result<Option<NaiveDate>> {
        let first_year = self.first_year();
        let (numbers, shape) = match day {
            Day::Plain { year, has_century, month, day } => {
                let year = if has_century { year } else { in_century_from(first_year, year) };
                return Ok(date(year, month, day.unwrap_or(1)));
            }
            Day::Unordered { numbers, has_century, mark } => (numbers, Shape { mark, has_century }),
        };
        let read = |order| in_order(numbers, shape, order, first_year);
        match self.order(shape) {
            _ if !DateOrder::VARIANTS.iter().any(|&order| read(order).is_some()) => Ok(None),
            Some(order) => match read(order) {
                None => bail!("is no date in the order {order}, which the column's other dates have"),
                date => Ok(date),
            },
            None if numbers[0] == numbers[1] => Ok(read(DateOrder::Dmy)),
            None if shape.has_century => {
                bail!("may have the day or the month first: pass --date-order dmy or --date-order mdy")
            }
            None => bail!("may have the day, the month or the year first: pass --date-order dmy, mdy or ymd"),
        }
    }
}

/// The year with these last two digits among the hundred from `first`.
fn in_century_from(first: u32, digits: u32) -> u32 {
    first + (digits + 100 - first % 100) % 100
}

fn in_order([a, b, c]: [u32; 3], shape: Shape, order: DateOrder, first_year: u32) -> Option<NaiveDate> {
    let (year, month, day) = match order {
        DateOrder::Dmy => (c, b, a),
        DateOrder::Mdy => (c, a, b),
        DateOrder::Ymd if shape.has_century => return None,
        DateOrder::Ymd => (a, b, c),
    };
    date(if shape.has_century { year } else { in_century_from(first_year, year) }, month, day)
}

/// The orders that a column's cells allow.
#[derive(Default)]
pub struct OrderEvidence {
    cells: usize,
    shapes: Vec<Seen>,
}

struct Seen {
    shape: Shape,
    possible: Vec<DateOrder>,
    /// The values of the first and the last number, as bits.
    ends: [u128; 2],
}

impl OrderEvidence {
    /// A cell that contradicts the earlier ones is left for the parser to refuse.
    pub fn add(&mut self, cell: &str) {
        let Some(written) = Written::read(cell) else { return };
        self.cells += 1;
        let Some(Day::Unordered { numbers, has_century, mark }) = written.day else { return };
        let shape = Shape { mark, has_century };
        let at = self.shapes.iter().position(|seen| seen.shape == shape).unwrap_or_else(|| {
            self.shapes.push(Seen { shape, possible: DateOrder::VARIANTS.to_vec(), ends: [0; 2] });
            self.shapes.len() - 1
        });
        let (seen, fits) =
            (&mut self.shapes[at], |&order: &_| in_order(numbers, shape, order, 2000).is_some());
        if seen.possible.iter().any(fits) {
            seen.possible.retain(fits);
            seen.ends = [seen.ends[0] | 1 << (numbers[0] % 100), seen.ends[1] | 1 << (numbers[2] % 100)];
        }
    }

    fn has(&self, shape: Shape) -> bool {
        self.shapes.iter().any(|seen| seen.shape == shape)
    }

    /// Whether more cells would tell nothing.
    pub fn is_enough(&self) -> bool {
        let is_settled = |seen: &Seen| {
            seen.possible.len() == 1 || self.cells >= CELLS_FOR_YEARS && seen.likely().len() == 1
        };
        self.cells >= FEWEST_CELLS && self.shapes.iter().all(is_settled)
    }
}

impl Seen {
    /// A year in front is rare. It is in question only if the last number varies more than the first.
    fn likely(&self) -> Vec<DateOrder> {
        let may_lead = self.possible.len() == 1 || self.ends[0].count_ones() < self.ends[1].count_ones();
        self.possible.iter().copied().filter(|&order| order != DateOrder::Ymd || may_lead).collect()
    }

    fn verdict(&self, given: Option<DateOrder>, trained: Option<DateOrder>) -> Option<DateOrder> {
        let told = [given, trained].into_iter().flatten().find(|order| self.possible.contains(order));
        told.or_else(|| match self.likely()[..] {
            [only] => Some(only),
            [DateOrder::Dmy, DateOrder::Mdy, ..] if self.shape.mark == '.' => Some(DateOrder::Dmy),
            _ => None,
        })
    }
}
