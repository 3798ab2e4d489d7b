//! Writing files so that a kill, a power cut or a full disk loses nothing, and nobody new may read them.
//!
//! Run folders, exports and single outputs are all built from these parts.

mod access;
mod durable;
pub mod output;

pub use access::{Access, create_file, create_folder};
pub use durable::{
    copy_file, digest_of, head, is_locked_by_another, link_or_copy, load, read_start, sync_folder,
    unless_missing, write_keys, write_through,
};
pub use output::Written;
