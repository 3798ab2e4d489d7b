//! `multislot`, `slot:id` and `id:slot`.

use super::*;

const MULTISLOT: &str = "1 1 2 0.5 -1 2 17 42 1 0\n1 0 2 1.5 2.5 0 1 901\n1 1 2 2.5 3 1 17 0\n";
const SLOT_ID: &str =
    "click:1 d:0.5 d:-1 2:17 10:0 2:42\n10:901 d:1.5 click:0 d:2.5\nclick:1 d:2.5 d:3 2:17\n";
const ID_SLOT: &str = "1 0.5:d -1:d 17:2 42:2 0:10\n0 1.5:d 2.5:d 901:10\n1 2.5:d 3:d 17:2\n";

fn expected() -> Vec<Row> {
    vec![
        row(1.0, &[0.5, -1.0], &[&[17, 42], &[0]]),
        row(0.0, &[1.5, 2.5], &[&[], &[901]]),
        row(1.0, &[2.5, 3.0], &[&[17], &[]]),
    ]
}

fn with_prefix(prefix: &str, text: &str) -> String {
    text.lines().map(|line| format!("{prefix}{line}\n")).collect()
}

#[test]
fn each_format_is_guessed_and_gives_the_same_rows() {
    let samples = [
        (MULTISLOT.to_owned(), "multislot"),
        (SLOT_ID.to_owned(), "slot:id"),
        (SLOT_ID.replace("click", "label"), "slot:id"),
        (ID_SLOT.to_owned(), "id:slot"),
        (with_prefix("1 ", ID_SLOT), "id:slot"),
        (with_prefix("request-7\t1 ", ID_SLOT), "id:slot"),
    ];
    for (text, format) in samples {
        let untidy = format!("\u{feff}# exported\r\n\r\n{}", text.replace(' ', " \t").replace('\n', " \r\n"));
        for words in [String::new(), format!("--format {format}")] {
            assert_eq!(read(&text, &words).1, expected(), "{text}");
            assert_eq!(read(gzip(&untidy), &words).1, expected(), "{text}");
        }
    }
}

#[test]
fn the_label_is_found_where_paddle_puts_it() {
    let (schema, rows) = read("0:1 7001:408 7002:3\n1:1 7003:3\n", "");
    assert_eq!((schema.label_name(), schema.slot_names()), (Some("1"), vec!["3", "408"]));
    assert_eq!(rows, [row(0.0, &[], &[&[7002], &[7001]]), row(1.0, &[], &[&[7003], &[]])]);
    assert_eq!(read("1 1 1 0 1 7\n1 1 1 1 2 8 9\n", "").0.label_name(), Some("2"));
    assert_eq!(read("2 5 6 1 0\n1 7 1 1\n", "").0.label_name(), Some("2"));
    assert_eq!(read("click:0 dense_feature:0 1:7\nclick:1 dense_feature:3 1:8\n", "").0.width(), 1);
}

#[test]
fn tables_are_not_taken_for_slots() {
    for table in
        ["1 0 1 0\n0 1 1 1\n1 1 0 0\n0 0 0 1\n", "time label\n12:30 1\n13:10 0\n", "3,12:30,1\n4,13:10,0\n"]
    {
        assert!(read(table, "").0.format().is_table(), "{table}");
    }
    assert_refused("1 3:4 5:6\n0 7:8 9:2\n", "", &["--format slot:id or --format id:slot"]);
}

#[test]
fn options_name_slots() {
    let (schema, rows) = read(MULTISLOT, "--slots y,d,C1..C2 --label y --ignore C2..C9");
    assert_eq!((schema.dense_names(), schema.slot_names()), (vec!["d[0]".into(), "d[1]".into()], vec!["C1"]));
    assert_eq!(rows[0], row(1.0, &[0.5, -1.0], &[&[17, 42]]));
    assert_eq!(read(SLOT_ID, "--slots 1..3").1[0], row(1.0, &[], &[&[], &[17, 42], &[]]));
    let rows = read("y:a w:2 n:3 s:4\ny:b w:0.5 s:5\n", "--label y --positive a --weight w --dense n").1;
    assert_eq!(rows[1], Row { weight: Some(0.5), ..row(0.0, &[3.0], &[&[5]]) });
    assert_refused(SLOT_ID, "--sparse 1", &["no slot \"1\""]);
}

#[test]
fn zero_is_a_key_unless_it_is_the_padding_id() {
    for text in [MULTISLOT, SLOT_ID, ID_SLOT] {
        let (schema, rows) = read(text, "--padding-id 0");
        assert_eq!(rows[0].slots, [vec![17, 42], vec![]]);
        assert_eq!(rows[1].target, Some(0.0));
        assert_eq!(read_as(&schema, text, "", true), rows);
    }
}

#[test]
fn ids_use_all_64_bits() {
    let ids = [0, 5, (1 << 32) + 5, 1 << 53, (1 << 53) + 1, 1 << 63, u64::MAX];
    for pattern in ["1 1 1 ID\n", "label:1 s:ID\n", "1 ID:s\n"] {
        let text: String = ids.iter().map(|id| pattern.replace("ID", &id.to_string())).collect();
        assert_eq!(read(&text, "").1, ids.map(|id| row(1.0, &[], &[&[id]])));
        for bad in ["18446744073709551616", "-3", "1.5", "1e3", "0x10", "seven"] {
            assert_refused(
                text.clone() + &pattern.replace("ID", bad),
                "",
                &["line 8, field ", "expected an id", bad],
            );
        }
    }
}

#[test]
fn a_malformed_line_gets_its_line_and_field() {
    let cases = [
        (MULTISLOT, "1 1 2 0.5 1.5 1 7", "field 8: expected 4 slots, found 3"),
        (MULTISLOT, "1 1 2 0.5 1.5 1 7 2 8", "field 10: expected 2 values in slot 4"),
        (MULTISLOT, "1 1 2 0.5 1.5 1 7 1 8 1 9", "field 11: expected 4 slots, found more"),
        (MULTISLOT, "1 1 2 0.5 1.5 x 7 1 8", "field 6: expected the number of values in slot 3"),
        (MULTISLOT, "0 2 0.5 1.5 1 7 1 8", "field 9: expected a label"),
        (SLOT_ID, "2:5", "field 2: expected a label in slot \"click\""),
        (SLOT_ID, "click:1 click:0", "field 2: slot \"click\": expected one label"),
        (SLOT_ID, "click:1 17", "field 2: expected slot:id, found \"17\""),
        (SLOT_ID, "click:1 2:510:7", "field 2: expected slot:id"),
        (SLOT_ID, "click:1 2:", "field 2: slot \"2\": expected an id"),
        (SLOT_ID, "click:1 d:0.5", "field 3: expected 2 values in slot \"d\""),
        (SLOT_ID, "click:1 d:0.5 d:inf", "field 3: slot \"d\": expected a finite number"),
        (ID_SLOT, "1 17 5:2", "field 4: expected a label"),
        (ID_SLOT, "1 5:", "field 2: expected id:slot"),
    ];
    for (good, bad, message) in cases {
        assert_refused(format!("{good}\n{bad}\n"), "", &[&format!("line 5, {message}")]);
    }
}

#[test]
fn new_data_may_lack_the_label_add_slots_or_change_format() {
    let schema = read(SLOT_ID, "").0;
    let schema: Schema = serde_json::from_str(&serde_json::to_string(&schema).unwrap()).unwrap();
    assert_eq!(read_as(&schema, with_prefix("new:5 ", SLOT_ID), "", true), expected());
    assert_eq!(read_as(&schema, MULTISLOT, "--format multislot --slots click,d,2,10", true), expected());
    assert_eq!(read_as(&schema, ID_SLOT, "--format id:slot", false), unlabelled(&expected()));
    assert_says(Sample::new(ID_SLOT).load(&schema, "", false), &["none of the model's slots", "--format"]);

    let without_label: String = MULTISLOT.lines().map(|line| format!("{}\n", &line[4..])).collect();
    assert_eq!(read_as(&read(MULTISLOT, "").0, without_label, "", false), unlabelled(&expected()));
}

#[test]
fn a_slot_may_first_appear_at_the_end() {
    tune(256, 2, usize::MAX);
    let rows = read("click:0 a:1\n".repeat(2000) + "click:1 late:9\n", "").1;
    assert_eq!(rows[2000], row(1.0, &[], &[&[], &[9]]));
}
