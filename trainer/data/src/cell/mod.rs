//! What the text of one cell stands for: a number, a missing value, a date, a flag, an amount with its unit, or a key.

pub mod dates;
pub mod flags;
pub mod keys;
pub mod number;
pub mod spelling;
pub mod tail;
pub mod value;
