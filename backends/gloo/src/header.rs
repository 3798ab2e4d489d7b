//! What each rank tells every other before a collective: which call it is making.
//!
//! A header is a digest of the call's description, the size of the rank's value, the description
//! itself for error messages, and then the value, if it is small.

use oarlock_cpu::wire::Scratch;
use std::fmt::{Display, Write};
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

/// Values up to this size travel in the header, which makes their collective a single round.
pub(crate) const INLINE_BYTES: usize = 16 << 10;
const FIELDS_BYTES: usize = 16;
const TEXT_BYTES: usize = 496;
const VALUE_START: usize = FIELDS_BYTES + TEXT_BYTES;
pub(crate) const HEADER_BYTES: usize = VALUE_START + INLINE_BYTES;

/// This rank's header for the current call.
#[derive(Default)]
pub(crate) struct OwnHeader {
    description: String,
    bytes: Scratch,
}

impl OwnHeader {
    pub fn describe(&mut self, call: &dyn Display) {
        self.description.clear();
        write!(self.description, "{call}").expect("a string takes any text");
    }

    pub fn description(&self) -> &str {
        &self.description
    }

    /// The header to send with a value, which goes inside if it is small.
    pub fn encode(&mut self, value: &[u8]) -> Header<'_> {
        let text = &self.description[..self.description.floor_char_boundary(TEXT_BYTES)];
        let inline = if value.len() <= INLINE_BYTES { value } else { &[] };
        let bytes = self.bytes.take(VALUE_START + inline.len());
        let fields = [FxBuildHasher.hash_one(&self.description), value.len() as u64];
        bytes[..FIELDS_BYTES].copy_from_slice(bytemuck::bytes_of(&fields));
        bytes[FIELDS_BYTES..VALUE_START].fill(0);
        bytes[FIELDS_BYTES..][..text.len()].copy_from_slice(text.as_bytes());
        bytes[VALUE_START..].copy_from_slice(inline);
        Header(bytes)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Header<'a>(pub &'a [u8]);

impl<'a> Header<'a> {
    pub fn digest(self) -> u64 {
        bytemuck::pod_read_unaligned::<u64>(&self.0[..8])
    }

    pub fn value_bytes(self) -> usize {
        bytemuck::pod_read_unaligned::<u64>(&self.0[8..FIELDS_BYTES]) as usize
    }

    pub fn inline_value(self) -> Option<&'a [u8]> {
        (self.value_bytes() <= INLINE_BYTES).then(|| &self.0[VALUE_START..][..self.value_bytes()])
    }

    pub fn is_same_call(self, other: Self) -> bool {
        self.digest() == other.digest() && self.text() == other.text()
    }

    pub fn description(self) -> String {
        String::from_utf8_lossy(self.text()).trim_end_matches('\0').to_owned()
    }

    fn text(self) -> &'a [u8] {
        &self.0[FIELDS_BYTES..VALUE_START]
    }
}
