use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use xxhash_rust::xxh3::xxh3_64;

use crate::common::*;
use crate::saves::FORMAT_1;

#[test]
fn every_cut_and_every_flipped_bit_is_an_error() {
    for len in 0..FORMAT_1.len() {
        fails(table().load(&FORMAT_1[..len]), "cut short");
    }
    for bit in 0..8 * FORMAT_1.len() {
        let mut bytes = FORMAT_1.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        // A shard checks the others' rows too.
        fails(table().load_shard(&bytes[..], bit % 3, 3), "saved table");
    }
    fails(table().load(&FORMAT_1.repeat(2)[..]), "more bytes follow");
}

fn with_valid_checksums(mut bytes: Vec<u8>) -> Vec<u8> {
    for end in [HEADER_BYTES - 8, bytes.len() - 8] {
        let checksum = xxh3_64(&bytes[..end]);
        bytes[end..end + 8].copy_from_slice(&checksum.to_le_bytes());
    }
    bytes
}

fn with_word(mut bytes: Vec<u8>, index: usize, word: u32) -> Vec<u8> {
    bytes[4 * index..][..4].copy_from_slice(&word.to_le_bytes());
    with_valid_checksums(bytes)
}

#[test]
fn absurd_fields_are_errors() {
    for (index, word, message) in [
        (2, 2, "has format 2"),
        (3, 9, "unknown kind"),
        (5, u32::MAX, "cut short"),
        (6, u32::MAX, "embedx holds at most"),
        (7, u32::MAX, "do not fit together"),
        (9, 0, "newer than the table"),
        (11, f32::NAN.to_bits(), "must be finite"),
        (21, u32::MAX, "out of order"),
    ] {
        fails(table().load(&with_word(FORMAT_1.to_vec(), index, word)[..]), message);
    }
}

#[test]
fn a_mutated_save_fails_or_gives_a_table_that_works() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut loaded = 0;
    for _ in 0..2000 {
        let mut bytes = FORMAT_1.to_vec();
        for _ in 0..random.random_range(1..4) {
            let words = [0, 1, u32::MAX, 1 << 31, f32::INFINITY.to_bits(), random.random()];
            let (index, word) =
                (random.random_range(0..bytes.len() / 4), random.random_range(0..words.len()));
            bytes = with_word(bytes, index, words[word]);
        }
        if random.random_ratio(1, 8) {
            bytes.resize(random.random_range(HEADER_BYTES + 8..2 * bytes.len()), 0);
            bytes = with_valid_checksums(bytes);
        }
        let Ok(table) = tiers()[0].clone().max_keys(3).build().unwrap().load(&bytes[..]) else { continue };
        loaded += 1;
        assert_eq!(keys_of(&table, every_key()).len() as u64, table.len());
        train(&table, None, &clicked([0, 77]));
        table.shrink().unwrap();
        assert_eq!(crate::common::table().load(&saved(&table)[..]).unwrap().len(), table.len());
    }
    assert!((200..1800).contains(&loaded), "{loaded}");
}
