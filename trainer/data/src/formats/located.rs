//! The data that a path leads to.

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
