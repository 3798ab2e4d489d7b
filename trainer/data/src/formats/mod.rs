//! The formats of data files. `guess` finds out which one a path has. Those of text then give a reader that
//! can parse the files again and again, and the others give all their rows at once.

pub mod digits;
pub mod guess;
pub mod idx;
pub mod located;
pub mod named;
pub mod slots;
pub mod table;
pub mod tensors;
