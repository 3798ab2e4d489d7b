//! A rank's own copy of the run's metrics, so that it can take over the run's folder.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use anyhow::{Context, Result};
use serde::Serialize;

const NO_ROOM: &str = "cannot keep the metrics in a temporary file: see TMPDIR";

/// The lines are in a file without a name, so they take no memory, and a kill leaves nothing behind.
pub struct Journal {
    file: BufWriter<File>,
    bytes: u64,
}

impl Journal {
    pub fn of(lines: &mut dyn Read) -> Result<Self> {
        let mut file = BufWriter::new(tempfile::tempfile().context(NO_ROOM)?);
        Ok(Self { bytes: io::copy(lines, &mut file)?, file })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn add(&mut self, line: &impl Serialize) -> Result<()> {
        let mut json = serde_json::to_vec(line)?;
        json.push(b'\n');
        self.bytes += json.len() as u64;
        self.file.write_all(&json).context(NO_ROOM)
    }

    /// Forgets all but the first `bytes`. Lines are added after them from now on.
    pub fn go_back_to(&mut self, bytes: u64) -> Result<()> {
        self.file.seek(SeekFrom::Start(bytes)).context(NO_ROOM)?;
        self.bytes = bytes;
        Ok(())
    }

    /// The first `bytes`. No line may be added until [`go_back_to`](Self::go_back_to) has been called.
    pub fn read(&mut self, bytes: u64) -> Result<impl Read> {
        self.file.rewind().context(NO_ROOM)?;
        Ok(self.file.get_ref().take(bytes))
    }
}
