//! Rows do not depend on blocks, threads, or whether they were kept.

use super::*;

fn table() -> String {
    let note = |row: usize| ["plain", "\"two\r\nlines; \"\"so\"\"\"", "", "größe|x", "5\" \u{20ac}"][row % 5];
    // Only the last row shows that the comma is the decimal mark.
    let amount = |row: usize| if row == 59 { "0,5".into() } else { format!("{},125", row * row + 1) };
    let line =
        |row: usize| format!("{};{};{};{}\r\n", note(row), amount(row), row % 3, ["no", "yes"][row / 40]);
    format!("Title\r\nnote;amount;w;label\r\n{}", (0..60).map(line).collect::<String>())
}

#[test]
fn every_way_of_reading_gives_the_same_rows_statistics_and_digest() {
    let utf16 = format!("\u{feff}{}", table()).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows = encoding_rs::WINDOWS_1252.encode(&table()).0.into_owned();
    let pairs: String =
        (0..60).map(|n| format!("click:{} d:{n}.5 {}:{n} 1:{}\n", n % 2, n % 7, n * 91)).collect();
    let samples = [
        (vec![table().into(), gzip(table()), utf16, windows], "--list-separator | --weight w"),
        (vec![criteo(60).into(), [gzip(&criteo(60)[..999]), gzip(&criteo(60)[999..])].concat()], ""),
        (vec![pairs.replace('\n', "\r").into(), pairs.into()], ""),
    ];
    for (files, words) in samples {
        let mut expected = None;
        for sample in files.iter().map(Sample::new) {
            for (block, threads, kept, window) in
                [(1 << 20, 1, usize::MAX, 60), (1, 3, 0, 7), (37, 2, 900, 1), (700, 4, usize::MAX, 99)]
            {
                tune(block, threads, kept);
                let TrainingData { schema, train, .. } = sample.train(words).unwrap();
                assert_eq!(matches!(train.store, crate::source::windows::Store::Kept(_)), kept == usize::MAX);
                let found =
                    (rows(&train, window), serde_json::to_string(&schema.input).unwrap(), train.digest());
                assert_eq!(found.0.len(), 60);
                assert_eq!(split(&train.into_own_rows().unwrap()), found.0);
                assert_eq!(*expected.get_or_insert_with(|| found.clone()), found);
            }
        }
    }
}

#[test]
fn the_first_fault_is_reported_with_its_line_wherever_blocks_end() {
    let damaged = table().replace("2501,125", "oops").replace("3026,125", "later");
    for block in [1, 50, 1 << 20] {
        tune(block, 3, 0);
        assert_refused(&damaged, "", &["line 63, column 2 (\"amount\")", "oops"]);
    }
}

#[test]
fn the_digest_notices_any_change() {
    let digest = |text: &str, words| Sample::new(text).train(words).unwrap().train.digest();
    let digests = [
        digest("click:0 a:1 b:2 d:0.5\nclick:1 a:3\n", ""),
        digest("click:0 a:1 b:2 d:0.5\nclick:1 b:3\n", ""),
        digest("click:0 a:1 b:2 d:0.5\nclick:1 a:4\n", ""),
        digest("click:1 a:1 b:2 d:0.5\nclick:0 a:3\n", ""),
        digest("click:0 a:1 b:2 d:0.5\nclick:1 a:3 d:0.5\n", ""),
        digest("click:0 a:1 b:2 d:0.5\nclick:1 a:3\n", "--scale log"),
        digest("click:0 a:1 b:2 d:0.5\nclick:1 a:3\n", "--positive 0"),
    ];
    assert_eq!(digests.iter().collect::<std::collections::HashSet<_>>().len(), digests.len());
}

#[test]
fn a_file_that_changes_between_epochs_is_an_error() {
    let line_bytes = "1,0\n".len();
    tune(2 * line_bytes, 2, 0);
    let text = "1,0\n2,1\n3,0\n4,1\n";
    for changed in [text.replace('3', "5"), text.replace('3', "x"), text.repeat(2), text[..8].into()] {
        let sample = Sample::new(text);
        let source = sample.train("").unwrap().train;
        sample.write(text);
        assert_eq!(rows(&source, 3).len(), 4);
        sample.write(changed);
        assert_says(source.windows(1).collect::<Result<Vec<_>>>(), &["sample has changed"]);
    }
}

#[cfg(unix)]
#[test]
fn a_pipe_can_be_read_again() {
    use std::os::fd::AsRawFd;

    tune(500, 2, 0);
    let (reader, mut writer) = std::io::pipe().unwrap();
    let feeder = std::thread::spawn(move || writer.write_all(criteo(400).as_bytes()));
    let mut options = Sample::new("").options("--scale none");
    options.data = Some(format!("/dev/fd/{}", reader.as_raw_fd()).into());
    let source = crate::load_for_training(&options, None, Wanted::ByData).unwrap().train;
    feeder.join().unwrap().unwrap();
    let expected = read(criteo(400), "").1;
    assert_eq!([rows(&source, 64), rows(&source, 400)], [expected.clone(), expected]);
}

#[test]
fn scaling_is_exact_beside_a_large_mean() {
    let sample = Sample::new("a,label\n16777214,0\n16777216,1\n");
    assert_eq!(sample.train("").unwrap().train.whole().unwrap().features, [-1.0, 1.0]);
}
