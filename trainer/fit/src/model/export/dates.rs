//! Reading dates and times from text, as nodes. Every value is [rows, 1].

use oarlock_data::{DateLayouts, DateOrder, NO_KEY, Temporal};
use oarlock_engine::DType;
use oarlock_onnx::Builder;

use super::calendar::{DAY_SECONDS, linear, midnight, with};

const MONTHS: &str = "January February March April May June July August September October November December";
const MONTH: &str = "(0?[1-9]|1[0-2])";
const DAY: &str = r"(0?[1-9]|[12]\d|3[01])";
const COMPACT: &str = r"\d{4}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])";
const HOURS: &str = r"([01]?\d|2[0-3])";
const MINUTES: &str = r":[0-5]\d(:[0-5]\d(\.\d+)?)?";
const HALF_DAY: &str = " [AaPp][Mm]";
const ZONE: &str = r"Z| UTC| GMT|[+-]\d\d(:?\d\d)?";
/// What pandas and Python write before the hours of a long duration.
const DAYS: &str = r"\d+ days?,? ";
/// What stands for a missing date or truth value, beside the words that have no key.
pub const GAPS: [&str; 7] = ["?", "-", "None", "none", "unknown", "missing", "0000-00-00"];

pub struct Parsed {
    /// NaN if the text is missing.
    pub value: String,
    /// NaN if the text has another spelling, and else 0.
    pub fault: String,
}

/// The value is in seconds.
pub fn parse(builder: &mut Builder, text: &str, temporal: Temporal, settled: &DateLayouts) -> Parsed {
    let layouts = layouts(settled);
    let any_date = Vec::from_iter(layouts.iter().map(|(pattern, _)| pattern.as_str())).join("|");
    let (pattern, filler) = match temporal {
        Temporal::Date => (format!(r"({any_date})([T ]{HOURS}{MINUTES}({ZONE}|{HALF_DAY})?)?"), "1970-01-01"),
        Temporal::Time => (format!(r"({DAYS})?\d+{MINUTES}({HALF_DAY})?"), "00:00"),
    };
    let (is_read, filler) = (matches(builder, text, &pattern), builder.text(filler));
    let readable = builder.op("Where", &[&is_read, text, &filler]);
    let seconds = match temporal {
        Temporal::Date => moment(builder, &readable, &layouts, settled.first_year),
        Temporal::Time => duration(builder, &readable),
    };
    let is_missing =
        builder.look_up_text(text, NO_KEY.iter().chain(&GAPS).map(|&text| (text.to_owned(), 1)).collect());
    let is_missing = builder.cast(&is_missing, DType::Bool);
    let (is_fine, gap) = (builder.op("Or", &[&is_read, &is_missing]), builder.doubles(&[], &[f64::NAN]));
    let [zero, nan] = [0.0, f32::NAN].map(|value| builder.constant(&[], &[value]));
    Parsed {
        value: builder.op("Where", &[&is_read, &seconds, &gap]),
        fault: builder.op("Where", &[&is_fine, &zero, &nan]),
    }
}

/// Each month's name, whole and short and in each usual case, with its number.
fn month_names() -> Vec<(String, i64)> {
    let lengths =
        MONTHS.split(' ').zip(1..).flat_map(|(name, number)| [(name, number), (&name[..3], number)]);
    let cases = |(name, number): (&str, i64)| {
        [name.into(), name.to_lowercase(), name.to_uppercase()].map(|it| (it, number))
    };
    let mut names: Vec<_> = lengths.chain([("Sept", 9)]).flat_map(cases).collect();
    names.sort();
    names.dedup();
    names
}

/// The pattern of each way to write a day, and the order of its parts. No text fits two.
fn layouts(settled: &DateLayouts) -> Vec<(String, DateOrder)> {
    let name = format!("({})", Vec::from_iter(month_names().into_iter().map(|entry| entry.0)).join("|"));
    let mut layouts = vec![
        (format!(r"\d{{4}}[-/.]{MONTH}[-/.]{DAY}|\d{{4}}-{MONTH}|{COMPACT}"), DateOrder::Ymd),
        (format!(r"{DAY}[-/]{name}[-/](\d\d|\d{{4}})|{DAY} {name} \d{{4}}"), DateOrder::Dmy),
        (format!(r"{name} {DAY},? \d{{4}}"), DateOrder::Mdy),
    ];
    for &(mark, has_century, order) in settled.orders.iter().filter(|it| "-/.".contains(it.0)) {
        let year = if has_century { r"\d{4}" } else { r"\d\d" };
        let parts = positions(order).map(|at| [year, MONTH, DAY][at]);
        layouts.push((parts.join(&format!("[{mark}]")), order));
    }
    layouts
}

/// For each part as it is written, 0 if it is the year, 1 for the month and 2 for the day.
fn positions(order: DateOrder) -> [usize; 3] {
    match order {
        DateOrder::Dmy => [2, 1, 0],
        DateOrder::Mdy => [1, 2, 0],
        _ => [0, 1, 2],
    }
}

fn matches(builder: &mut Builder, text: &str, pattern: &str) -> String {
    builder.op_with_text("RegexFullMatch", &[text], "pattern", pattern)
}

/// `then` in the rows whose text fits the pattern.
fn choose(builder: &mut Builder, text: &str, pattern: &str, [then, otherwise]: [&str; 2]) -> String {
    let fits = matches(builder, text, pattern);
    builder.op("Where", &[&fits, then, otherwise])
}

fn join<const N: usize>(builder: &mut Builder, parts: [String; N], mark: &str) -> String {
    let mark = builder.text(mark);
    let append = |text: String, part: String| {
        let marked = builder.op("StringConcat", &[&text, &mark]);
        builder.op("StringConcat", &[&marked, &part])
    };
    parts.into_iter().reduce(append).unwrap_or_default()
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

/// The same for a `time` whose cell, `text`, may end in AM or PM.
fn time_of_day(builder: &mut Builder, time: &str, text: &str) -> String {
    let (seconds, half_day) = (clock(builder, time), builder.doubles(&[], &[DAY_SECONDS as f64 / 2.0]));
    let (is_early, less) =
        (builder.op("Less", &[&seconds, &half_day]), builder.op("Sub", &[&seconds, &half_day]));
    let morning = builder.op("Where", &[&is_early, &seconds, &less]);
    let afternoon = builder.op("Add", &[&morning, &half_day]);
    let seconds = choose(builder, text, ".* [Aa][Mm]", [&morning, &seconds]);
    choose(builder, text, ".* [Pp][Mm]", [&afternoon, &seconds])
}

/// The seconds of a zone's `1`, `1:30` or `0130`.
fn offset(builder: &mut Builder, text: &str) -> String {
    let [digits] = split(builder, text, ":", Some(":"));
    let digits = builder.cast(&digits, DType::I64);
    let (hours, minutes) = (with(builder, "Div", &digits, 100), with(builder, "Mod", &digits, 100));
    let hours = linear(builder, &hours, 60, 0);
    let minutes = builder.op("Add", &[&hours, &minutes]);
    let seconds = linear(builder, &minutes, 60, 0);
    let (compact, parted) = (builder.cast(&seconds, DType::F64), clock(builder, text));
    choose(builder, text, r"\d{4}", [&compact, &parted])
}

fn duration(builder: &mut Builder, text: &str) -> String {
    let has_days = matches(builder, text, &format!("{DAYS}.*"));
    let no_days = builder.text("0 days ");
    let completed = builder.op("StringConcat", &[&no_days, text]);
    let text = builder.op("Where", &[&has_days, text, &completed]);
    let [days, _, time] = split(builder, &text, " ", None);
    let (days, day) = (builder.cast(&days, DType::F64), builder.doubles(&[], &[DAY_SECONDS as f64]));
    let (whole_days, rest) = (builder.op("Mul", &[&days, &day]), time_of_day(builder, &time, &text));
    builder.op("Add", &[&whole_days, &rest])
}

fn moment(builder: &mut Builder, text: &str, layouts: &[(String, DateOrder)], first_year: u32) -> String {
    let halves = split::<2>(builder, text, "T", Some("T"));
    let spaced = join(builder, halves, " ");
    let spaced = choose(builder, text, r".*\dT\d.*", [&spaced, text]);
    let [first, second, third, fourth] = split(builder, &spaced, " 0 0 0", None);
    let [middle] = split(builder, &second, ",", Some(","));
    let (three_words, of_words) =
        (join(builder, [first.clone(), middle, third], "-"), r"\w+ \w+,? \d{4}([ T].*)?");
    let date = choose(builder, text, of_words, [&three_words, &first]);
    let time = choose(builder, text, of_words, [&fourth, &second]);

    let [time] = split(builder, &time, "Z", Some("Z"));
    let [time, ahead] = split(builder, &time, "+0", Some("+"));
    let [time, behind] = split(builder, &time, "-0", Some("-"));
    let terms = [
        ("Add", time_of_day(builder, &time, text)),
        ("Sub", offset(builder, &ahead)),
        ("Add", offset(builder, &behind)),
    ];
    let day = year_month_day(builder, &date, text, layouts, first_year);
    terms.iter().fold(midnight(builder, day), |total, (op, seconds)| builder.op(op, &[&total, seconds]))
}

/// `date` is the part of the cell `text` that names the day, as one word.
fn year_month_day(
    builder: &mut Builder,
    date: &str,
    text: &str,
    layouts: &[(String, DateOrder)],
    first_year: u32,
) -> [String; 3] {
    let dashed = ["/", "."].iter().fold(date.to_owned(), |date, mark| {
        let parts = split::<3>(builder, &date, &mark.repeat(2), Some(mark));
        join(builder, parts, "-")
    });
    let zero = builder.text("0");
    // A part that is empty, or a month's name, has no digits to cast.
    let written = split::<3>(builder, &dashed, "--", Some("-")).map(|part| {
        let digits = choose(builder, &part, r"\d+", [&part, &zero]);
        let (number, named) = (builder.cast(&digits, DType::I64), builder.look_up_text(&part, month_names()));
        builder.op("Add", &[&number, &named])
    });
    let mut parts = written.clone();
    for (pattern, order) in layouts.iter().filter(|layout| layout.1 != DateOrder::Ymd) {
        let fits = matches(builder, text, &format!("({pattern})([T ].*)?"));
        for (number, at) in written.iter().zip(positions(*order)) {
            parts[at] = builder.op("Where", &[&fits, number, &parts[at]]);
        }
    }
    for (part, [divisor, limit]) in parts.iter_mut().zip([[10_000, 10_000], [100, 100], [1, 100]]) {
        let digits = with(builder, "Div", &written[0], divisor);
        let digits = with(builder, "Mod", &digits, limit);
        *part = choose(builder, date, COMPACT, [&digits, part]);
    }
    let [year, month, day] = parts;
    let since_first = linear(builder, &year, 1, 100 - i64::from(first_year % 100));
    let since_first = with(builder, "Mod", &since_first, 100);
    let completed = with(builder, "Add", &since_first, first_year.into());
    // A month alone stands for its first day.
    [choose(builder, date, r".*\d{4}.*", [&year, &completed]), month, with(builder, "Max", &day, 1)]
}
