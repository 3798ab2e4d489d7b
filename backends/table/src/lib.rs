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
mod merge;
mod record;
mod removed;
mod save;
mod scan;
mod selection;
mod settings;
mod shard;
mod staging;
mod state;
mod table;

pub use builder::TableBuilder;
pub use disk::scratch::ScratchFolder;
pub use header::{SaveHeader, SaveKind};
pub use merge::merge_saves;
pub use oarlock_backend::{PassKeys, SparseRule, SparseTable};
pub use selection::Selection;
pub use settings::Settings;
pub use shard::shard_of;
pub use table::Table;
