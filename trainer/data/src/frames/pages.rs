//! A Parquet file's bytes for the decoder, which reserves whatever memory a page's header asks for. So the sizes
//! in each header are checked on their way there.

use std::io::{self, BufRead, BufReader, Read};

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

use crate::text::pieces::{PieceReader, Pieces};

/// Not all writers count a column's bytes alike, so a page of this size is always believed.
const BELIEVED_BYTES: i64 = 16 << 20;
const HEADER_BYTES: usize = 256;
/// In Thrift's compact protocol: the next field, which is an `i32`.
const NEXT_NUMBER: u8 = 0x15;
const DICTIONARY_PAGE: i64 = 2;

pub struct Pages {
    contents: Pieces,
    pub length: u64,
    /// The most that any page may take when it is unpacked.
    pub most_bytes: i64,
}

impl Pages {
    pub fn new(contents: Pieces) -> io::Result<Self> {
        Ok(Self { length: contents.length()?, contents, most_bytes: BELIEVED_BYTES })
    }

    /// A header has the page's type, its unpacked and packed sizes and perhaps a checksum, and then a struct that
    /// starts with the number of values. None if the bytes are something else.
    fn is_believable(&self, mut header: &[u8]) -> Option<bool> {
        let (kind, bytes) = (next_number(&mut header)?, next_number(&mut header)?);
        if bytes > self.most_bytes || kind != DICTIONARY_PAGE {
            return Some(bytes <= self.most_bytes);
        }
        while next_number(&mut header).is_some() {}
        header.split_off_first()?;
        // Every entry of a dictionary takes a bit at least.
        Some(next_number(&mut header)? / 8 <= bytes)
    }
}

fn next_number(bytes: &mut &[u8]) -> Option<i64> {
    let rest = bytes.strip_prefix(&[NEXT_NUMBER])?;
    let (digits, rest) = rest.split_at(rest.iter().position(|byte| byte & 0x80 == 0)? + 1);
    *bytes = rest;
    let zigzag =
        digits.iter().rev().fold(0i64, |value, byte| value.saturating_mul(128) | i64::from(byte & 0x7f));
    Some(zigzag >> 1)
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Pages {
    type T = BufReader<PieceReader>;

    /// The decoder calls this for the file's last eight bytes, and for each page's header.
    fn get_read(&self, start: u64) -> Result<Self::T> {
        let mut reader = BufReader::with_capacity(HEADER_BYTES, self.contents.read_from(start));
        if start.saturating_add(8) < self.length && self.is_believable(reader.fill_buf()?) == Some(false) {
            return Err(ParquetError::General(format!(
                "the sizes of the page at byte {start} cannot be right"
            )));
        }
        Ok(reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        if start.saturating_add(length as u64) > self.length {
            return Err(ParquetError::EOF(format!("{length} bytes from byte {start} are past the end")));
        }
        let mut bytes = vec![0; length];
        self.contents.read_from(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
