//! One value in its many spellings: gaps, keys, units and empty rows.

use super::*;

fn column(cells: &[&str]) -> String {
    let lines = cells.iter().enumerate().map(|(row, cell)| format!("{cell};{}\n", row % 2));
    format!("a;label\n{}", lines.collect::<String>())
}

#[test]
fn every_spelling_of_a_gap_is_an_empty_cell() {
    for gap in ["nan", "NaN", "-nan", "<NA>", "None", "NaT", "#DIV/0!", "-", "unknown"] {
        assert_eq!(
            read(column(&[gap, "1", gap, "4"]), "").1,
            read(column(&["", "1", "", "4"]), "").1,
            "{gap}"
        );
        let slots = |gap| read(format!("click:0 d:0.5 u:1\nclick:1 u:2 {gap}\nclick:0 d:1.5 u:1\n"), "").1;
        assert_eq!(slots(format!("d:{gap} u:{gap}")), slots(String::new()), "{gap}");
    }
    assert_eq!(read(column(&["None", "Some", "None"]), "").1[0].slots, [[key("a", "None")]]);
    assert_eq!(read("a,label\n1,None\n2,Mild\n3,nan\n", "").0.class_names(), ["Mild", "None"]);
}

#[test]
fn a_key_survives_being_saved_again() {
    let cases: [(&[&str], Option<&str>); 9] = [
        (&["107", "107.0", "107.00", "107,0", "1.07e2", "1.070000000000000000e+02"], Some("107")),
        (&["100000", "1e+05", "100000.0"], Some("100000")),
        (&["-3.0"], Some("-3")),
        (&["true", "True", "TRUE"], Some("true")),
        (&["", "NA", "nan", "<NA>"], None),
        (&["007"], Some("007")),
        (&["1e5"], Some("1e5")),
        (&["12e00003"], Some("12e00003")),
        (&["3.10"], Some("3.10")),
    ];
    for words in ["--sparse a", "--sparse a --list-separator |"] {
        let schema = read(column(&["1", "22"]), words).0;
        for (cells, text) in cases {
            for row in read_as(&schema, column(cells), "", true) {
                assert_eq!(row.slots[0], Vec::from_iter(text.map(|text| key("a", text))), "{cells:?}");
            }
        }
        for rounded in ["1.23457E+17", "1.2E+11", "1.2345678901234568e+17", "9007199254740992.0"] {
            assert_says(Sample::new(column(&[rounded])).load(&schema, "", true), &["line 2", "last digits"]);
        }
    }
    let schema = read(column(&["02134", "90210"]), "--sparse a").0;
    assert_eq!(read_as(&schema, column(&["2134.0"]), "", true)[0].slots, [[key("a", "02134")]]);
    assert_eq!(read("click:0 user:107.0\nclick:1 user:8.0\n", "").1[0].slots, [[107]]);
}

#[test]
fn a_schema_without_a_key_rule_hashes_cells_as_they_stand() {
    let stored = serde_json::to_string(&read(column(&["1", "22"]), "--sparse a").0).unwrap();
    let newer = r#","keys":"value","digits":[],"units":[]"#;
    assert!(stored.contains(newer));
    let schema = serde_json::from_str(&stored.replace(newer, "")).unwrap();
    let cells = ["107.0", "NA", "True", "1.23457E+17"];
    let keys: Vec<_> = read_as(&schema, column(&cells), "", true).iter().map(|row| row.slots[0][0]).collect();
    assert_eq!(keys, cells.map(|cell| key("a", cell)));
}

#[test]
fn amounts_may_have_a_unit() {
    let expected = read(column(&["1200.5", "-3", "7"]), "").1;
    for cells in [
        ["$1,200.50", "($3.00)", "$7"],
        ["1.200,50 €", "-3 €", "7 €"],
        ["1200.5%", "-3%", "7 %"],
        ["1200.5 kg", "-3kg", "7"],
    ] {
        assert_eq!(read(column(&cells), "").1, expected, "{cells:?}");
    }
    for (trained, new) in [("5 kg", "5 g"), ("5%", "0.05"), ("5%", "1")] {
        let schema = read(column(&[trained]), "").0;
        assert_says(Sample::new(column(&[new])).load(&schema, "", true), &["line 2", "an amount in"]);
    }
    let mixed = |odd: &str| {
        let cells: Vec<_> =
            (0..90).map(|n| if n % 5 == 0 { odd.into() } else { format!("{n} kg") }).collect();
        column(&cells.iter().map(String::as_str).collect::<Vec<_>>())
    };
    assert_refused(mixed("5 g"), "", &["several units"]);
    assert_refused(mixed("heavy"), "", &["amounts and words", "\"heavy\"", "--sparse"]);
}

#[test]
fn every_row_to_predict_on_is_kept() {
    let count = |schema: &Schema, text: &str| read_as(schema, text, "", false).len();
    for block in [1, 1 << 20] {
        tune(block, 2, usize::MAX);
        let two = read("a,b,label\n1,2,0\n3,4,1\n", "").0;
        assert_eq!(count(&two, "a,b\n,\n1,2\n,\n,\n3,4\n,\n"), 6);
        assert_eq!(count(&two, ",\n1,2\n,\n3,4\n"), 4);
        assert_eq!(count(&two, "a,b\n1,2\n\n3,4\n,\n,\n,\n"), 5);
        let one = read("a,label\n1,0\n3,1\n", "").0;
        assert_eq!(count(&one, "a\n\n1\n\n\"\"\n3\n\"\"\n\"\"\n\n"), 7);
        let town = read("town,label\nOslo,0\nRome,1\n", "").0;
        assert_eq!(count(&town, "town\nNew York\n#1\ntown\n\nSan Remo\n"), 5);
        let slots = read("click:0 u:1\nclick:1 u:2\n", "").0;
        assert_eq!((count(&slots, "u:1\n\nu:2\n\n"), count(&slots, "click:0 u:1\n\nclick:0\n")), (3, 2));
    }
    assert_eq!(read("#f00,1,0\nred,2,1\nblue,3,0\n", "").1.len(), 3);
}
