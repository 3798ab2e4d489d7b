//! The formats of data files. `guess` finds out which one a path has. Most then give a reader that
//! can read the files again and again. Images give all their rows at once.

pub mod digits;
pub mod guess;
pub mod idx;
pub mod slots;
pub mod table;
mod tensor_file;
mod tensor_rows;
pub mod tensors;

use std::sync::Arc;

use crate::frames::Frame;
use crate::options::{Format, ReadOptions};
use crate::text::blocks::TextFile;

/// The files of a path, their format, and the options that they are read with.
pub struct Located<'a> {
    /// The path, for messages.
    pub name: String,
    /// There is at least one of these, or else of the frames.
    pub files: Vec<TextFile>,
    pub frames: Vec<Arc<Frame>>,
    pub format: Format,
    pub options: &'a ReadOptions,
}
