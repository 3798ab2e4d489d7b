//! A list of a table's keys in a file: each as a little-endian `u64`, and then the XXH3-64 of those bytes.

use std::io::Write;

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

pub struct KeyWriter<'a> {
    file: &'a mut dyn Write,
    checksum: Xxh3,
    count: usize,
}

impl<'a> KeyWriter<'a> {
    pub fn new(file: &'a mut dyn Write) -> Self {
        Self { file, checksum: Xxh3::new(), count: 0 }
    }

    pub fn add(&mut self, key: u64) -> Result<()> {
        self.count += 1;
        self.checksum.update(&key.to_le_bytes());
        Ok(self.file.write_all(&key.to_le_bytes())?)
    }

    /// Says how many keys there were.
    pub fn finish(self) -> Result<usize> {
        self.file.write_all(&self.checksum.digest().to_le_bytes())?;
        Ok(self.count)
    }
}
