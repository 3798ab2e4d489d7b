//! An op is the name of a schema together with attributes, which are constant settings.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};

use crate::VarType;

/// A constant setting of an op.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Attr {
    /// A flag.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// A real number.
    Float(f64),
    /// A word or name.
    Text(String),
    /// A list of whole numbers.
    Ints(Vec<i64>),
    /// A variable's type.
    Type(VarType),
}

macro_rules! attr_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Attr {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

attr_from!(bool => Bool, i64 => Int, f64 => Float, &str => Text, Vec<i64> => Ints, VarType => Type);

/// An operation: the name of its schema, and its attributes. Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Op(Arc<OpData>);

#[derive(Clone, Debug, PartialEq)]
struct OpData {
    kind: String,
    /// In name order.
    attrs: Vec<(String, Attr)>,
}

macro_rules! getter {
    ($(#[$doc:meta])* $name:ident -> $result:ty, $wanted:literal, $($pattern:pat => $value:expr),+) => {
        $(#[$doc])*
        pub fn $name(&self, name: &str) -> Result<$result> {
            match self.attr(name) {
                $(Some($pattern) => Ok($value),)+
                Some(other) => bail!("attribute `{name}` must be {}, but is {other}", $wanted),
                None => bail!("attribute `{name}` is missing; it must be {}", $wanted),
            }
        }
    };
}

impl Op {
    /// An op of the schema called `kind`, with no attributes.
    pub fn new(kind: &str) -> Self {
        Self(Arc::new(OpData { kind: kind.to_owned(), attrs: Vec::new() }))
    }

    /// Sets an attribute.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Attr>) -> Self {
        let position = self.position(name);
        let attrs = &mut Arc::make_mut(&mut self.0).attrs;
        match position {
            Ok(index) => attrs[index].1 = value.into(),
            Err(index) => attrs.insert(index, (name.to_owned(), value.into())),
        }
        self
    }

    /// The name of the op's schema.
    pub fn kind(&self) -> &str {
        &self.0.kind
    }

    /// What people are shown of the op: its kind or, for a standard op that stands for several, its
    /// attribute `title`, which names those.
    pub fn title(&self) -> String {
        match self.attr("title") {
            Some(Attr::Text(title)) if self.kind().starts_with("oarlock.") => title.clone(),
            _ => self.kind().to_owned(),
        }
    }

    /// Whether this is a clone of `other`, which is cheaper to see than whether it is equal.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// An attribute, if it is set.
    pub fn attr(&self, name: &str) -> Option<&Attr> {
        // Most names differ in length, so among a few of them a plain search hardly reads any.
        match &self.0.attrs[..] {
            few if few.len() <= 16 => few.iter().find(|attr| attr.0 == name).map(|attr| &attr.1),
            many => Some(&many[self.position(name).ok()?].1),
        }
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.attrs.binary_search_by(|attr| attr.0.as_str().cmp(name))
    }

    /// Every attribute, in name order.
    pub fn attrs(&self) -> impl Iterator<Item = (&str, &Attr)> {
        self.0.attrs.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// The attributes from `name` on, in name order.
    pub fn attrs_from(&self, name: &str) -> impl Iterator<Item = (&str, &Attr)> {
        let (Ok(first) | Err(first)) = self.position(name);
        self.0.attrs[first..].iter().map(|(name, value)| (name.as_str(), value))
    }

    /// A flag; false when absent.
    pub fn flag(&self, name: &str) -> Result<bool> {
        match self.attr(name) {
            None => Ok(false),
            Some(Attr::Bool(value)) => Ok(*value),
            Some(other) => bail!("attribute `{name}` must be true or false, but is {other}"),
        }
    }

    /// A whole number that is not negative.
    pub fn count(&self, name: &str) -> Result<usize> {
        let value = self.int(name)?;
        value.try_into().map_err(|_| anyhow!("attribute `{name}` must not be negative, but is {value}"))
    }

    getter!(
        /// A whole number.
        int -> i64, "a whole number", Attr::Int(value) => *value
    );
    getter!(
        /// A number.
        float -> f64, "a number", Attr::Float(value) => *value, Attr::Int(value) => *value as f64
    );
    getter!(
        /// A word or name.
        text -> &str, "text", Attr::Text(value) => value
    );
    getter!(
        /// A list of whole numbers.
        ints -> &[i64], "a list of whole numbers", Attr::Ints(value) => value
    );
    getter!(
        /// A variable's type.
        var_type -> &VarType, "a type", Attr::Type(value) => value
    );
}
