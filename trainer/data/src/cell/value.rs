//! One cell of any table. A text file's are all text, and a frame's have their column's type.

use std::borrow::Cow;

use super::dates::{self, DAY};

pub enum Value<'a> {
    /// A null, or NaN.
    Missing,
    Text(Cow<'a, str>),
    Flag(bool),
    Whole(i128),
    Float(f64),
    /// It has fewer digits as text.
    Single(f32),
    /// Its exact digits.
    Decimal(String),
    /// The nanoseconds since 1970.
    Moment(i128, Precision),
    /// The nanoseconds since midnight.
    Time(i128),
    /// In nanoseconds.
    Duration(i128),
    /// The values of lists within it stand one after another.
    List(Vec<Value<'a>>),
    /// What it is instead, such as "a struct".
    Unreadable(&'static str),
}

/// How much a column of moments says of each.
#[derive(Clone, Copy)]
pub enum Precision {
    Day,
    Local,
    Utc,
}

impl<'a> Value<'a> {
    /// The amount, if its type is one of amounts. A missing one is NaN, and a duration is in seconds.
    #[inline]
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Missing => Some(f64::NAN),
            Self::Flag(flag) => Some(f64::from(*flag)),
            Self::Whole(whole) => Some(i64::try_from(*whole).map_or_else(|_| *whole as f64, |it| it as f64)),
            Self::Float(float) => Some(*float),
            Self::Single(float) => Some(f64::from(*float)),
            Self::Decimal(digits) => digits.parse().ok(),
            Self::Duration(nanoseconds) => Some(dates::seconds(*nanoseconds)),
            _ => None,
        }
    }

    /// As pandas would write it to a CSV file, so that both files give the same keys and labels.
    pub fn into_text(self) -> Cow<'a, str> {
        let float = |digits: String| if digits.contains(['.', 'i']) { digits } else { digits + ".0" };
        Cow::Owned(match self {
            Self::Missing => return "".into(),
            Self::Text(text) => return text,
            Self::Flag(flag) => return if flag { "True" } else { "False" }.into(),
            Self::Whole(whole) => whole.to_string(),
            Self::Float(value) => float(value.to_string()),
            Self::Single(value) => float(value.to_string()),
            Self::Decimal(digits) => digits,
            Self::Moment(nanoseconds, precision) => match (dates::moment(nanoseconds), precision) {
                (Some(moment), Precision::Local) => moment.to_string(),
                (Some(moment), Precision::Utc) => format!("{moment}+00:00"),
                _ => dates::key_text(nanoseconds),
            },
            Self::Time(nanoseconds) => dates::time_of_day(nanoseconds).to_string(),
            Self::Duration(nanoseconds) => {
                let sign = if nanoseconds < 0 { "+" } else { "" };
                format!("{} days {sign}{}", nanoseconds.div_euclid(DAY), dates::time_of_day(nanoseconds))
            }
            Self::List(values) => {
                let element = |value: Self| match value {
                    Self::Missing => "null".to_owned(),
                    Self::Whole(_) | Self::Float(_) | Self::Single(_) | Self::Decimal(_) => {
                        value.into_text().into()
                    }
                    other => serde_json::Value::from(other.into_text()).to_string(),
                };
                format!("[{}]", values.into_iter().map(element).collect::<Vec<_>>().join(", "))
            }
            Self::Unreadable(what) => format!("<{what}>"),
        })
    }
}
