//! The pass-based sparse table.
