//! The typed view of an op's attributes.
//!
//! An [`Op`] stores its attributes by name, which is what the text form writes. Each kind of op
//! describes them once, as a struct, and its rules, builders and kernels all go through that struct.
//! So no name is spelt twice, and a name that the struct lacks is an error.

use anyhow::{Context, Result, anyhow, bail};

use crate::op::{Attr, Op};
use crate::{DType, VarType};

/// All attributes of a kind of op. [`attributes!`](crate::attributes) implements this for a struct,
/// and `()` stands for none.
pub trait Attributes: Sized {
    /// The attributes' names.
    const NAMES: &[&str];

    /// Reads the attributes, and passes over any others.
    fn read(op: &Op) -> Result<Self>;

    /// Sets the attributes on an op.
    fn write(&self, op: Op) -> Op;

    /// Whether `name` is one of the attributes. Override it where they are numbered.
    fn knows(op: &Op, name: &str) -> bool {
        let _ = op;
        Self::NAMES.contains(&name)
    }

    /// Reads an op's attributes. One that is unknown, missing or of the wrong type is an error.
    fn of(op: &Op) -> Result<Self> {
        let known = || match Self::NAMES {
            [] => format!("`{}` takes no attributes", op.kind()),
            names => format!("`{}` takes `{}`", op.kind(), names.join("`, `")),
        };
        if let Some((name, _)) = op.attrs().find(|(name, _)| !Self::knows(op, name)) {
            bail!("attribute `{name}` is unknown: {}", known());
        }
        Self::read(op).map_err(|error| anyhow!("{error:#} ({})", known()))
    }

    /// An op of this kind with these attributes.
    fn op(&self, kind: &str) -> Op {
        self.write(Op::new(kind))
    }
}

impl Attributes for () {
    const NAMES: &[&str] = &[];

    fn read(_: &Op) -> Result<Self> {
        Ok(())
    }

    fn write(&self, op: Op) -> Op {
        op
    }
}

/// A type that one attribute can have. A `bool` is false when absent, and an `Option` is `None`;
/// the other types are required.
pub trait AttrValue: Sized {
    /// Reads the attribute called `name`.
    fn read(op: &Op, name: &str) -> Result<Self>;

    /// Sets the attribute called `name`, unless its absence means this value.
    fn write(&self, op: Op, name: &str) -> Op;
}

macro_rules! values {
    ($($ty:ty: |$op:ident, $name:ident| $read:expr, |$value:ident| $attr:expr;)*) => {$(
        impl AttrValue for $ty {
            fn read($op: &Op, $name: &str) -> Result<Self> {
                $read
            }

            fn write(&self, op: Op, name: &str) -> Op {
                let $value = self;
                op.with(name, $attr)
            }
        }
    )*};
}

// A size too large for `i64` turns negative, and is refused when it is read.
values! {
    i64: |op, name| op.int(name), |value| *value;
    usize: |op, name| op.count(name), |value| *value as i64;
    f64: |op, name| op.float(name), |value| *value;
    f32: |op, name| op.float(name).map(|value| value as f32), |value| f64::from(*value);
    String: |op, name| op.text(name).map(str::to_owned), |value| value.as_str();
    DType: |op, name| op.text(name)?.parse(), |value| Attr::Text(value.to_string());
    VarType: |op, name| op.var_type(name).cloned(), |value| value.clone();
    Vec<i64>: |op, name| op.ints(name).map(<[i64]>::to_vec), |values| values.clone();
    Vec<usize>: |op, name| sizes(op, name), |sizes| Attr::Ints(sizes.iter().map(|&size| size as i64).collect());
}

fn sizes(op: &Op, name: &str) -> Result<Vec<usize>> {
    let size = |&value| {
        let size = usize::try_from(value).ok();
        size.with_context(|| format!("attribute `{name}` holds {value}, which is out of range for a size"))
    };
    op.ints(name)?.iter().map(size).collect()
}

impl AttrValue for bool {
    fn read(op: &Op, name: &str) -> Result<Self> {
        op.flag(name)
    }

    fn write(&self, op: Op, name: &str) -> Op {
        if *self || op.attr(name).is_some() { op.with(name, *self) } else { op }
    }
}

impl<T: AttrValue> AttrValue for Option<T> {
    fn read(op: &Op, name: &str) -> Result<Self> {
        op.attr(name).map(|_| T::read(op, name)).transpose()
    }

    fn write(&self, op: Op, name: &str) -> Op {
        self.iter().fold(op, |op, value| value.write(op, name))
    }
}

/// Declares structs whose fields are an op's [`Attributes`], each of a type that is an [`AttrValue`].
///
/// An attribute has its field's name, unless `as "name"` follows that. The structs derive `Clone`,
/// `Debug` and `PartialEq`. The calling crate must depend on `anyhow`.
///
/// ```
/// use oarlock_ir::{Attributes, attributes};
///
/// attributes! {
///     struct Huber { threshold: f32, smooth: bool }
/// }
/// let op = Huber { threshold: 2.0, smooth: false }.op("huber");
/// assert_eq!(Huber::of(&op)?.threshold, 2.0);
/// assert!(Huber::of(&op.with("Smooth", true)).is_err());
/// # anyhow::Ok(())
/// ```
#[macro_export]
macro_rules! attributes {
    (@name $field:ident) => { stringify!($field) };
    (@name $field:ident $name:literal) => { $name };
    ($(
        $(#[$meta:meta])*
        $visibility:vis struct $struct:ident {
            $($(#[$field_meta:meta])* $field_visibility:vis $field:ident $(as $name:literal)?: $ty:ty),+ $(,)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        $visibility struct $struct {
            $($(#[$field_meta])* $field_visibility $field: $ty),+
        }

        impl $crate::Attributes for $struct {
            const NAMES: &[&str] = &[$($crate::attributes!(@name $field $($name)?)),+];

            fn read(op: &$crate::Op) -> ::anyhow::Result<Self> {
                Ok(Self { $($field: $crate::AttrValue::read(op, $crate::attributes!(@name $field $($name)?))?),+ })
            }

            fn write(&self, op: $crate::Op) -> $crate::Op {
                $(let op = $crate::AttrValue::write(&self.$field, op, $crate::attributes!(@name $field $($name)?));)+
                op
            }
        }
    )*};
}

#[cfg(test)]
mod tests {
    use super::*;

    attributes! {
        struct Sample { dims: Vec<usize>, to as "type": DType, rate: f32, limit: Option<f64>, lazy: bool }
    }

    fn sample() -> Sample {
        Sample { dims: vec![2, 3], to: DType::I32, rate: 0.1, limit: None, lazy: false }
    }

    #[test]
    fn attributes_read_back_as_written_and_absent_ones_are_left_out() {
        let op = sample().op("sample");
        assert_eq!(op.attrs().map(|(name, _)| name).collect::<Vec<_>>(), ["dims", "rate", "type"]);
        assert_eq!(Sample::of(&op).unwrap(), sample());
        let full = Sample { limit: Some(2.5), lazy: true, ..sample() };
        assert_eq!(Sample::of(&full.op("sample")).unwrap(), full);
    }

    #[test]
    fn every_error_names_the_known_attributes() {
        let good = || sample().op("sample");
        for (op, cause) in [
            (good().with("Lazy", true), "`Lazy` is unknown"),
            (good().with("lazy", 1), "`lazy` must be true or false, but is 1"),
            (good().with("limit", "high"), "`limit` must be a number"),
            (good().with("dims", vec![-1]), "`dims` holds -1"),
            (Op::new("sample"), "`dims` is missing"),
        ] {
            let message = Sample::of(&op).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
            assert!(message.contains("`sample` takes `dims`, `type`, `rate`, `limit`, `lazy`"), "{message}");
        }
        assert!(<()>::of(&good()).unwrap_err().to_string().contains("`sample` takes no attributes"));
    }
}
