//! The hash that makes a sparse key of a column and a cell.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub fn column_seed(plain_name: &str) -> u64 {
    xxh3_64(plain_name.as_bytes())
}

pub fn key(seed: u64, text: &str) -> u64 {
    xxh3_64_with_seed(text.as_bytes(), seed)
}
