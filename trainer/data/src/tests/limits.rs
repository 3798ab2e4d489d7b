//! What is past a limit is refused, without being read to its end.

use super::*;
use crate::limits::*;

/// Unpacks to `start` and then 4 GiB of `byte`.
fn bomb(start: &[u8], byte: u8) -> Vec<u8> {
    [gzip(start), gzip(vec![byte; 1 << 22]).repeat(1 << 10)].concat()
}

#[test]
fn endless_lines() {
    let rows = "label:1 a:1\n".repeat(2000);
    assert_refused(bomb(b"", b'7'), "", &["line 1: longer than the limit of 16 MiB"]);
    assert_refused(bomb(rows.as_bytes(), b'7'), "", &["line 2001: longer than the limit of 16 MiB"]);
    assert_refused(
        bomb(b"a,label\n1,0\n\"", b'\n'),
        "--separator , --decimal point --dense a",
        &["line 3: longer"],
    );
    assert_refused(bomb(b"", 0), "", &["line 1", "binary"]);
}

#[test]
fn long_fields_and_names() {
    let long = "x".repeat(FIELD_BYTES + 1);
    assert_refused(
        format!("a,b,label\n1,x,0\n1,{long},1\n"),
        "--separator ,",
        &["line 3, column 2", "1 MiB"],
    );
    assert_refused(format!("label:1 a:{long}\n"), "--format slot:id", &["line 1, field 2", "1 MiB"]);
    assert_refused(
        format!("label:1 {}:1\n", &long[..SLOT_NAME_BYTES + 1]),
        "--format slot:id",
        &["field 2", "256 bytes"],
    );
}

#[test]
fn many_columns_slots_and_values() {
    assert_refused(
        ",".repeat(COLUMNS) + "1\n",
        "--format table --separator ,",
        &["line 1", "1048576 columns"],
    );
    let slots: String = (0..=SLOTS).map(|slot| format!("s{slot}:1 ")).collect();
    assert_refused(slots, "--format slot:id", &["line 1, field 10001", "10000 slots"]);
    assert_refused("1 1 99999999999 5\n", "--format multislot", &["line 1, field 3", "65535"]);
    let list = |values: usize| format!("a,label\n{},1\n", "x|".repeat(values));
    let words = "--format table --separator , --list-separator |";
    assert_eq!(read(list(VALUES_PER_SLOT), words).1[0].slots[0].len(), VALUES_PER_SLOT);
    assert_refused(list(VALUES_PER_SLOT + 1), words, &["line 2, column 1", "65535"]);
    assert_says(Sample::new("1 1\n").train("--slots 1..99999999999"), &["10000 slots"]);
}

#[test]
fn an_idx_file_is_read_only_as_far_as_its_header_says() {
    let sample = Sample::new("");
    let path = sample.0.path().join("train-images-idx3-ubyte");
    std::fs::write(&path, bomb(&[0, 0, 8, 2, 0, 0, 0, 1, 0, 0, 0, 1], 0)).unwrap();
    let options = DataOptions { data: Some(path.into()), ..sample.options("") };
    assert_says(crate::load_for_training(&options, None, Wanted::ByData), &["too long"]);
}
