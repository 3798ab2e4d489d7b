//! The commonest cells of machine-written logs, short whole numbers and hex ids, read as one 64-bit word.
//!
//! Which cells are empty, and how long numbers are, cannot be predicted, so neither is a branch here.

const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = 0x80 * EACH_BYTE;

/// The end of a cell, with any spaces around it.
#[derive(Clone, Copy)]
pub struct Tail {
    /// The eight bytes that end where the cell does. Those before its start mean nothing.
    pub bytes: [u8; 8],
    /// The length of the whole cell.
    pub length: usize,
}

impl Tail {
    /// The cell's value if it is up to eight digits, and NaN if it is empty.
    #[inline]
    pub fn whole_number(self) -> Option<f64> {
        // The unused bits go in two halves, as a shift by all 64 overflows.
        let half = 4 * 8usize.checked_sub(self.length)?;
        let digits = (u64::from_le_bytes(self.bytes) ^ (0x30 * EACH_BYTE)) & (u64::MAX << half << half);
        let pairs = (digits.wrapping_mul(10).wrapping_add(digits >> 8)) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(100).wrapping_add(pairs >> 16)) & 0x0000_ffff_0000_ffff;
        let value = fours.wrapping_mul(10_000).wrapping_add(fours >> 32) as i32 as f64;
        let missing = f64::NAN.to_bits() * u64::from(self.length == 0);
        ((digits & HIGH_BITS) | at_least(digits, 10) == 0)
            .then_some(f64::from_bits(value.to_bits() | missing))
    }

    /// Whether the cell is eight hex digits, or empty.
    #[inline]
    pub fn is_hex_or_empty(self) -> bool {
        let within = |word: u64, low: u8, high: u8| at_least(word, low) & !at_least(word, high + 1);
        let word = u64::from_le_bytes(self.bytes);
        let hex = (within(word, b'0', b'9') | within(word | (0x20 * EACH_BYTE), b'a', b'f')) & !word;
        (self.length == 0) | ((self.length == 8) & (hex == HIGH_BITS))
    }
}

/// The high bit of each byte says whether that byte of the word is `least` or more. This holds only for a
/// word of ASCII, so callers test the word's own high bits too.
#[inline]
fn at_least(word: u64, least: u8) -> u64 {
    word.wrapping_add(u64::from(0x80 - least) * EACH_BYTE) & HIGH_BITS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_agree_with_bytes() {
        for (at, byte) in (0..8).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte))) {
            let (mut bytes, mut hex) = (*b"90817263", *b"09afAF5c");
            (bytes[at], hex[at]) = (byte, byte);
            assert_eq!(Tail { bytes: hex, length: 8 }.is_hex_or_empty(), byte.is_ascii_hexdigit());
            for length in 1..=8 {
                let text = String::from_utf8_lossy(&bytes[8 - length..]);
                let expected = text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().unwrap());
                assert_eq!(Tail { bytes, length }.whole_number(), expected, "{text}");
            }
            assert_eq!(Tail { bytes, length: 0 }.whole_number().map(f64::to_bits), Some(f64::NAN.to_bits()));
        }
    }
}
