//! Reading dates and times in the spelling of ISO 8601, and the calendar, as nodes. Every value is [rows, 1].
//!
//! The calendar's years start in March here, so that a leap day is the last of its year.

use oarlock_data::{DatePart, NO_KEY, Temporal};
use oarlock_engine::DType;
use oarlock_onnx::Builder;

const DATE: &str = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])";
const HOURS: &str = r"([01]\d|2[0-3])";
const MINUTES: &str = r":[0-5]\d(:[0-5]\d(\.\d+)?)?";
/// What pandas and Python write before the hours of a long duration.
const DAYS: &str = r"\d+ days?,? ";
const DAY_SECONDS: i64 = 86_400;
/// From 1 March of the year 0, which was a Wednesday, to 1970.
const DAYS_TO_1970: i64 = 719_468;
const ERA_DAYS: i64 = 146_097;
/// The days before a year, as terms of a [`sum`].
const YEAR_START: [(i64, i64); 4] = [(365, 1), (1, 4), (-1, 100), (1, 400)];

pub struct Parsed {
    /// NaN if the text is missing.
    pub value: String,
    /// NaN if the text has another spelling, and else 0.
    pub fault: String,
}

/// The value is in seconds.
pub fn parse(builder: &mut Builder, text: &str, temporal: Temporal) -> Parsed {
    let (pattern, filler) = match temporal {
        Temporal::Date => (format!(r"{DATE}([T ]{HOURS}{MINUTES}(Z|[+-]\d\d:\d\d)?)?"), "1970-01-01"),
        Temporal::Time => (format!(r"({DAYS})?\d+{MINUTES}"), "00:00"),
    };
    let (is_read, filler) =
        (builder.op_with_text("RegexFullMatch", &[text], "pattern", &pattern), builder.text(filler));
    let readable = builder.op("Where", &[&is_read, text, &filler]);
    let seconds = match temporal {
        Temporal::Date => moment(builder, &readable),
        Temporal::Time => duration(builder, &readable),
    };
    let is_missing = builder.look_up_text(text, NO_KEY.iter().map(|&text| (text.to_owned(), 1)).collect());
    let is_missing = builder.cast(&is_missing, DType::Bool);
    let (is_fine, gap) = (builder.op("Or", &[&is_read, &is_missing]), builder.doubles(&[], &[f64::NAN]));
    let [zero, nan] = [0.0, f32::NAN].map(|value| builder.constant(&[], &[value]));
    Parsed {
        value: builder.op("Where", &[&is_read, &seconds, &gap]),
        fault: builder.op("Where", &[&is_fine, &zero, &nan]),
    }
}

/// The first parts of `text` and `suffix` together. The suffix supplies the parts that a text may lack.
fn split<const N: usize>(
    builder: &mut Builder,
    text: &str,
    suffix: &str,
    delimiter: Option<&str>,
) -> [String; N] {
    let suffix = builder.text(suffix);
    let padded = builder.op("StringConcat", &[text, &suffix]);
    let parts = builder.split_text(&padded, delimiter);
    let parts = builder.op("Flatten", &[&parts]);
    std::array::from_fn(|at| {
        let at = builder.ints(&[at as i64]);
        builder.op_with("Gather", &[&parts, &at], "axis", 1)
    })
}

/// The seconds of hours, and perhaps minutes and seconds, between colons.
fn clock(builder: &mut Builder, text: &str) -> String {
    let [hours, minutes, seconds] =
        split(builder, text, ":0:0", Some(":")).map(|it| builder.cast(&it, DType::F64));
    let sixty = builder.doubles(&[], &[60.0]);
    [minutes, seconds].iter().fold(hours, |total, part| {
        let total = builder.op("Mul", &[&total, &sixty]);
        builder.op("Add", &[&total, part])
    })
}

fn duration(builder: &mut Builder, text: &str) -> String {
    let has_days = builder.op_with_text("RegexFullMatch", &[text], "pattern", &format!("{DAYS}.*"));
    let no_days = builder.text("0 days ");
    let completed = builder.op("StringConcat", &[&no_days, text]);
    let text = builder.op("Where", &[&has_days, text, &completed]);
    let [days, _, time] = split(builder, &text, " ", None);
    let (days, day) = (builder.cast(&days, DType::F64), builder.doubles(&[], &[DAY_SECONDS as f64]));
    let (whole_days, rest) = (builder.op("Mul", &[&days, &day]), clock(builder, &time));
    builder.op("Add", &[&whole_days, &rest])
}

fn moment(builder: &mut Builder, text: &str) -> String {
    let ([before, after], blank) = (split(builder, text, "T", Some("T")), builder.text(" "));
    let spaced = [blank, after].iter().fold(before, |text, more| builder.op("StringConcat", &[&text, more]));
    let [date, time] = split(builder, &spaced, " 0", None);
    let [time] = split(builder, &time, "Z", Some("Z"));
    let [time, ahead] = split(builder, &time, "+0", Some("+"));
    let [time, behind] = split(builder, &time, "-0", Some("-"));
    let [year, month, day] = split(builder, &date, "-", Some("-")).map(|it| builder.cast(&it, DType::I64));

    let months = linear(builder, &year, 12, -3);
    let months = builder.op("Add", &[&months, &month]);
    let (year, month) = (with(builder, "Div", &months, 12), with(builder, "Mod", &months, 12));
    let starts = [sum(builder, &year, &YEAR_START), month_start(builder, &month)];
    let days = starts.iter().fold(day, |days, start| builder.op("Add", &[&days, start]));
    let midnight = linear(builder, &days, DAY_SECONDS, -(DAYS_TO_1970 + 1) * DAY_SECONDS);
    let midnight = builder.cast(&midnight, DType::F64);
    [("Add", time), ("Sub", ahead), ("Add", behind)].iter().fold(midnight, |total, (op, text)| {
        let seconds = clock(builder, text);
        builder.op(op, &[&total, &seconds])
    })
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

fn with(builder: &mut Builder, op: &str, value: &str, constant: i64) -> String {
    let constant = builder.ints(&[constant]);
    builder.op(op, &[value, &constant])
}

fn linear(builder: &mut Builder, value: &str, factor: i64, offset: i64) -> String {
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
