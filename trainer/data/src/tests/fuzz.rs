//! Seeded mutation of good files: whatever comes of it is rows or an error, and the same for any block
//! size. `OARLOCK_FUZZ_ROUNDS` makes it run longer.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const PIECES: [&[u8]; 28] = [
    b"\"",
    b"\"\"",
    b",",
    b";",
    b"\t",
    b" ",
    b"\n",
    b"\r",
    b"::",
    b":",
    b"|",
    b"#",
    b".",
    b"-",
    b"0",
    b"1",
    b"e9",
    b"\xff\xfe",
    b"\xef\xbb\xbf",
    b"\xc3",
    b"\xc2\xa0",
    b"\0",
    b"NA",
    b"label",
    b"65536",
    b"18446744073709551616",
    b"null",
    b"[]",
];

/// Calls `check` with mutants of `good`.
fn mutate(good: &[u8], mut check: impl FnMut(&[u8])) {
    let mut random = ChaCha8Rng::seed_from_u64(good.len() as u64);
    for _ in 0..settings::get("OARLOCK_FUZZ_ROUNDS").unwrap().unwrap_or(60) {
        let mut bytes = good.to_vec();
        for _ in 0..random.random_range(1..4) {
            let start = random.random_range(0..=bytes.len());
            let end = bytes.len().min(start + [0, 0, 1, 1, 3, 20, 999][random.random_range(0..7)]);
            let replacement = match random.random_range(0..6) {
                0 => Vec::new(),
                1 => vec![random.random()],
                2 => bytes[start..end].repeat(2),
                3 => vec![random.random_range(b'0'..=b'9')],
                _ => PIECES[random.random_range(0..PIECES.len())].to_vec(),
            };
            bytes.splice(start..end, replacement);
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&bytes)));
        assert!(outcome.is_ok(), "on the input {}", bytes.escape_ascii());
    }
}

/// The rows, if there are any. A panic on a reading thread shows as an error.
#[track_caller]
fn outcome(result: Result<(Schema, Source)>) -> Option<Vec<Row>> {
    let (schema, source) =
        result.inspect_err(|error| assert!(!format!("{error:#}").contains("a thread"))).ok()?;
    let rows = rows(&source, 3);
    assert!(schema.is_consistent());
    for row in &rows {
        assert_eq!((row.features.len(), row.slots.len()), (schema.width(), schema.slots()));
        assert!(row.features.iter().all(|value| !value.is_nan()));
    }
    Some(rows)
}

fn samples() -> [(String, &'static str); 8] {
    [
        (
            "id,tags,x,w,label\nu1,\"a|b\",1.5,1,yes\nu2,\"two\nlines\",,2,no\n# end\nu3,,-2,1,no\n".into(),
            "--list-separator | --weight w",
        ),
        ("Title\na;b;label\n1,5;1.250;0\n2;NA;1\n\n3,25;7;1\n".into(), ""),
        ("1::x::0\n2:: \"y::z\" ::1\n3::x::1\n".into(), ""),
        ("# a b c\n 1  \"x y\"\t0\n2 z 1 \n3 z 1\n".into(), ""),
        (criteo(3), ""),
        ("1 1 2 0.5 1.5 2 17 42 0\n1 0 2 1.5 2.5 0 1 9\n1 1 2 0.5 3.5 1 7 1 0\n".into(), "--padding-id 0"),
        ("click:1 d:0.5 d:1.5 2:17 w:1\nclick:0 3:9 2:4 2:5 w:2\n".into(), "--weight w"),
        ("1 1 1700:2 4200:2 900:3\n1 0 800:3\n".into(), "--format id:slot"),
    ]
}

#[test]
fn text_formats() {
    for (good, words) in samples() {
        let sample = Sample::new(&good);
        let schema = sample.train(words).unwrap().schema;
        mutate(good.as_bytes(), |bytes| {
            sample.write(bytes);
            let [whole, cut] = [(1 << 16, usize::MAX), (9, 0)].map(|(block, kept)| {
                tune(block, 1, kept);
                let predicted = sample.load(&schema, "", false).map(|source| (schema.clone(), source));
                (outcome(sample.train(words).map(|data| (data.schema, data.train))), outcome(predicted))
            });
            assert_eq!(whole, cut);
        });
    }
}

#[test]
fn stored_schemas() {
    for (good, words) in samples() {
        let sample = Sample::new(good);
        mutate(&serde_json::to_vec(&sample.train(words).unwrap().schema).unwrap(), |bytes| {
            let Some(schema) = serde_json::from_slice(bytes).ok().filter(Schema::is_consistent) else {
                return;
            };
            assert_eq!(schema.dense_names().len(), schema.width());
            outcome(sample.load(&schema, "", true).map(|source| (schema.clone(), source)));
            outcome(
                crate::load_for_continuing(&sample.options(words), schema)
                    .map(|data| (data.schema, data.train)),
            );
        });
    }
}

#[test]
fn idx_and_gzip() {
    let images = [0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 9, 8, 7, 6];
    let labels = [0, 0, 8, 1, 0, 0, 0, 2, 0, 1];
    let sample = Sample::new("");
    let options = DataOptions { data: Some(sample.0.path().into()), ..sample.options("") };
    let check = |images: &[u8], labels: &[u8]| {
        std::fs::write(sample.0.path().join("train-images-idx3-ubyte"), images).unwrap();
        std::fs::write(sample.0.path().join("train-labels-idx1-ubyte"), labels).unwrap();
        outcome(
            crate::load_for_training(&options, None, Wanted::ByData).map(|data| (data.schema, data.train)),
        )
    };
    let good = check(&images, &labels).unwrap();
    mutate(&images, |bytes| drop(check(bytes, &labels)));
    mutate(&labels, |bytes| drop(check(&images, bytes)));
    mutate(&gzip(images), |bytes| assert!(check(bytes, &labels).is_none_or(|rows| rows == good)));
}
