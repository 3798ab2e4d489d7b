//! A file's text, whatever its encoding and line endings.

use std::borrow::Cow;
use std::io::Read;

use anyhow::{Result, bail, ensure};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, WINDOWS_1252};
use memchr::{memchr, memchr_iter, memrchr};

use super::files::{self, DataFile};
use super::limits;

const HEAD_LINES: usize = 1100;
const HEAD_STEP_BYTES: usize = 128 << 10;

/// Gives a file's bytes without a byte-order mark, with UTF-16 as UTF-8, and every line ending as `\n`.
pub struct TextStream {
    reader: Box<dyn Read + Send>,
    utf16: Option<Decoder>,
    after_return: bool,
    ended: bool,
}

impl TextStream {
    pub fn open(file: &DataFile) -> Result<Self> {
        let (start, mut reader) = files::peek(file.open()?, 3)?;
        let (encoding, mark_bytes) = Encoding::for_bom(&start).unwrap_or((UTF_8, 0));
        reader.read_exact(&mut [0; 3][..mark_bytes])?;
        let utf16 = (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling());
        Ok(Self { reader, utf16, after_return: false, ended: false })
    }

    /// Appends to `buffer` until it has `length` bytes or more. Returns false if the file is too short.
    pub fn fill(&mut self, buffer: &mut Vec<u8>, length: usize) -> Result<bool> {
        while buffer.len() < length && !self.ended {
            let (start, wanted) = (buffer.len(), length - buffer.len());
            buffer.reserve(wanted);
            self.ended = self.reader.by_ref().take(wanted as u64).read_to_end(buffer)? < wanted;
            if let Some(decoder) = &mut self.utf16 {
                let units = buffer.split_off(start);
                buffer.resize(start + 2 * units.len() + 16, 0);
                let (result, _, written) =
                    decoder.decode_to_utf8_without_replacement(&units, &mut buffer[start..], self.ended);
                ensure!(result == DecoderResult::InputEmpty, "the UTF-16 text is truncated or damaged");
                buffer.truncate(start + written);
            }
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

/// Whole lines as UTF-8, and how many of them were not and are taken as Windows-1252.
/// Each line is judged alone, so that it does not matter where a file is cut into blocks.
pub fn decode(bytes: &[u8], first_line: usize) -> Result<(Cow<'_, str>, usize)> {
    if let Some(at) = memchr(0, bytes) {
        bail!(
            "line {}: expected text, found binary data (or UTF-16 with no byte-order mark): save it as UTF-8",
            first_line + count_lines(&bytes[..at])
        );
    }
    if let Ok(text) = str::from_utf8(bytes) {
        return Ok((text.into(), 0));
    }
    let (mut text, mut legacy_lines) = (String::with_capacity(bytes.len()), 0);
    for line in bytes.split_inclusive(|&byte| byte == b'\n') {
        text += &str::from_utf8(line).map(Cow::from).unwrap_or_else(|_| {
            legacy_lines += 1;
            WINDOWS_1252.decode_without_bom_handling(line).0
        });
    }
    Ok((text.into(), legacy_lines))
}

pub fn count_lines(bytes: &[u8]) -> usize {
    memchr_iter(b'\n', bytes).count()
}

/// The first lines of a file, from which its format is worked out.
pub struct Head {
    pub text: String,
    pub is_whole_file: bool,
}

impl Head {
    pub fn read(file: &DataFile) -> Result<Self> {
        let (mut stream, mut bytes) = (TextStream::open(file)?, Vec::new());
        let mut length = HEAD_STEP_BYTES;
        while stream.fill(&mut bytes, length)? {
            if length > limits::LINE_BYTES || count_lines(&bytes) >= HEAD_LINES || memchr(0, &bytes).is_some()
            {
                let end = memrchr(b'\n', &bytes).map_or(0, |at| at + 1);
                let lines = count_lines(&bytes);
                decode(&bytes, 1)?;
                limits::check_line(bytes.len() - end, lines + 1)?;
                return Ok(Self { text: decode(&bytes[..end], 1)?.0.into(), is_whole_file: false });
            }
            length *= 2;
        }
        Ok(Self { text: decode(&bytes, 1)?.0.into(), is_whole_file: true })
    }
}

/// Without the spaces around it, and the marks that joining or ending DOS files leaves.
#[inline]
pub fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [] | [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] => text,
        _ => text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\u{1a}'),
    }
}
