//! A file's bytes as lines, whatever its byte-order mark and its line endings.

use std::io::{BufRead, BufReader, Read};

use anyhow::Result;
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr_iter};

use super::files::DataFile;

/// The file's bytes without a byte-order mark. UTF-16 becomes UTF-8, and all other bytes pass as they are.
pub fn transcoded(file: &DataFile) -> Result<impl BufRead + Send + use<>> {
    let mut builder = DecodeReaderBytesBuilder::new();
    Ok(BufReader::new(builder.utf8_passthru(true).strip_bom(true).build(file.open()?)))
}

/// Gives a file's [`transcoded`] bytes, with every line ending as `\n`.
pub struct TextStream {
    reader: Box<dyn Read + Send>,
    after_return: bool,
    ended: bool,
}

impl TextStream {
    pub fn open(file: &DataFile) -> Result<Self> {
        Ok(Self { reader: Box::new(transcoded(file)?), after_return: false, ended: false })
    }

    /// Appends to `buffer` until it has `length` bytes or more. Returns false if the file is too short.
    pub fn fill(&mut self, buffer: &mut Vec<u8>, length: usize) -> Result<bool> {
        while buffer.len() < length && !self.ended {
            let (start, wanted) = (buffer.len(), length - buffer.len());
            buffer.reserve(wanted);
            self.ended = self.reader.by_ref().take(wanted as u64).read_to_end(buffer)? < wanted;
            self.unify_line_endings(buffer, start);
        }
        Ok(buffer.len() >= length)
    }

    fn unify_line_endings(&mut self, buffer: &mut Vec<u8>, start: usize) {
        let (mut read, mut written) = (start, start);
        while read < buffer.len() {
            read += usize::from(std::mem::take(&mut self.after_return) && buffer[read] == b'\n');
            let found = memchr(b'\r', &buffer[read..]);
            let length = found.map_or(buffer.len() - read, |at| at + 1);
            if read != written {
                buffer.copy_within(read..read + length, written);
            }
            (read, written) = (read + length, written + length);
            if found.is_some() {
                buffer[written - 1] = b'\n';
                self.after_return = true;
            }
        }
        buffer.truncate(written);
    }
}

pub fn count_lines(bytes: &[u8]) -> usize {
    memchr_iter(b'\n', bytes).count()
}
