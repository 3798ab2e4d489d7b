//! Seeded mutation of good files. Whatever comes of it is well-formed rows or an error that names the file,
//! and the same for any block size. `OARLOCK_FUZZ_ROUNDS` makes it run longer.

use oarlock_messages::UsageError;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

/// What a mutation may insert, between `~`s.
const PIECES: &[u8] =
    b"\"~\"\"~,~;~\t~ ~\n~\r~::~:~|~#~.~-~0~1~e9~\xff\xfe~\xef\xbb\xbf~\xc3~\xc2\xa0~\0~NA~label~65536~\
    18446744073709551616~null~[]";

/// Calls `check` with mutants of `good`.
fn mutate(good: &[u8], mut check: impl FnMut(&[u8])) {
    let mut random = ChaCha8Rng::seed_from_u64(good.len() as u64);
    let pieces: Vec<_> = PIECES.split(|&byte| byte == b'~').collect();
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
                _ => pieces[random.random_range(0..pieces.len())].to_vec(),
            };
            bytes.splice(start..end, replacement);
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&bytes)));
        assert!(outcome.is_ok(), "on the input {}", bytes.escape_ascii());
    }
}

/// The rows, or the error's message.
#[track_caller]
fn outcome(sample: &Sample, result: Result<(Schema, Source)>) -> Result<Vec<Row>, String> {
    let (schema, source) = result.map_err(|error| {
        let message = format!("{error:#}");
        // A panic on a reading thread shows as an error that has no file.
        let names_file = message.contains(sample.0.path().to_str().unwrap());
        assert!(names_file || error.is::<UsageError>(), "{message}");
        message
    })?;
    let rows = rows(&source, 3);
    assert!(schema.is_consistent());
    for row in &rows {
        assert_eq!((row.features.len(), row.slots.len()), (schema.width(), schema.slots()));
        assert!(row.features.iter().all(|value| !value.is_nan()));
        let classes = schema.class_names().len() as f32;
        assert!(row.target.is_none_or(|class| classes == 0.0 || (0.0..classes).contains(&class)));
    }
    Ok(rows)
}

fn trained(sample: &Sample, data: Result<TrainingData>) -> Result<Vec<Row>, String> {
    outcome(sample, data.map(|data| (data.schema, data.train)))
}

fn loaded(sample: &Sample, schema: &Schema, labelled: bool) -> Result<Vec<Row>, String> {
    outcome(sample, sample.load(schema, "", labelled).map(|source| (schema.clone(), source)))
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
                [trained(&sample, sample.train(words)), loaded(&sample, &schema, false)].map(Result::ok)
            });
            assert_eq!(whole, cut);
        });
    }
}

/// The last line of a file is mutated, and stands between good ones.
#[test]
fn a_damaged_line_is_named_or_harms_no_other() {
    let (mut refused, mut accepted) = (0, 0);
    for (good, words) in samples() {
        let line = good.lines().last().unwrap();
        let (above, below) =
            (format!("{good}{}", format!("{line}\n").repeat(9)), format!("\n{line}").repeat(3));
        let sample = Sample::new(format!("{above}{line}{below}"));
        let schema = sample.train(words).unwrap().schema;
        let mut expected = loaded(&sample, &schema, true).unwrap();
        let (last, _) = (expected.split_off(expected.len() - 3), expected.pop());
        mutate(line.as_bytes(), |damaged| {
            sample.write([above.as_bytes(), damaged, below.as_bytes()].concat());
            match loaded(&sample, &schema, true) {
                Ok(rows) => {
                    assert!(
                        rows.starts_with(&expected) && rows[expected.len()..].ends_with(&last),
                        "{rows:?}"
                    );
                    accepted += 1;
                }
                Err(message) => {
                    let first = above.lines().count() + 1;
                    let last = first + damaged.iter().filter(|byte| b"\r\n".contains(byte)).count();
                    let is_named =
                        |line| [',', ':'].iter().any(|end| message.contains(&format!("line {line}{end}")));
                    assert!((first..=last).any(is_named), "expected line {first} in: {message}");
                    refused += 1;
                }
            }
        });
    }
    assert!(refused > 0 && accepted > 0);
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
            let _ = loaded(&sample, &schema, true);
            let _ = trained(&sample, crate::load_for_continuing(&sample.options(words), schema));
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
        trained(&sample, crate::load_for_training(&options, None, Wanted::ByData)).ok()
    };
    let good = check(&images, &labels).unwrap();
    mutate(&images, |bytes| drop(check(bytes, &labels)));
    mutate(&labels, |bytes| drop(check(&images, bytes)));
    mutate(&gzip(images), |bytes| assert!(check(bytes, &labels).is_none_or(|rows| rows == good)));
}
