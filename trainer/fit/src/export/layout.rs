//! The names of an export's files, and its format.

pub const MANIFEST: &str = "export.json";
pub const ROWS: &str = "table.bin";
pub const REMOVED: &str = "removed.bin";
pub const FORMAT: &str = "oarlock-export";
pub const FORMAT_VERSION: u64 = 2;
