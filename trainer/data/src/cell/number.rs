//! What a cell holds: a number in one of its spellings, an amount with its unit, a missing value, or a word.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

const MISSING_MARKERS: [&str; 7] = ["", "na", "n/a", "#n/a", "null", "?", "\\n"];
/// What C, pandas and spreadsheets write where they have no value.
const MACHINE_MARKERS: &[&str] = &[
    "nan",
    "-nan",
    "+nan",
    "nan(ind)",
    "-nan(ind)",
    "1.#ind",
    "-1.#ind",
    "1.#qnan",
    "-1.#qnan",
    "<na>",
    "#na",
    "#div/0!",
    "#value!",
    "#ref!",
    "#num!",
    "#name?",
    "#null!",
];
/// These mean a gap among numbers, but may well be a category among words.
const GAP_WORDS: &[&str] = &[
    "none",
    "nat",
    "nil",
    "missing",
    "unknown",
    "undefined",
    "n.a.",
    ".",
    "..",
    "-",
    "--",
    "\u{2013}",
    "\u{2014}",
];
/// Group thousands whatever the decimal mark: spaces of three widths, and apostrophes.
const NEUTRAL_GROUP_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];

/// What stands between a number's whole part and its fraction.
#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum DecimalMark {
    /// As in `1,234.5`.
    Point,
    /// As in `1.234,5`.
    Comma,
}

/// The commonest cells, quickly: a whole number of a few digits, or NaN for an empty one.
#[inline]
pub fn small_integer(cell: &str) -> Option<f64> {
    let (sign, digits) = match cell.as_bytes() {
        [] => return Some(f64::NAN),
        [b'-', digits @ ..] => (-1.0, digits),
        digits => (1.0, digits),
    };
    if !(1..=9).contains(&digits.len()) {
        return None;
    }
    let mut value = 0;
    for &digit in digits {
        value = 10 * value + i32::from(digit.is_ascii_digit().then(|| digit - b'0')?);
    }
    Some(sign * f64::from(value))
}

/// Whether a parsed number is within the range that the model computes in.
#[inline]
pub fn is_in_range(value: f64) -> bool {
    (value as f32).is_finite()
}

/// Whether the cell has no value, whatever its column holds.
pub fn is_missing(cell: &str) -> bool {
    match cell.as_bytes() {
        [b'0'..=b'9'] | [b'0'..=b'9' | b'-', .., b'0'..=b'9'] => false,
        _ => is_missing_class(cell) || is_among(cell, MACHINE_MARKERS),
    }
}

/// The markers that cannot be the name of a class in a run of any format.
pub fn is_missing_class(cell: &str) -> bool {
    is_among(cell, &MISSING_MARKERS)
}

/// Whether the cell has no value, given that its column holds numbers.
pub fn is_gap(cell: &str) -> bool {
    !cell.ends_with(|c: char| c.is_ascii_digit()) && (is_missing(cell) || is_among(cell, GAP_WORDS))
}

fn is_among(cell: &str, markers: &[&str]) -> bool {
    markers.iter().any(|marker| cell.eq_ignore_ascii_case(marker))
}

/// The cell's value under either decimal mark. The point goes first.
pub fn parse_either(cell: &str) -> Option<f64> {
    parse(cell, DecimalMark::Point).or_else(|| parse(cell, DecimalMark::Comma))
}

pub fn is_number(cell: &str) -> bool {
    parse_either(cell).is_some()
}

pub fn is_word(cell: &str) -> bool {
    small_integer(cell).is_none() && !is_missing(cell) && !is_number(cell) && truth_value(cell).is_none()
}

pub fn truth_value(cell: &str) -> Option<f64> {
    [("false", 0.0), ("true", 1.0)]
        .iter()
        .find(|(word, _)| cell.eq_ignore_ascii_case(word))
        .map(|pair| pair.1)
}

/// The value of a trimmed cell, which may be NaN or infinite.
pub fn parse(cell: &str, mark: DecimalMark) -> Option<f64> {
    if (mark == DecimalMark::Point || !cell.contains('.'))
        && let Ok(value) = cell.parse()
    {
        return Some(value);
    }
    parse_formatted(cell, mark)
}

/// Reads decimal commas, grouped thousands and the typographic minus.
fn parse_formatted(cell: &str, mark: DecimalMark) -> Option<f64> {
    if !cell.starts_with(|c: char| c.is_ascii_digit() || "+-\u{2212}.,".contains(c)) {
        return None;
    }
    let (decimal, group) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    let (sign, unsigned) = match cell.strip_prefix(['-', '\u{2212}']) {
        Some(unsigned) => ("-", unsigned),
        None => ("+", cell.strip_prefix('+').unwrap_or(cell)),
    };
    let (whole, fraction) = unsigned.split_once(decimal).map_or((unsigned, None), |(a, b)| (a, Some(b)));
    let groups: Vec<_> = whole.split(|c| c == group || NEUTRAL_GROUP_MARKS.contains(&c)).collect();
    if let [first, rest @ ..] = groups.as_slice()
        && !rest.is_empty()
    {
        let well_grouped = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.iter().all(|digits| digits.len() == 3)
            && groups.iter().all(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()));
        if !well_grouped {
            return None;
        }
    }
    let point = if fraction.is_some() { "." } else { "" };
    format!("{sign}{}{point}{}", groups.concat(), fraction.unwrap_or_default()).parse().ok()
}

/// What a cell says about its file's decimal mark.
pub enum Evidence {
    None,
    Proves(DecimalMark),
    /// As `1,234` and `1.234` are: a number either way, but not the same one.
    Ambiguous,
}

pub fn evidence(cell: &str) -> Evidence {
    if !cell.contains(['.', ',']) {
        return Evidence::None;
    }
    match (parse(cell, DecimalMark::Point), parse(cell, DecimalMark::Comma)) {
        (Some(_), Some(_)) => Evidence::Ambiguous,
        (Some(_), None) => Evidence::Proves(DecimalMark::Point),
        (None, Some(_)) => Evidence::Proves(DecimalMark::Comma),
        (None, None) => Evidence::None,
    }
}

const CURRENCIES: [char; 10] = ['$', '€', '£', '¥', '₹', '₩', '₽', '₺', '₪', '₫'];
/// Other letters after a number more often make a name, as in `12A` or `5 Main`.
const UNITS: &str = "% ° °c °f mg g kg t oz lb mm cm m km in ft mi mile m2 m² sqft ml l cc ms s sec min h hr hour \
    day week month year yr kb mb gb tb hz khz mhz ghz w kw kwh mah hp bhp rpm mph km/h m/s mpg kmpl kcal px \
    k usd eur gbp chf jpy inr cad aud kr zł";

/// An amount that is written with its unit: `$1,200`, `12%` or `5 kg`.
pub struct Amount {
    /// The cell without its unit, and with the brackets of accounting as a minus.
    pub number: String,
    pub unit: String,
}

impl Amount {
    pub fn read(cell: &str) -> Option<Self> {
        let bracketed = cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let negated = bracketed.or_else(|| cell.strip_prefix(['-', '\u{2212}']));
        let (sign, text) = negated.map_or(("", cell), |text| ("-", text));
        let (number, unit) = match text.strip_prefix(CURRENCIES) {
            Some(number) => (number, &text[..text.len() - number.len()]),
            None => {
                let is_numeral = |c: char| c.is_ascii_digit() || c.is_whitespace() || "+.,'".contains(c);
                text.split_at(text.find(|c| !is_numeral(c))?)
            }
        };
        let number = format!("{sign}{}", number.trim());
        if !number.ends_with(|c: char| c.is_ascii_digit()) || !is_number(&number) {
            return None;
        }
        let unit = unit.to_lowercase();
        let known = |text: &str| UNITS.split(' ').find(|known| *known == text);
        let unit = match unit.strip_prefix(CURRENCIES) {
            Some("") => &unit,
            _ => known(&unit).or_else(|| known(unit.strip_suffix('s')?))?,
        };
        Some(Self { number, unit: unit.to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_under_each_decimal_mark() {
        let cases = [
            ("12", Some(12.0), Some(12.0)),
            ("1.5e2", Some(150.0), None),
            ("-1,5E2", None, Some(-150.0)),
            ("0,125", None, Some(0.125)),
            ("1,250", Some(1250.0), Some(1.25)),
            ("1.250,5", None, Some(1250.5)),
            ("\u{2212}1\u{a0}250.5", Some(-1250.5), None),
            ("1,25,0", None, None),
            ("1.2.3", None, None),
            ("1 2", None, None),
            ("--1", None, None),
            (",", None, None),
            ("", None, None),
        ];
        for (cell, point, comma) in cases {
            assert_eq!(
                (parse(cell, DecimalMark::Point), parse(cell, DecimalMark::Comma)),
                (point, comma),
                "{cell}"
            );
        }
    }
}
