//! How a rank tells the others which call it is making. Gloo and NCCL would hang, crash or mix data up if
//! the calls differed.

use xxhash_rust::xxh3::xxh3_64;

const FIELDS_BYTES: usize = 16;

/// Bytes that start with a digest of a call's description, the size of what the rank sends next, and the
/// description itself, for error messages.
#[derive(Clone, Copy)]
pub struct Header<'a>(pub &'a [u8]);

impl<'a> Header<'a> {
    /// The size of a header. A description that does not fit is cut short.
    pub const BYTES: usize = 512;

    /// Writes a header at the start of `bytes`.
    pub fn write(bytes: &'a mut [u8], call: &str, value_bytes: usize) -> Self {
        let (fields, text) = bytes[..Self::BYTES].split_at_mut(FIELDS_BYTES);
        fields.copy_from_slice(bytemuck::bytes_of(&[Self::digest_of(call), value_bytes as u64]));
        let kept = call.floor_char_boundary(text.len());
        text[..kept].copy_from_slice(&call.as_bytes()[..kept]);
        text[kept..].fill(0);
        Self(bytes)
    }

    /// A short proof of a call: ranks that have the same one make the same call.
    pub fn digest_of(call: &str) -> u64 {
        xxh3_64(call.as_bytes())
    }

    /// The digest of the whole description.
    pub fn digest(self) -> u64 {
        bytemuck::pod_read_unaligned(&self.0[..8])
    }

    /// The size of what the rank sends next.
    pub fn value_bytes(self) -> usize {
        bytemuck::pod_read_unaligned::<u64>(&self.0[8..FIELDS_BYTES]) as usize
    }

    /// Given every rank's header, says how another's call differs from that of `rank`, if one does.
    pub fn disagreement(all: &[Self], rank: usize, call: &str) -> Option<String> {
        let own = (all[rank].digest(), all[rank].text());
        let other = all.iter().position(|theirs| (theirs.digest(), theirs.text()) != own)?;
        let theirs = String::from_utf8_lossy(all[other].text());
        let theirs = theirs.trim_end_matches('\0');
        Some(format!("the ranks disagree: rank {rank} is in {call}, but rank {other} is in {theirs}"))
    }

    fn text(self) -> &'a [u8] {
        &self.0[FIELDS_BYTES..Self::BYTES]
    }
}
