//! The parts of a date or time, as one cell spells them.
//!
//! The calendar is chrono's. Its parser would not do: it needs each pattern in advance, and takes `25` for the
//! year 25.

use std::ops::RangeInclusive;

use chrono::{Month, NaiveDate, Weekday};

use crate::cell::spelling::is_digits;

/// Lengths of time, in nanoseconds.
pub const SECOND: i128 = 1_000_000_000;
const MINUTE: i128 = 60 * SECOND;
const HOUR: i128 = 60 * MINUTE;
pub const DAY: i128 = 24 * HOUR;

const LONGEST: usize = 80;
/// Bare digits, or two numbers, are a date only in these years.
const LIKELY_YEARS: RangeInclusive<u32> = 1800..=2199;
const FILLERS: [&str; 9] = ["st", "nd", "rd", "th", "of", "at", "年", "月", "日"];
/// With their hours east of Greenwich. Others, such as CST and IST, stand for several zones.
const ZONES: [(&str, i128); 11] = [
    ("Z", 0),
    ("UTC", 0),
    ("GMT", 0),
    ("CET", 1),
    ("CEST", 2),
    ("EST", -5),
    ("EDT", -4),
    ("MST", -7),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
];

/// A date, a time, or both.
pub struct Written {
    pub day: Option<Day>,
    /// The nanoseconds from that day's start in UTC.
    pub time: i128,
    /// Whether it is nothing but digits, and so could be a number.
    pub is_bare: bool,
}

#[derive(Clone, Copy)]
pub enum Day {
    /// A year without its century is below 100. A month alone has no day.
    Plain { year: u32, has_century: bool, month: u32, day: Option<u32> },
    /// Three numbers whose order the cell does not tell. If there is a century, the last is the year.
    Unordered { numbers: [u32; 3], has_century: bool, mark: char },
}

pub fn date(year: u32, month: u32, day: u32) -> Option<NaiveDate> {
    NaiveDate::from_ymd_opt(year.try_into().ok()?, month, day)
}

impl Written {
    pub fn read(cell: &str) -> Option<Self> {
        if let Some(unsigned) = cell.strip_prefix('-') {
            return Self::read_negative(unsigned);
        }
        if !(3..=LONGEST).contains(&cell.len()) || !cell.starts_with(char::is_alphanumeric) {
            return None;
        }
        // pandas makes floats of whole numbers with gaps.
        let digits = cell.strip_suffix(".0").unwrap_or(cell);
        if is_digits(digits) {
            let (day, time) = digits.split_at(digits.len().min(8));
            let time = if time.is_empty() { 0 } else { packed_time(time)? };
            return Some(Self { day: Some(packed_day(day)?), time, is_bare: true });
        }
        let dated = |day, time| Some(Self { day: Some(day), time, is_bare: false });
        if let Some((day, time)) = cell.split_once('T').filter(|it| is_digits(it.0) && !it.1.contains(':')) {
            let (time, zone) = split_digits(time);
            let (offset, rest) = read_zone(zone)?;
            return dated(packed_day(day).filter(|_| rest.is_empty())?, packed_time(time)? - offset);
        }
        let Some(start) = start_of_time(cell) else { return dated(read_day(cell, "")?, 0) };
        let (before, (time, rest)) = (&cell[..start], read_time(&cell[start..])?);
        let (offset, after) = read_zone(rest)?;
        if let Some(days) = leading_days(before).filter(|_| rest.is_empty()) {
            return Some(Self { day: None, time: days * DAY + time, is_bare: false });
        }
        if before.is_empty() && after.is_empty() {
            let time = if offset == 0 { time } else { (time - offset).rem_euclid(DAY) };
            return Some(Self { day: None, time, is_bare: false });
        }
        let before = before.trim_end_matches(['T', ':', '_']);
        dated(read_day(before, after).filter(|_| time <= DAY)?, time - offset)
    }

    /// A duration below zero, as pandas writes it: `-1 days +23:00:00`.
    fn read_negative(unsigned: &str) -> Option<Self> {
        let (days, time) = unsigned.split_once('+')?;
        let (time, _) = read_time(time).filter(|(_, rest)| rest.is_empty())?;
        Some(Self { day: None, time: time - leading_days(days)? * DAY, is_bare: false })
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

/// `20251231`, or the month `202512`.
fn packed_day(digits: &str) -> Option<Day> {
    let number = |range| digits.get(range).and_then(|text: &str| text.parse::<u32>().ok());
    let year = number(0..4).filter(|year| LIKELY_YEARS.contains(year) || digits == "99991231")?;
    let (month, day) = (number(4..6)?, number(6..8));
    date(year, month, day.unwrap_or(1)).filter(|_| matches!(digits.len(), 6 | 8))?;
    Some(Day::Plain { year, has_century: true, month, day })
}

/// `235959` or `2359`.
fn packed_time(digits: &str) -> Option<i128> {
    let number = |at: usize, end| digits.get(at..at + 2)?.parse::<i128>().ok().filter(|&it| it < end);
    let second = if digits.len() == 4 { 0 } else { number(4, 60).filter(|_| digits.len() == 6)? };
    Some(number(0, 24)? * HOUR + number(2, 60)? * MINUTE + second * SECOND)
}

/// The `3 days ` of a duration.
fn leading_days(text: &str) -> Option<i128> {
    let (days, unit) = split_digits(text);
    matches!(unit.trim_end_matches([' ', ',']), " day" | " days")
        .then(|| days.parse::<u32>().ok())?
        .map(i128::from)
}

/// Where the hour is: before a colon, or before AM or PM.
fn start_of_time(cell: &str) -> Option<usize> {
    let digits_before = |end: usize| cell[..end].trim_end_matches(|c: char| c.is_ascii_digit()).len();
    // A web server's log has a colon after the year, too.
    let colon = cell.match_indices(':').map(|(at, _)| at).find(|&at| at - digits_before(at) < 4);
    let lone_hour = || {
        let end = cell.trim_end_matches(|c: char| !c.is_ascii_digit()).len();
        read_half_day(&cell[end..]).map(|_| end)
    };
    colon.or_else(lone_hour).map(digits_before)
}

/// Whether it starts with PM rather than AM, and what follows.
fn read_half_day(text: &str) -> Option<(bool, &str)> {
    let text = text.trim_start();
    let spellings = [("am", false), ("pm", true), ("a.m.", false), ("p.m.", true)];
    spellings.into_iter().find_map(|(word, is_late)| {
        let (start, rest) = text.split_at_checked(word.len())?;
        (start.eq_ignore_ascii_case(word) && !rest.starts_with(char::is_alphabetic))
            .then_some((is_late, rest))
    })
}

/// The time at the start, and what follows.
fn read_time(text: &str) -> Option<(i128, &str)> {
    let (hour, mut rest) = split_digits(text);
    let (mut hour, mut time) = (i128::from(hour.parse::<u16>().ok()?), 0);
    // 60 is a leap second.
    for (unit, most) in [(MINUTE, 59), (SECOND, 60)] {
        let Some((digits, after)) = rest.strip_prefix(':').map(split_digits) else { break };
        time += unit * digits.parse::<i128>().ok().filter(|&it| it <= most && digits.len() == 2)?;
        rest = after;
        let fraction = rest.strip_prefix(['.', ',']).map(split_digits).filter(|it| !it.0.is_empty());
        if let Some((digits, after)) = fraction.filter(|_| unit == SECOND) {
            let digits = &digits[..digits.len().min(9)];
            time += digits.parse::<i128>().ok()? * 10i128.pow(9 - digits.len() as u32);
            rest = after;
        }
    }
    if let Some((is_late, after)) = read_half_day(rest) {
        (hour, rest) = ((hour <= 12).then_some(hour % 12 + if is_late { 12 } else { 0 })?, after);
    }
    Some((hour * HOUR + time, rest))
}

/// The offset from UTC at the start, which is 0 if there is none, and what follows.
fn read_zone(text: &str) -> Option<(i128, &str)> {
    let text = text.trim_start();
    let (word, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let named = ZONES.iter().find(|zone| zone.0.eq_ignore_ascii_case(word));
    let (offset, rest) = named.map_or((0, text), |zone| (zone.1 * HOUR, rest));
    let Some((digits, after)) = rest.strip_prefix(['+', '-']).map(split_digits) else {
        return Some((offset, rest));
    };
    let (hours, (minutes, after)) = match (digits.len(), after.strip_prefix(':')) {
        (4, _) => (&digits[..2], (&digits[2..], after)),
        (1 | 2, Some(after)) => (digits, split_digits(after)),
        (1 | 2, None) => (digits, ("00", after)),
        _ => return None,
    };
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
    let size =
        (hours <= 14 && minutes < 60).then(|| i128::from(hours) * HOUR + i128::from(minutes) * MINUTE)?;
    // The offset says it all, whatever name follows: `+0100 (CET)`, `+01:00[Europe/Paris]`, `+0000 UTC`.
    let is_name = !after.contains(|c: char| c.is_ascii_digit());
    Some((if rest.starts_with('-') { -size } else { size }, if is_name { "" } else { after }))
}

/// The day of the texts before and after the time.
fn read_day(before: &str, after: &str) -> Option<Day> {
    let (mut numbers, mut count, mut month, mut marks) = ([(0, 0); 3], 0, None, [' '; 4]);
    for mut rest in [before, after] {
        while let Some(first) = rest.chars().next() {
            if first.is_ascii_digit() {
                let (digits, after) = split_digits(rest);
                *numbers.get_mut(count)? = (digits.parse::<u32>().ok()?, digits.len());
                (count, rest) = (count + 1, after);
            } else if first.is_alphabetic() {
                let (word, after) =
                    rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
                let named =
                    if word.eq_ignore_ascii_case("sept") { Ok(Month::September) } else { word.parse() };
                if let Ok(named) = named {
                    month.replace(named.number_from_month()).is_none().then_some(())?;
                } else if word.parse::<Weekday>().is_err() {
                    FILLERS.iter().find(|filler| filler.eq_ignore_ascii_case(word))?;
                    marks[count] = if word.is_ascii() { marks[count] } else { '-' };
                }
                rest = after;
            } else if matches!(first, '.' | '/' | '-' | ',' | '\'') || first.is_whitespace() {
                marks[count] =
                    if marks[count] == ' ' && !first.is_whitespace() { first } else { marks[count] };
                rest = &rest[first.len_utf8()..];
            } else {
                return None;
            }
        }
    }
    let plain = |(year, digits): (u32, usize), month, day: Option<u32>| {
        let has_century = digits == 4;
        date(if has_century { year } else { 2000 + year }, month, day.unwrap_or(1))?;
        let is_likely = day.is_some() || !has_century || LIKELY_YEARS.contains(&year);
        is_likely.then_some(Day::Plain { year, has_century, month, day })
    };
    let mark = marks[1];
    match (month, &numbers[..count]) {
        (Some(month), &[year @ (_, 4)]) => plain(year, month, None),
        // A spreadsheet's `Dec-25`.
        (Some(month), &[year @ (_, 2)]) if marks[0] == '-' => plain(year, month, None),
        (Some(month), &[year @ (_, 4), (day, 1 | 2)] | &[(day, 1 | 2), year @ (_, 2 | 4)]) => {
            plain(year, month, Some(day))
        }
        (Some(_), _) => None,
        (_, &[(_, 8)]) => packed_day(before.trim()).filter(|_| after.is_empty()),
        (_, &[year @ (_, 4), (month, 2)] | &[(month, 1 | 2), year @ (_, 4)]) if matches!(mark, '-' | '/') => {
            plain(year, month, None)
        }
        _ if !matches!(mark, '-' | '/' | '.') || marks[2] != mark => None,
        (_, &[year @ (_, 4), (month, 1 | 2), (day, 1 | 2)]) => plain(year, month, Some(day)),
        (_, &[(first, 1 | 2), (second, 1 | 2), (last, digits @ (2 | 4))]) => {
            Some(Day::Unordered { numbers: [first, second, last], has_century: digits == 4, mark })
        }
        _ => None,
    }
}
