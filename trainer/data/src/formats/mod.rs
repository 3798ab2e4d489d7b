//! The formats of data files. `guess` finds out which one a path has. Those of text then give a reader that
//! can parse the files again and again, and the others give all their rows at once.

pub mod digits;
pub mod guess;
pub mod idx;
pub mod slots;
pub mod table;
pub mod tensors;

use crate::options::{Format, ReadOptions};
use crate::text::blocks::TextFile;

/// The files of a path, their format, and the options that they are read with.
pub struct Located<'a> {
    /// The path, for messages.
    pub name: String,
    /// There is at least one.
    pub files: Vec<TextFile>,
    pub format: Format,
    pub options: &'a ReadOptions,
}
