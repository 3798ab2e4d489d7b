//! From the command line's words to the library's plain options.
//!
//! Only the spelling of a value is checked here. Its range, and conflicts among options, are the library's to
//! refuse, so that its other callers are refused alike.

use std::str::FromStr;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use strum::{EnumMessage, ParseError, VariantArray};

/// Declares groups of arguments. Each converts to the library's struct after the arrow, field by field.
macro_rules! arguments {
    ($($(#[$about:meta])* $name:ident => $plain:ty { $($(#[$help:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(clap::Args, Clone)]
        $(#[$about])*
        pub struct $name {
            $($(#[$help])* $field: $type,)*
        }

        impl From<$name> for $plain {
            fn from(arguments: $name) -> Self {
                let mut plain = Self::default();
                $(plain.$field = arguments.$field.into();)*
                plain
            }
        }
    )*};
}

pub(super) use arguments;

/// Parses a library's enum, and lists its variants in the help.
pub fn choice<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + FromStr<Err = ParseError> + Into<&'static str> + Copy + Send + Sync,
{
    PossibleValuesParser::new(T::VARIANTS.iter().map(|&variant| variant.into())).try_map(|name| name.parse())
}

/// Like [`choice`], with each variant's other names, and its comment as help.
pub fn described_choice<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + EnumMessage + FromStr<Err = ParseError> + Into<&'static str> + Copy + Send + Sync,
{
    let described = |&variant: &T| {
        let (name, help) = (variant.into(), variant.get_documentation().unwrap_or_default());
        let aliases = variant.get_serializations().iter().filter(|&&alias| alias != name);
        PossibleValue::new(name).help(help).aliases(aliases)
    };
    PossibleValuesParser::new(T::VARIANTS.iter().map(described)).try_map(|name| name.parse())
}
