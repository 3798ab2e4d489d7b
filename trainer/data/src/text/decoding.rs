//! A file's bytes as lines of text, whatever its byte-order mark, its line endings and its encoding.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};
use std::iter;
use std::ops::Range;
use std::sync::OnceLock;

use anyhow::Result;
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr_iter};

use super::files::DataFile;

/// The file's bytes without a byte-order mark. UTF-16 becomes UTF-8, and all other bytes pass as they are.
fn transcoded(file: &DataFile) -> Result<impl BufRead + Send + use<>> {
    Ok(without_mark(file.open()?))
}

fn without_mark<R: Read>(bytes: R) -> impl BufRead + use<R> {
    BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
}

/// Whether its lines can be read from its middle, as those of gzip and UTF-16 cannot.
pub fn can_cut(file: &DataFile) -> bool {
    let is_bytewise =
        |start: Vec<u8>| Encoding::for_bom(&start).is_none_or(|(it, _)| it.is_ascii_compatible());
    matches!(file.open_plain(), Ok(Some(_))) && file.stored_bytes_at(0, 3).is_ok_and(is_bytewise)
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

    /// The lines that start within these bytes, of a file for which [`can_cut`] holds.
    pub fn open_part(file: &DataFile, bytes: &Range<u64>) -> Result<Self> {
        let lines = file.open_lines(bytes)?;
        let reader: Box<dyn Read + Send> =
            if bytes.start == 0 { Box::new(without_mark(lines)) } else { Box::new(lines) };
        Ok(Self { reader, after_return: false, ended: false })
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

/// The detector's words come from this many chunks, from the first that is not UTF-8.
const CHUNKS: usize = 8;
const CHUNK_BYTES: u64 = 1 << 20;
const MOST_WORDS: usize = 2000;
const LONGEST_WORD: usize = 1000;
/// The detector takes a web domain as a hint. This one asks for Windows-1252 unless another script fits
/// clearly better. Without it, a fifth of short Western files are misread.
const WESTERN_DOMAIN: &[u8] = b"de";

/// The encoding of the lines that are not UTF-8.
///
/// All files of a folder share one, and a run stores it, since a key is a hash of the decoded text. It is
/// looked for only when such a line is met, so it costs other data nothing.
pub struct Charset {
    files: Vec<DataFile>,
    encoding: OnceLock<&'static Encoding>,
}

impl Charset {
    /// `stored` is the encoding of the model's training data, if that had one.
    pub fn new(files: Vec<DataFile>, stored: Option<&'static Encoding>) -> Self {
        Self { files, encoding: stored.map_or_else(OnceLock::new, OnceLock::from) }
    }

    /// The encoding, if it was stored or a line has needed it.
    pub fn known(&self) -> Option<&'static Encoding> {
        self.encoding.get().copied()
    }

    pub fn decode(&self, line: &[u8]) -> String {
        self.encoding.get_or_init(|| self.detect()).decode_without_bom_handling(line).0.into_owned()
    }

    /// The detector is made for prose. A table repeats its values, and a column of `£` would add up to
    /// Japanese, so it is shown each word once, and no word whose one odd byte may be such a sign.
    fn detect(&self) -> &'static Encoding {
        let is_utf8 = |bytes: &[u8]| str::from_utf8(bytes).is_ok();
        let is_telling = |word: &&[u8]| {
            let odd = || word.iter().filter(|byte| !byte.is_ascii());
            word.len() <= LONGEST_WORD && !is_utf8(word) && odd().min() != odd().max()
        };
        let (mut detector, mut seen) = (EncodingDetector::new(Iso2022JpDetection::Deny), HashSet::new());
        for chunk in self.files.iter().flat_map(chunks).skip_while(|chunk| is_utf8(chunk)).take(CHUNKS) {
            // Bytes from `@` on can be the second half of a character.
            for word in chunk.split(|&byte| byte < b'@').filter(is_telling) {
                if seen.len() < MOST_WORDS && seen.insert(word.to_vec()) {
                    detector.feed(&[word, b" "].concat(), false);
                }
            }
        }
        detector.guess(Some(WESTERN_DOMAIN), Utf8Detection::Deny)
    }
}

/// Runs of whole lines. A fault just ends them: it comes up again when the rows are read.
fn chunks(file: &DataFile) -> impl Iterator<Item = Vec<u8>> {
    let mut reader = transcoded(file).ok();
    iter::from_fn(move || {
        let (reader, mut chunk) = (reader.as_mut()?, Vec::new());
        // The guess is kept, so it must not be cut short. The reader of the rows stops soon after.
        let _ = file.go_on();
        reader.take(CHUNK_BYTES).read_to_end(&mut chunk).ok()?;
        reader.take(CHUNK_BYTES).read_until(b'\n', &mut chunk).ok()?;
        (!chunk.is_empty()).then_some(chunk)
    })
}
