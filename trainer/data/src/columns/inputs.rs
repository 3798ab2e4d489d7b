//! An imported model's inputs, and what of a row fills each.

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use oarlock_messages::quoted;
use serde::{Deserialize, Serialize};

use crate::cell::number::{is_in_range, truth_value};

pub(crate) const LABEL: &str = "label";
/// An `f64` holds every whole number below this one.
const FIRST_ROUNDED: f64 = (1u64 << 53) as f64;

/// One of a model's inputs. Rows of tensors carry the float ones side by side as their features, and the others
/// as keys.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NamedInput {
    /// Its name in the model, and that of its tensor or column.
    pub name: String,
    /// The type of its elements.
    pub dtype: InputType,
    /// The shape of one row.
    pub dims: Vec<usize>,
}

/// The type of an input's elements.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InputType {
    /// 32-bit floats.
    Float32,
    /// 32-bit whole numbers.
    Int32,
    /// 64-bit whole numbers.
    Int64,
    /// Truth values.
    Bool,
}

/// What an input gets from a row of a table or a slot file. The numbers are the columns', from 0.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Filling {
    /// The dense columns, scaled.
    Dense,
    /// The pooled row of each sparse column that is not a history.
    Pooled,
    /// The rows of this sparse column's last keys, in order, and then zeros.
    History(usize),
    /// Which rows of this column's history are real.
    Mask(usize),
    /// This column's values as they stand.
    Column(usize),
}

/// An input, and what fills it.
#[derive(Clone, Serialize, Deserialize)]
pub struct FilledInput {
    /// The input.
    pub input: NamedInput,
    /// What it gets.
    pub filling: Filling,
}

impl InputType {
    /// The whole numbers that it holds.
    pub(crate) fn range(self) -> RangeInclusive<i64> {
        match self {
            Self::Int32 => i32::MIN.into()..=i32::MAX.into(),
            Self::Bool => 0..=1,
            Self::Int64 | Self::Float32 => i64::MIN..=i64::MAX,
        }
    }
}

impl NamedInput {
    /// The number of elements in one row.
    pub fn width(&self) -> usize {
        self.dims.iter().fold(1, |product, &size| product.saturating_mul(size))
    }

    /// Whether its elements are floats.
    pub fn is_float(&self) -> bool {
        self.dtype == InputType::Float32
    }

    /// Whether its name and shape are those of a row's label.
    pub fn is_label(&self) -> bool {
        self.name == LABEL && self.width() == 1
    }

    /// Whether its type and shape are those of some rows of the sparse table.
    pub(crate) fn may_hold_table_rows(&self) -> bool {
        self.is_float() && self.dims.len() == 2
    }

    /// One of its elements as a row carries it: the bits of an `f32` or an `i64`. `number` is what `text` means
    /// in its file's spelling. A whole number is read from the text if it can be, which keeps all its digits.
    pub(crate) fn element(&self, text: &str, number: Option<f64>) -> Result<u64> {
        let number = number.or_else(|| truth_value(text)).filter(|&it| !it.is_nan() && is_in_range(it));
        let (name, found) = (|| quoted(&self.name), || quoted(text));
        if self.is_float() {
            let expected = || format!("expected a number for the input {}, found {}", name(), found());
            return Ok((number.with_context(expected)? as f32).to_bits().into());
        }
        let range = self.dtype.range();
        let exact = number.filter(|number| number.fract() == 0.0 && number.abs() < FIRST_ROUNDED);
        let whole = text.parse().ok().or(exact.map(|number| number as i64));
        let whole = whole.filter(|whole| range.contains(whole)).with_context(|| {
            let kind = match self.dtype {
                InputType::Bool => "0 or 1",
                InputType::Int32 => "a whole number of 32 bits",
                _ => "a whole number of 64 bits",
            };
            format!("expected {kind} for the input {}, found {}", name(), found())
        })?;
        Ok(whole.cast_unsigned())
    }
}
