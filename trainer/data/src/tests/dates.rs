//! Dates and times mean the same in every spelling, or are refused.

use chrono::{Datelike, Days, NaiveDate};

use super::*;
use crate::Temporal;
use crate::cell::dates::{DateSpelling, Written, key_text, seconds};

type Spell = fn(NaiveDate) -> String;

const ISO: Spell = |day| day.to_string();
const DAY_FIRST: Spell = |day| format!("{:02}/{:02}/{}", day.day(), day.month(), day.year());
const MONTH_FIRST: Spell = |day| format!("{}/{}/{}", day.month(), day.day(), day.year());
const DOTTED: Spell = |day| format!("{:02}.{:02}.{}", day.day(), day.month(), day.year());
const SHORT: Spell = |day| format!("{:02}/{:02}/{:02}", day.day(), day.month(), day.year() % 100);
const PACKED: Spell = |day| ISO(day).replace('-', "");

fn days(first: (i32, u32, u32), count: u64, step: u64) -> Vec<NaiveDate> {
    let first = NaiveDate::from_ymd_opt(first.0, first.1, first.2).unwrap();
    (0..count).map(|index| first + Days::new(index * step)).collect()
}

fn table(days: &[NaiveDate], spell: Spell) -> String {
    let line = |(index, &day)| format!("{},{},{}\n", spell(day), index % 3, index % 2);
    format!("seen,x,label\n{}", String::from_iter((0..).zip(days).map::<String, _>(|it: (i32, _)| line(it))))
}

#[test]
fn single_cells() {
    let read = |cell: &str| DateSpelling::default().nanoseconds(&Written::read(cell)?).unwrap();
    let cases = [
        (
            "2025-12-31",
            "2025-12-31|2025/12/31|2025.12.31|20251231|20251231.0|2025-12-31T00:00:00Z|2025年12月31日",
        ),
        (
            "2025-12-31",
            "31-Dec-2025|31-DEC-25|31DEC2025|Dec 31, 2025|Wednesday, December 31st, 2025|31. December 2025",
        ),
        ("2025-12-31", "2025-Dec-31|Wed 31 Dec 2025|2025-12-30 24:00|2025-12-31 12:00 AM"),
        ("2025-12-01", "2025-12|2025/12|12/2025|Dec 2025|Dec-25"),
        (
            "2025-12-31 15:00:00",
            "2025-12-31 15:00|2025-12-31T15:00:00.000|2025-12-31 3:00 PM|Dec 31, 2025 at 3pm",
        ),
        ("2025-12-31 15:00:00", "2025-12-31T16:00+01:00|2025-12-31 09:30:00-0530|2025-12-31 15:00:00 UTC"),
        (
            "2025-12-31 15:00:00",
            "2026-01-01 00:00:00+09|20251231T150000Z|20251231150000|2025-12-31 10:00 EST",
        ),
        (
            "2025-12-31 15:00:00",
            "Wed, 31 Dec 2025 15:00:00 GMT|Wed Dec 31 15:00:00 UTC 2025|31/Dec/2025:16:00:00 +0100",
        ),
        ("1969-12-31 23:59:59.250", "1969-12-31 23:59:59.25|1969-12-31T23:59:59,250000000000"),
    ];
    for (expected, cells) in cases {
        cells
            .split('|')
            .for_each(|cell| assert_eq!(read(cell).map(key_text).as_deref(), Some(expected), "{cell}"));
    }
    let times = [
        ("0:01", 60),
        ("1:00:05 pm", 46805),
        ("12 AM", 0),
        ("2 days 00:00:01", 172_801),
        ("-1 days +23:00:00", -3600),
    ];
    times
        .iter()
        .for_each(|&(cell, expected)| assert_eq!(read(cell).map(seconds), Some(expected.into()), "{cell}"));
    let others =
        "46022|202512|2025|12.2025|2025-13-01|2025-02-30|31/31/2025|3:2|10:61|1.2.3|May|12 Main St|1/2|é:é|T";
    others.split('|').for_each(|cell| assert_eq!(read(cell), None, "{cell}"));
}

#[test]
fn every_spelling_trains_and_predicts_alike() {
    // Dates of birth, on both sides of any fixed turn of the century.
    let days = days((1945, 1, 1), 120, 191);
    let clean = Sample::new(table(&days, ISO)).tabular("").unwrap();
    assert_eq!(clean.schema.read_columns()[0].temporal, Some(Temporal::Date));
    for spell in [DAY_FIRST, MONTH_FIRST, DOTTED, SHORT, PACKED] {
        let text = table(&days, spell);
        assert_eq!(rows(&Sample::new(&text).tabular("").unwrap().train, 9), rows(&clean.train, 9), "{text}");
        assert_eq!(read_as(&clean.schema, &text, "", true), rows(&clean.train, 9), "{text}");
    }
}

#[test]
fn the_order_of_day_and_month_is_found_or_asked_for() {
    let unclear = days((2025, 3, 1), 12, 1);
    let clean = Sample::new(table(&unclear, ISO)).tabular("").unwrap();
    let expected = rows(&clean.train, 9);
    let slashes = Sample::new(table(&unclear, DAY_FIRST));
    assert_says(slashes.tabular(""), &["line 2", "\"seen\"", "01/03/2025", "--date-order"]);
    assert_says(slashes.load(&clean.schema, "", false), &["\"seen\"", "--date-order"]);
    assert_eq!(read_as(&clean.schema, table(&unclear, DOTTED), "", true), expected);
    let told = slashes.tabular("--date-order dmy").unwrap();
    assert_eq!(rows(&told.train, 9), expected);
    // The training data's order holds for its own spelling only, and new data's proof goes before it.
    assert_eq!(rows(&slashes.load(&told.schema, "", true).unwrap(), 9), expected);
    assert_says(Sample::new(table(&unclear, SHORT)).load(&told.schema, "", true), &["--date-order"]);
    // Only the last of these rows shows the order.
    let late = [unclear.repeat(200), days((2025, 3, 13), 1, 1)].concat();
    assert_eq!(read_as(&told.schema, table(&late, MONTH_FIRST), "", true)[..12], expected);
    let mixed = table(&late, MONTH_FIRST) + "14/3/2025,0,0\n";
    assert_says(Sample::new(mixed).tabular(""), &["line 2403", "14/3/2025", "mdy"]);
    let year_first = table(&days((2025, 1, 1), 90, 1), |day| ISO(day)[2..].replace('-', "/"));
    assert_says(Sample::new(year_first).tabular(""), &["ymd"]);
}

#[test]
fn what_is_no_date_is_refused() {
    let days = days((2025, 1, 1), 90, 1);
    let schema = Sample::new(table(&days, ISO)).tabular("").unwrap().schema;
    for cell in ["46022", "1767139200", "12:30", "soon", "2025-02-30"] {
        assert_says(
            Sample::new(format!("seen,x\n{cell},1\n")).load(&schema, "", false),
            &["line 2", "a date", cell],
        );
    }
    let spoilt = table(&days, ISO) + &"never,0,0\n".repeat(10);
    assert_says(Sample::new(spoilt).tabular(""), &["\"seen\"", "both dates and words", "never"]);
}

#[test]
fn a_click_model_has_one_key_for_a_day_unless_it_is_stored_without() {
    let days = days((2025, 1, 1), 40, 1);
    let (schema, clean) = read(table(&days, ISO), "");
    assert_eq!(clean[0].slots, [[key("seen", "2025-01-01")]]);
    for spell in [MONTH_FIRST, DOTTED] {
        assert_eq!(read(table(&days, spell), "").1, clean);
    }
    assert_eq!(read_as(&schema, table(&days, PACKED), "", true), clean);
    assert_says(Sample::new("seen,x\n46022,1\n").load(&schema, "", false), &["a date", "46022"]);
    let mut stored = serde_json::to_value(&schema).unwrap();
    stored["input"]["table"]["dialect"].as_object_mut().unwrap().remove("temporal").unwrap();
    let rows = read_as(&serde_json::from_value(stored).unwrap(), table(&days, DOTTED), "", true);
    assert_eq!(rows[0].slots, [[key("seen", "01.01.2025")]]);
}
