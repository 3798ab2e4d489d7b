//! A damaged Parquet file is an error or other values, and never a panic or a huge allocation.

use parquet::basic::Compression;
use parquet::file::properties::{WriterProperties, WriterVersion};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::frames::{customers, parquet};
use super::*;

/// The largest `i32`, as Thrift writes it.
const HUGE: [u8; 5] = [0xfe, 0xff, 0xff, 0xff, 0x0f];

fn files() -> [Vec<u8>; 3] {
    let (frame, plain) = (customers().0, WriterProperties::builder);
    let deltas = plain().set_writer_version(WriterVersion::PARQUET_2_0).set_dictionary_enabled(false);
    [plain(), plain().set_compression(Compression::SNAPPY), deltas].map(|it| parquet(&frame, it.build()))
}

#[test]
fn random_damage_is_survived() {
    let (mut random, mut refused) = (ChaCha8Rng::seed_from_u64(1), 0);
    let rounds = 200;
    for whole in files() {
        let sample = Sample::new(&whole);
        let schema = sample.train("").unwrap().schema;
        for round in 0..rounds {
            let (mut bytes, at) = (whole.clone(), random.random_range(5..whole.len() - HUGE.len()));
            match round % 4 {
                0 => bytes.truncate(at),
                1 => bytes[at] ^= 1 << random.random_range(0..8),
                2 => bytes[at..at + HUGE.len()].copy_from_slice(&HUGE),
                _ => bytes[at..at + 4].fill_with(|| random.random()),
            }
            sample.write(bytes);
            match sample.load(&schema, "", true) {
                Ok(source) => assert!(round % 4 != 0 && source.whole().unwrap().rows <= 60),
                Err(error) => {
                    let message = format!("{error:#}");
                    assert!(message.contains("sample") && !message.contains("thread"), "{message}");
                    refused += 1;
                }
            }
        }
    }
    assert!(refused > rounds, "{refused}");
}

#[test]
fn a_page_cannot_ask_for_more_memory_than_its_column_has() {
    let [_, whole, _] = files();
    // The first page is a dictionary. Its header has three numbers, and then a struct with the count of entries.
    let fields = (4..).filter(|&at| whole[at] == 0x15).take(4).collect::<Vec<_>>();
    for start in [fields[1] + 1, fields[3] + 1] {
        let end = (start..).find(|&at| whole[at] < 0x80).unwrap() + 1;
        let mut bytes = [&whole[..start], &HUGE, &whole[end..]].concat();
        bytes.drain(100..100 + bytes.len() - whole.len());
        assert_says(Sample::new(bytes).train(""), &["sample: ", "damaged", "page at byte 4"]);
    }
}
