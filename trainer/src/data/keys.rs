//! The hash that makes a sparse key of a column and a cell. Stored models depend on it: it never changes.

use unicode_normalization::UnicodeNormalization;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::header::plain_name;

pub fn column_seed(name: &str) -> u64 {
    xxh3_64(plain_name(name).as_bytes())
}

pub fn key(seed: u64, text: &str) -> u64 {
    if text.is_ascii() {
        return ascii_key(seed, text.as_bytes());
    }
    xxh3_64_with_seed(text.nfkc().collect::<String>().as_bytes(), seed)
}

/// Inlined, so that a caller's fixed length picks the hash's branch.
#[inline(always)]
pub fn ascii_key(seed: u64, text: &[u8]) -> u64 {
    xxh3_64_with_seed(text, seed)
}
