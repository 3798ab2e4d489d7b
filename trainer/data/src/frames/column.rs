//! What an Arrow type stands for, and the values of an array.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayAccessor, ArrowPrimitiveType};
use arrow_schema::{DataType, TimeUnit};

use crate::cell::dates::{DAY, SECOND};
use crate::cell::value::{Precision, Value};

/// What a column's type says of its part.
#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    /// Nothing, as in a text file.
    Unknown,
    Flag,
    Whole,
    Fraction,
    Text,
    /// A dictionary of numbers, as pandas makes of a category.
    Codes,
    Moment,
    Time,
    Duration,
    /// Lists of text or whole numbers.
    Keys,
    /// Lists of fractions.
    Numbers,
    /// What it holds instead, such as "a struct".
    Unreadable(&'static str),
}

impl Type {
    pub fn of(data_type: &DataType) -> Self {
        use DataType::*;
        match data_type {
            Null => Self::Unknown,
            Boolean => Self::Flag,
            Decimal32(_, ..=0) | Decimal64(_, ..=0) | Decimal128(_, ..=0) | Decimal256(_, ..=0) => {
                Self::Whole
            }
            _ if data_type.is_integer() => Self::Whole,
            _ if data_type.is_numeric() => Self::Fraction,
            Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
                Self::Text
            }
            Date32 | Date64 | Timestamp(..) => Self::Moment,
            Time32(_) | Time64(_) => Self::Time,
            Duration(_) => Self::Duration,
            Dictionary(_, values) => match Self::of(values) {
                Self::Whole | Self::Fraction => Self::Codes,
                other => other,
            },
            List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
                match Self::of(item.data_type()) {
                    Self::Fraction | Self::Numbers => Self::Numbers,
                    Self::Unreadable(_) => Self::Unreadable("a list of nested values"),
                    _ => Self::Keys,
                }
            }
            Struct(_) => Self::Unreadable("a struct"),
            Map(..) => Self::Unreadable("a map"),
            Interval(_) => Self::Unreadable("an interval"),
            RunEndEncoded(..) => Self::Unreadable("a run-end encoding"),
            _ => Self::Unreadable("a union"),
        }
    }

    /// Whether a cell is one value.
    pub fn is_single(self) -> bool {
        !matches!(self, Self::Keys | Self::Numbers | Self::Unreadable(_))
    }
}

/// Gives the value of a row.
pub type Column<'a> = Box<dyn Fn(usize) -> Value<'a> + 'a>;

fn each<'a, A: ArrayAccessor + 'a>(array: A, value: impl Fn(A::Item) -> Value<'a> + 'a) -> Column<'a> {
    Box::new(move |row| if array.is_null(row) { Value::Missing } else { value(array.value(row)) })
}

/// For a type whose values are whole numbers of some unit.
fn counts<'a, T>(array: &'a dyn Array, unit: i128, value: impl Fn(i128) -> Value<'a> + 'a) -> Column<'a>
where
    T: ArrowPrimitiveType<Native: Into<i128>>,
{
    each(array.as_primitive::<T>(), move |count| value(count.into() * unit))
}

fn decimals<T: DecimalType>(array: &dyn Array) -> Column<'_> {
    let array = array.as_primitive::<T>();
    Box::new(
        |row| if array.is_null(row) { Value::Missing } else { Value::Decimal(array.value_as_string(row)) },
    )
}

fn lists<'a>(
    array: &'a dyn Array,
    items: &'a dyn Array,
    range: impl Fn(usize) -> Range<usize> + 'a,
) -> Column<'a> {
    let items = read(items);
    Box::new(move |row| {
        let mut values = Vec::new();
        for value in (if array.is_valid(row) { range(row) } else { 0..0 }).map(&items) {
            match value {
                Value::List(inner) => values.extend(inner),
                single => values.push(single),
            }
        }
        Value::List(values)
    })
}

fn single<'a>(value: f32) -> Value<'a> {
    if value.is_nan() { Value::Missing } else { Value::Single(value) }
}

fn text(text: &str) -> Value<'_> {
    Value::Text(text.into())
}

/// Older writers do not mark text as such.
fn bytes(bytes: &[u8]) -> Value<'_> {
    str::from_utf8(bytes).map_or(Value::Unreadable("binary data"), text)
}

/// A hash or a UUID, as it is usually written.
fn hex(bytes: &[u8]) -> Value<'_> {
    let dash = |at| if bytes.len() == 16 && matches!(at, 4 | 6 | 8 | 10) { "-" } else { "" };
    Value::Text(bytes.iter().zip(0..).map(|(byte, at)| format!("{}{byte:02x}", dash(at))).collect())
}

pub fn read(array: &dyn Array) -> Column<'_> {
    use {DataType as D, TimeUnit::*};
    const MILLI: i128 = SECOND / 1000;
    const MICRO: i128 = MILLI / 1000;
    let precision = match array.data_type() {
        D::Timestamp(_, Some(_)) => Precision::Utc,
        D::Timestamp(..) => Precision::Local,
        _ => Precision::Day,
    };
    let moment = move |nanoseconds| Value::Moment(nanoseconds, precision);
    match (array.data_type(), Type::of(array.data_type())) {
        (_, Type::Unreadable(what)) => Box::new(move |_| Value::Unreadable(what)),
        (D::Boolean, _) => each(array.as_boolean(), Value::Flag),
        (D::Int8, _) => counts::<Int8Type>(array, 1, Value::Whole),
        (D::Int16, _) => counts::<Int16Type>(array, 1, Value::Whole),
        (D::Int32, _) => counts::<Int32Type>(array, 1, Value::Whole),
        (D::Int64, _) => counts::<Int64Type>(array, 1, Value::Whole),
        (D::UInt8, _) => counts::<UInt8Type>(array, 1, Value::Whole),
        (D::UInt16, _) => counts::<UInt16Type>(array, 1, Value::Whole),
        (D::UInt32, _) => counts::<UInt32Type>(array, 1, Value::Whole),
        (D::UInt64, _) => counts::<UInt64Type>(array, 1, Value::Whole),
        (D::Float16, _) => each(array.as_primitive::<Float16Type>(), |value| single(value.into())),
        (D::Float32, _) => each(array.as_primitive::<Float32Type>(), single),
        (D::Float64, _) => each(array.as_primitive::<Float64Type>(), |value| {
            if value.is_nan() { Value::Missing } else { Value::Float(value) }
        }),
        (D::Decimal32(..), _) => decimals::<Decimal32Type>(array),
        (D::Decimal64(..), _) => decimals::<Decimal64Type>(array),
        (D::Decimal128(..), _) => decimals::<Decimal128Type>(array),
        (D::Decimal256(..), _) => decimals::<Decimal256Type>(array),
        (D::Utf8, _) => each(array.as_string::<i32>(), text),
        (D::LargeUtf8, _) => each(array.as_string::<i64>(), text),
        (D::Utf8View, _) => each(array.as_string_view(), text),
        (D::Binary, _) => each(array.as_binary::<i32>(), bytes),
        (D::LargeBinary, _) => each(array.as_binary::<i64>(), bytes),
        (D::BinaryView, _) => each(array.as_binary_view(), bytes),
        (D::FixedSizeBinary(_), _) => each(array.as_fixed_size_binary(), hex),
        (D::Date32, _) => counts::<Date32Type>(array, DAY, moment),
        (D::Date64, _) => counts::<Date64Type>(array, MILLI, moment),
        (D::Timestamp(Second, _), _) => counts::<TimestampSecondType>(array, SECOND, moment),
        (D::Timestamp(Millisecond, _), _) => counts::<TimestampMillisecondType>(array, MILLI, moment),
        (D::Timestamp(Microsecond, _), _) => counts::<TimestampMicrosecondType>(array, MICRO, moment),
        (D::Timestamp(Nanosecond, _), _) => counts::<TimestampNanosecondType>(array, 1, moment),
        (D::Time32(Second), _) => counts::<Time32SecondType>(array, SECOND, Value::Time),
        (D::Time32(_), _) => counts::<Time32MillisecondType>(array, MILLI, Value::Time),
        (D::Time64(Microsecond), _) => counts::<Time64MicrosecondType>(array, MICRO, Value::Time),
        (D::Time64(_), _) => counts::<Time64NanosecondType>(array, 1, Value::Time),
        (D::Duration(Second), _) => counts::<DurationSecondType>(array, SECOND, Value::Duration),
        (D::Duration(Millisecond), _) => counts::<DurationMillisecondType>(array, MILLI, Value::Duration),
        (D::Duration(Microsecond), _) => counts::<DurationMicrosecondType>(array, MICRO, Value::Duration),
        (D::Duration(Nanosecond), _) => counts::<DurationNanosecondType>(array, 1, Value::Duration),
        (D::Dictionary(..), _) if !array.as_any_dictionary().values().is_empty() => {
            let dictionary = array.as_any_dictionary();
            let (keys, values) = (dictionary.normalized_keys(), read(dictionary.values().as_ref()));
            Box::new(move |row| if array.is_null(row) { Value::Missing } else { values(keys[row]) })
        }
        (D::List(_), _) => {
            let (items, ends) = (array.as_list::<i32>().values(), array.as_list::<i32>().value_offsets());
            lists(array, items, move |row| ends[row] as usize..ends[row + 1] as usize)
        }
        (D::LargeList(_), _) => {
            let (items, ends) = (array.as_list::<i64>().values(), array.as_list::<i64>().value_offsets());
            lists(array, items, move |row| ends[row] as usize..ends[row + 1] as usize)
        }
        (D::ListView(_), _) => {
            let list = array.as_list_view::<i32>();
            let start = move |row| list.value_offset(row) as usize;
            lists(array, list.values(), move |row| start(row)..start(row) + list.value_size(row) as usize)
        }
        (D::LargeListView(_), _) => {
            let list = array.as_list_view::<i64>();
            let start = move |row| list.value_offset(row) as usize;
            lists(array, list.values(), move |row| start(row)..start(row) + list.value_size(row) as usize)
        }
        (&D::FixedSizeList(_, length), _) => {
            let length = length as usize;
            lists(array, array.as_fixed_size_list().values(), move |row| row * length..(row + 1) * length)
        }
        _ => Box::new(|_| Value::Missing),
    }
}
