//! The hash that makes a sparse key of a column and a cell. Stored models depend on it: it never changes.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use oarlock_messages::quoted;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::spelling::{is_digits, plain_name};

/// An `f64` holds every whole number up to this one.
const LAST_EXACT_FLOAT: u128 = 1 << 53;
/// No id that fits in 64 bits is longer.
const LONGEST_ID: usize = 20;
/// Spreadsheets round a number to six digits once it has twelve.
const ROUNDED_DIGITS: usize = 6;
const SHORTEST_ROUNDED_ID: usize = 12;

/// The spellings of a missing value among keys.
pub const NO_KEY: [&str; 12] =
    ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"];

/// Which text of a cell is hashed.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyRule {
    /// The cell as it stands.
    #[default]
    Text,
    /// One spelling for each value, so that a table keeps its keys when another program saves it again.
    Value,
}

impl KeyRule {
    /// The text to hash, or none if the cell stands for a missing value. Shorter runs of digits are padded
    /// with zeros to `digits`.
    pub(crate) fn spelling(self, text: &str, digits: usize) -> Result<Option<Cow<'_, str>>> {
        let text = match (self, text) {
            (_, "") => return Ok(None),
            (Self::Text, _) => return Ok(Some(text.into())),
            _ if NO_KEY.contains(&text) => return Ok(None),
            (_, "True" | "TRUE") => "true".into(),
            (_, "False" | "FALSE") => "false".into(),
            _ => match WholeFloat::read(text) {
                Some(number) => {
                    ensure!(
                        !number.is_rounded,
                        "{} is an id that has lost its last digits by being saved as a float: \
                         export the column as text, or leave it out with --ignore",
                        quoted(text)
                    );
                    number.text.into()
                }
                None => Cow::from(text),
            },
        };
        Ok(Some(if text.len() < digits && is_digits(&text) {
            format!("{text:0>digits$}").into()
        } else {
            text
        }))
    }
}

/// A whole number that was written as a float: `107.0`, `107,0`, `1.07e2` or `1e+05`. `1e5` is not one, as
/// it may be a hex id, and neither is `107,000`.
pub struct WholeFloat {
    /// As an integer is written.
    pub text: String,
    /// Whether its last digits are probably not the original ones.
    pub is_rounded: bool,
}

impl WholeFloat {
    pub fn read(text: &str) -> Option<Self> {
        let (sign, unsigned) = text.strip_prefix('-').map_or(("", text), |unsigned| ("-", unsigned));
        let (whole, rest) = unsigned.split_at(unsigned.bytes().position(|byte| !byte.is_ascii_digit())?);
        if whole.is_empty()
            || !(rest.starts_with(['.', ',']) || rest.starts_with("e+") || rest.starts_with("E+"))
        {
            return None;
        }
        let (fraction, exponent) = match rest.split_once(['e', 'E']) {
            Some((fraction, exponent)) => {
                let exponent = exponent.strip_prefix('+').unwrap_or(exponent);
                let is_scientific =
                    whole.len() == 1 && whole != "0" && exponent.len() <= 2 && is_digits(exponent);
                (fraction, exponent.parse().ok().filter(|_| is_scientific)?)
            }
            None if rest.starts_with(',') && rest.len() > 3 || whole.starts_with('0') && whole != "0" => {
                return None;
            }
            None => (rest, 0),
        };
        let fraction =
            if fraction.is_empty() { "" } else { Some(&fraction[1..]).filter(|text| is_digits(text))? };
        let (moved, left) = fraction.split_at(fraction.len().min(exponent));
        let length = whole.len() + exponent;
        if length > LONGEST_ID || left.bytes().any(|byte| byte != b'0') {
            return None;
        }
        let value: u128 = format!("{whole}{moved:0<exponent$}").parse().ok()?;
        let is_cut_short = moved.len() < exponent
            && (1 + moved.len() >= ROUNDED_DIGITS || rest.contains('E') && length >= SHORTEST_ROUNDED_ID);
        let sign = if value == 0 { "" } else { sign };
        Some(Self { text: format!("{sign}{value}"), is_rounded: is_cut_short || value >= LAST_EXACT_FLOAT })
    }
}

pub fn column_seed(name: &str) -> u64 {
    xxh3_64(plain_name(name).as_bytes())
}

pub fn key(seed: u64, text: &str) -> u64 {
    if text.is_ascii() {
        return ascii_key(seed, text.as_bytes());
    }
    xxh3_64_with_seed(text.nfkc().collect::<String>().as_bytes(), seed)
}

/// Inlined, so that a caller's fixed length picks the hash's branch.
#[inline(always)]
pub fn ascii_key(seed: u64, text: &[u8]) -> u64 {
    xxh3_64_with_seed(text, seed)
}
