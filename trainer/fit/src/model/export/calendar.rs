//! The calendar, as nodes. Every value is [rows, 1].
//!
//! Its years start in March here, so that a leap day is the last of its year.

use oarlock_data::DatePart;
use oarlock_engine::DType;
use oarlock_onnx::Builder;

pub const DAY_SECONDS: i64 = 86_400;
/// From 1 March of the year 0, which was a Wednesday, to 1970.
const DAYS_TO_1970: i64 = 719_468;
const ERA_DAYS: i64 = 146_097;
/// The days before a year, as terms of a [`sum`].
const YEAR_START: [(i64, i64); 4] = [(365, 1), (1, 4), (-1, 100), (1, 400)];

/// The seconds from 1970 to the start of a day. Months and days count from 1.
pub fn midnight(builder: &mut Builder, [year, month, day]: [String; 3]) -> String {
    let months = linear(builder, &year, 12, -3);
    let months = builder.op("Add", &[&months, &month]);
    let (year, month) = (with(builder, "Div", &months, 12), with(builder, "Mod", &months, 12));
    let starts = [sum(builder, &year, &YEAR_START), month_start(builder, &month)];
    let days = starts.iter().fold(day, |days, start| builder.op("Add", &[&days, start]));
    let midnight = linear(builder, &days, DAY_SECONDS, -(DAYS_TO_1970 + 1) * DAY_SECONDS);
    builder.cast(&midnight, DType::F64)
}

/// That part of the moment which is so many `seconds` after 1970 began. NaN stays.
pub fn part(builder: &mut Builder, seconds: &str, part: DatePart) -> String {
    let (is_there, start) = (builder.op("Equal", &[seconds, seconds]), (DAYS_TO_1970 * DAY_SECONDS) as f64);
    let [zero, start] = [0.0, start].map(|value| builder.doubles(&[], &[value]));
    let known = builder.op("Where", &[&is_there, seconds, &zero]);
    let counted = builder.op("Add", &[&known, &start]);
    let counted = builder.cast(&counted, DType::I64);
    let days = with(builder, "Div", &counted, DAY_SECONDS);
    let value = match part {
        DatePart::Time => with(builder, "Mod", &counted, DAY_SECONDS),
        DatePart::Weekday => {
            let from_monday = with(builder, "Add", &days, 2);
            with(builder, "Mod", &from_monday, 7)
        }
        DatePart::Month | DatePart::Day => month_or_day(builder, &days, part),
    };
    let value = builder.cast(&value, DType::F64);
    builder.op("Where", &[&is_there, &value, seconds])
}

fn month_or_day(builder: &mut Builder, days: &str, part: DatePart) -> String {
    // The calendar repeats after an era of 400 years.
    let of_era = with(builder, "Mod", days, ERA_DAYS);
    let without_leap_days = sum(builder, &of_era, &[(1, 1), (-1, 1460), (1, 36_524), (-1, ERA_DAYS - 1)]);
    let year = with(builder, "Div", &without_leap_days, 365);
    let year_start = sum(builder, &year, &YEAR_START);
    let of_year = builder.op("Sub", &[&of_era, &year_start]);
    let fifths = linear(builder, &of_year, 5, 2);
    let month = with(builder, "Div", &fifths, 153);
    let from_0 = if part == DatePart::Month {
        let from_january = with(builder, "Add", &month, 2);
        with(builder, "Mod", &from_january, 12)
    } else {
        let start = month_start(builder, &month);
        builder.op("Sub", &[&of_year, &start])
    };
    with(builder, "Add", &from_0, 1)
}

/// The days of a year before this month, which counts from 0 for March. Five months have 153 days.
fn month_start(builder: &mut Builder, month: &str) -> String {
    let fifths = linear(builder, month, 153, 2);
    with(builder, "Div", &fifths, 5)
}

/// `op` of whole numbers and a constant.
pub fn with(builder: &mut Builder, op: &str, value: &str, constant: i64) -> String {
    let constant = builder.ints(&[constant]);
    builder.op(op, &[value, &constant])
}

pub fn linear(builder: &mut Builder, value: &str, factor: i64, offset: i64) -> String {
    let scaled = with(builder, "Mul", value, factor);
    with(builder, "Add", &scaled, offset)
}

/// The sum of `factor * (value / divisor)` over the terms, with each quotient rounded down.
fn sum(builder: &mut Builder, value: &str, terms: &[(i64, i64)]) -> String {
    let zero = builder.ints(&[0]);
    terms.iter().fold(zero, |total, &(factor, divisor)| {
        let quotient = with(builder, "Div", value, divisor);
        let term = with(builder, "Mul", &quotient, factor);
        builder.op("Add", &[&total, &term])
    })
}
