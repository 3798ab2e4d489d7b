//! What stands between the cells of a table.

use std::borrow::Cow;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const LONGEST: usize = 8;

/// The ASCII text between cells. A space stands for any run of blanks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Separator(Cow<'static, str>);

impl Separator {
    pub(crate) const COMMA: Self = Self(Cow::Borrowed(","));
    pub(crate) const SEMICOLON: Self = Self(Cow::Borrowed(";"));
    pub(crate) const TAB: Self = Self(Cow::Borrowed("\t"));
    pub(crate) const BAR: Self = Self(Cow::Borrowed("|"));
    pub(crate) const COLONS: Self = Self(Cow::Borrowed("::"));
    pub(crate) const BLANKS: Self = Self(Cow::Borrowed(" "));

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// The separator, if it is always exactly one byte.
    pub(crate) fn byte(&self) -> Option<u8> {
        if let &[byte] = self.0.as_bytes() { Some(byte).filter(|&byte| byte != b' ') } else { None }
    }
}

impl FromStr for Separator {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_allowed =
            |byte: u8| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"\"\n\r\0".contains(&byte);
        match text {
            "tab" | "\\t" => Ok(Self::TAB),
            "space" | " " => Ok(Self::BLANKS),
            // Spaces around a cell are dropped anyway.
            _ => Some(text.trim_matches(' '))
                .filter(|text| (1..=LONGEST).contains(&text.len()) && text.bytes().all(is_allowed))
                .map(|text| Self(text.to_owned().into()))
                .ok_or("expected up to 8 punctuation characters, \"tab\" or \"space\""),
        }
    }
}

impl TryFrom<String> for Separator {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
