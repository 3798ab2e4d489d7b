//! From files to rows of cells.
//!
//! A stored file is unpacked (`files`) and given one kind of line ending (`decoding`). It is then cut into
//! blocks of whole records (`blocks`), and threads decode and split (`splitter`) one block each.

pub mod blocks;
pub mod decoding;
pub mod files;
pub mod folders;
pub mod foreign;
pub mod pieces;
pub mod portions;
pub mod row;
pub mod separator;
pub mod splitter;

/// Small enough to be still in the core's cache when it is parsed.
const BLOCK_BYTES: usize = 512 << 10;
