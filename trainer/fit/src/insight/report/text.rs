//! Numbers and users' text, as the page shows them.

use std::fmt::{self, Display, Write};

/// A name is cut short after this many characters, and a list of them after this many names.
const LONGEST_NAME: usize = 80;
const LISTED_NAMES: usize = 40;

/// Text that stays text, in an element or in a quoted attribute.
pub struct Escaped<'a> {
    text: &'a str,
    longest: usize,
}

pub fn escaped(text: &str, longest: usize) -> Escaped<'_> {
    Escaped { text, longest }
}

/// The name of a column, a class or a run.
pub fn name(text: &str) -> Escaped<'_> {
    escaped(text, LONGEST_NAME)
}

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut characters = self.text.chars();
        characters.by_ref().take(self.longest).try_for_each(|character| match character {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            // These would turn round the page's own text after the name.
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => Ok(()),
            _ if character.is_control() => f.write_char(' '),
            _ => f.write_char(character),
        })?;
        characters.next().map_or(Ok(()), |_| f.write_char('…'))
    }
}

/// A name within a sentence.
pub fn marked(text: &str) -> String {
    format!(r#"<bdi class="name">{}</bdi>"#, name(text))
}

/// The first of some pieces of the page, and how many more there are.
pub fn first_of(pieces: &[String]) -> String {
    match pieces.len().saturating_sub(LISTED_NAMES) {
        0 => pieces.join(" "),
        more => format!("{} and {} more", pieces[..LISTED_NAMES].join(" "), whole_number(more as u64)),
    }
}

/// With four significant digits, or all those before the point.
pub fn number(value: f64) -> String {
    number_to(value, 4)
}

pub fn number_to(value: f64, digits: usize) -> String {
    let rounded: f64 = format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
    let sign = if value < 0.0 { "-" } else { "" };
    match rounded.abs() {
        0.0 => "0".into(),
        1e3..1e15 if rounded.fract() == 0.0 => format!("{sign}{}", whole_number(value.abs().round() as u64)),
        1e-4..1e15 => rounded.to_string(),
        size if size.is_finite() => format!("{rounded:e}"),
        _ => "none".into(),
    }
}

/// With commas between thousands.
pub fn whole_number(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", whole_number(value / 1000), value % 1000),
    }
}

/// "1 row", "1,200 rows".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", whole_number(count as u64), if count == 1 { "" } else { "s" })
}

/// A share, with enough decimals to tell it from none and from all.
pub fn percent(share: f64) -> String {
    let from_end = share.abs().min((1.0 - share).abs());
    let decimals = if from_end < 1e-9 { 0 } else { (-from_end.log10()).clamp(1.0, 5.0) as usize };
    format!("{:.decimals$}%", 100.0 * share)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well_at_any_size() {
        let numbers = [0.123456, -1234.56, 999.97, 1.7e9 + 3.0, 2e-7, 3e20, f64::NAN].map(number);
        assert_eq!(numbers, ["0.1235", "-1,235", "1,000", "1,700,000,003", "2e-7", "3e20", "none"]);
        let shares = [0.0, 0.00031, 0.004, 0.25, 0.99996, 1.0].map(percent);
        assert_eq!(shares, ["0%", "0.031%", "0.40%", "25.0%", "99.9960%", "100%"]);
    }
}
