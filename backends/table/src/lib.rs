//! The pass-based sparse table: rows under 64-bit keys, in memory or, past a budget, on disk.
//!
//! Start at [`Table`].

mod builder;
mod by_key;
mod clock;
mod disk;
mod evict;
mod filter;
mod header;
mod held;
mod index;
mod load;
mod lookups;
mod memory;
mod record;
mod removed;
mod save;
mod scan;
mod selection;
mod shard;
mod staging;
mod state;
mod stream;
mod table;

pub use builder::TableBuilder;
pub use disk::scratch::ScratchFolder;
pub use header::{SaveHeader, SaveKind};
pub use oarlock_backend::{PassKeys, SparseRule, SparseTable};
pub use selection::Selection;
pub use shard::{merge_saves, shard_of};
pub use table::{Settings, Table};
