//! A list of a table's keys in a file: each as a little-endian `u64`, and then the XXH3-64 of those bytes.

use std::io::Write;

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

/// Writes each key that `list` passes to its argument, and says how many there were.
pub fn write_keys(
    file: &mut dyn Write,
    list: impl FnOnce(&mut dyn FnMut(u64) -> Result<()>) -> Result<()>,
) -> Result<usize> {
    let (mut checksum, mut count) = (Xxh3::new(), 0);
    list(&mut |key| {
        count += 1;
        checksum.update(&key.to_le_bytes());
        Ok(file.write_all(&key.to_le_bytes())?)
    })?;
    file.write_all(&checksum.digest().to_le_bytes())?;
    Ok(count)
}
