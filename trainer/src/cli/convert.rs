//! From the command line's words to the library's plain options.
//!
//! Only the spelling of a value is checked here. Its range, and conflicts among options, are the library's to
//! refuse, so that its other callers are refused alike.

use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};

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
    T: strum::VariantArray + FromStr<Err = strum::ParseError> + Into<&'static str> + Copy + Send + Sync,
{
    PossibleValuesParser::new(T::VARIANTS.iter().map(|&variant| variant.into())).try_map(|name| name.parse())
}
