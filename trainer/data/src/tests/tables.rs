//! Sparse columns in tables, and Criteo's format.

use super::*;

const FILMS: &str = "User ID,genres,age,label\nu1,Drama|Crime,30,1\nu2,,40,0\nü3,Drama,50,1\nu1,?,60,0\n";

fn films() -> Vec<Row> {
    let (user, genre) = (|text| key("user id", text), |text| key("genres", text));
    vec![
        row(1.0, &[30.0], &[&[user("u1")], &[genre("Drama"), genre("Crime")]]),
        row(0.0, &[40.0], &[&[user("u2")], &[]]),
        row(1.0, &[50.0], &[&[user("ü3")], &[genre("Drama")]]),
        row(0.0, &[60.0], &[&[user("u1")], &[genre("?")]]),
    ]
}

#[test]
fn keys_are_those_of_the_manual() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/data.md")).unwrap();
    let table = manual.lines().skip_while(|line| *line != "| Column | Cell | Key |").skip(2);
    let vectors: Vec<_> = table.take_while(|line| !line.is_empty()).collect();
    assert!(vectors.len() >= 5);
    for vector in vectors {
        let cells: Vec<_> = vector.split('|').map(|cell| cell.trim().trim_matches('`')).collect();
        let (_, rows) = read(format!("{},label\n{},1\n", cells[1], cells[2]), "--sparse 1");
        assert_eq!(rows[0].slots, [[cells[3].parse::<u64>().unwrap()]], "{vector}");
    }
}

#[test]
fn keys_do_not_depend_on_how_the_table_was_saved() {
    let quote = |line: &str| format!("\"{}\"\r\n", line.replace(',', "\", \""));
    let variants: [Vec<u8>; 9] = [
        FILMS.into(),
        FILMS.replace("User ID,genres", "user_id,GENRES").into(),
        FILMS.replace(',', " ; ").replace('|', " | ").into(),
        FILMS.replace(',', "::").into(),
        FILMS.replace("Crime", "Crime|").replace('ü', "u\u{308}").replace("u2", "\u{ff55}2").into(),
        FILMS.lines().map(quote).collect::<String>().into(),
        encoding_rs::WINDOWS_1252.encode(FILMS).0.into(),
        format!("\u{feff}{FILMS}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("\u{feff}{FILMS}\u{feff}User ID,genres,age,label\n\u{1a}").into(),
    ];
    for variant in variants {
        assert_eq!(read(&variant, "--list-separator |").1, films(), "{}", variant.escape_ascii());
    }
}

#[test]
fn new_data_gets_the_training_columns_keys() {
    let schema = read(FILMS, "--list-separator |").0;
    let schema: Schema = serde_json::from_str(&serde_json::to_string(&schema).unwrap()).unwrap();
    assert_eq!(schema.slot_names(), ["User ID", "genres"]);
    assert_eq!(read_as(&schema, FILMS.split_once('\n').unwrap().1, "", true), films());
    let reordered = "note,AGE,genres,user-id\nx,30,Drama|Crime,u1\ny,40,,u2\n";
    assert_eq!(read_as(&schema, reordered, "", false), unlabelled(&films()[..2]));
}

#[test]
fn columns_with_one_name_have_keys_of_their_own() {
    let (_, rows) = read("id,ID,label\nx,x,1\n", "");
    assert_eq!(rows[0].slots, [[key("id", "x")], [key("id #2", "x")]]);
}

#[test]
fn quotes_keep_separators_quotes_and_line_breaks() {
    let table = "a,label\n \"x, \"\"y\"\"\r\nz\" ,0\n\"Weird Al\" Y,1\n5\" nail,0\n";
    let keys: Vec<_> = read(table, "").1.iter().map(|row| row.slots[0][0]).collect();
    assert_eq!(keys, ["x, \"y\"\nz", "\"Weird Al\" Y", "5\" nail"].map(|text| key("a", text)));
    assert_refused("a,label\n\"open,0\nb,1\n\"c\"d,0\n", "", &["line 2, column 1", "a quote opens here"]);
}

#[test]
fn a_stray_word_does_not_make_a_column_sparse() {
    for (rows, stray) in [(2, 0), (30, 29), (1500, 1400)] {
        let cell = |row: usize| if row == stray { "oops".into() } else { row.to_string() };
        let table: String = (0..rows).map(|row| format!("x,{},{}\n", cell(row), row % 2)).collect();
        let place = format!("line {}, column 2 (\"b\")", stray + 2);
        assert_refused(format!("a,b,label\n{table}"), "", &[&place, "\"oops\"", "--sparse"]);
        assert_eq!(read(format!("a,b,label\n{table}"), "--sparse b").0.slots(), 2);
    }
}

#[test]
fn a_column_is_judged_by_its_values_however_late_they_come() {
    let table = format!("a,b,c,label\n{}{}", "1,,,0\n".repeat(1200), "2,x,7,1\n3,y,8,1\n");
    let (schema, _) = read(table, "");
    assert_eq!((schema.slot_names(), schema.dense_names()), (vec!["b"], vec!["a".into(), "c".into()]));
    assert_eq!(read("doors,label\n2,0\n4,1\n5more,0\n5more,1\n", "").0.slots(), 1);
}

#[test]
fn a_table_of_words_keeps_its_first_row() {
    let body = "red,round,yes\ngreen,long,no\nred,long,yes\n";
    assert_eq!(read(body, "").1.len(), 3);
    let (schema, rows) = read(format!("colour,shape,ripe\n{body}"), "");
    assert_eq!((schema.slot_names(), rows.len()), (vec!["colour", "shape"], 3));
    assert_eq!(read_as(&read(body, "").0, "blue,flat\npink,oval\n", "", false).len(), 2);
}

#[test]
fn a_closing_full_stop_and_a_title_do_not_keep_test_data_out() {
    let test = "|1x3 Cross validator\n25, Private, <=50K.\n38, ?, >50K.\n\n";
    for positive in ["", "--positive >50K", "--positive >50K,>50K."] {
        let schema = read("39, State-gov, >50K\n50, Private, <=50K\n", &format!("--sparse 1,2 {positive}")).0;
        let expected = [
            row(0.0, &[], &[&[key("1", "25")], &[key("2", "Private")]]),
            row(1.0, &[], &[&[key("1", "38")], &[key("2", "?")]]),
        ];
        assert_eq!(read_as(&schema, test, "", true), expected);
    }
}

#[test]
fn a_separator_that_was_given_is_tried_on_new_data() {
    let (schema, rows) = read("a^^b^^label\n1^^x^^0\n2^^y^^1\n", "--separator ^^");
    assert_eq!(read_as(&schema, "a^^b^^label\n1^^x^^0\n2^^y^^1\n", "", true), rows);
}

#[test]
fn a_model_of_numbers_names_every_text_column() {
    let sample = Sample::new("a,b,c,d,e,label\nx,1,y,z,w,0\n");
    let load = |words, wanted| crate::load_for_training(&sample.options(words), None, wanted);
    assert_says(load("", Wanted::Dense), &["\"a\", \"c\", \"d\", \"e\"", "--ignore 1,3..5", "--model ctr"]);
    assert_says(load("--sparse b", Wanted::Dense), &["--sparse needs --model ctr"]);
    assert_says(load("--ignore 1,3..5", Wanted::Ctr), &["--sparse"]);
}

#[test]
fn criteo_has_named_columns_missing_values_and_negative_integers() {
    let (schema, rows) = read(criteo(10), "");
    assert_eq!((schema.width(), schema.slots(), schema.label_name()), (13, 26, Some("label")));
    // The fourth integer is missing here. Its other values are 3 * line - 2, on lines 0, 2..5 and 7..9.
    assert_eq!(rows[1].features[..5], [-2.0, -1.0, 0.0, 12.25, 2.0]);
    assert_eq!(rows[1].slots[2..4], [vec![key("C3", "a0000003")], vec![]]);
    assert_eq!(rows[1].target, Some(1.0));

    let chosen = read(criteo(10), "--format criteo --sparse I1..I3 --ignore C2..C26,14").0;
    assert_eq!((chosen.width(), chosen.slot_names()), (9, vec!["I1", "I2", "I3", "C1"]));
}

#[test]
fn criteo_reads_alike_with_commas_a_header_or_no_label() {
    let (schema, rows) = read(criteo(10), "");
    let names = ["label".into()].into_iter().chain(schema.dense_names());
    let header =
        names.chain(schema.slot_names().into_iter().map(String::from)).collect::<Vec<_>>().join("\t");
    let with_header = format!("{header}\n{}", criteo(10));
    for (text, words) in
        [(&criteo(10).replace('\t', ","), ""), (&with_header, ""), (&with_header, "--format criteo")]
    {
        assert_eq!(read(text, words).1, rows);
        assert_eq!(read_as(&schema, text, words, true), rows);
    }
    let test: String = criteo(10).lines().map(|line| format!("{}\n", &line[2..])).collect();
    assert_eq!(read_as(&schema, &test, "", false), unlabelled(&rows));
    assert_eq!(read_as(&schema, test + &"\t".repeat(38), "", false).len(), 11);
}

#[test]
fn plain_lines_read_as_padded_and_quoted_ones_do() {
    let numbers =
        ["0", "-0", "007", "99999999", "123456789", "16777217", "-12", "", "1.5", "2e3", "NA", "+4"];
    let ids = ["", "a", "0123abcd", "#1234567", "0123456789abcdefg", "NA", &"long".repeat(40)];
    let line = |n: usize| {
        format!("{},{},{},{}\n", ids[n % 7], numbers[n % 12], ids[n % 5], ["0", "1", "", "1.0", "1"][n % 5])
    };
    let table = format!("a,b,c,label\n{}", (0..84).map(line).collect::<String>()).repeat(2);
    for (text, words) in [(table, "--sparse a,c"), (criteo(40).replace('\t', ","), "")] {
        let digest = |text: &str| Sample::new(text).train(words).unwrap().train.digest();
        let quoted = text.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).collect();
        for variant in [text.replace(',', ", "), quoted] {
            assert_eq!(read(&text, words).1, read(&variant, words).1);
            assert_eq!(digest(&text), digest(&variant));
        }
    }
}

#[test]
fn a_folder_may_start_with_a_licence_and_a_file_of_no_rows() {
    let sample = Sample::new(FILMS);
    std::fs::write(sample.0.path().join("LICENSE.txt"), "Version 2.0, January 2004\n").unwrap();
    std::fs::write(sample.0.path().join("part"), FILMS.lines().next().unwrap()).unwrap();
    let options = DataOptions {
        data: Some(sample.0.path().into()),
        ..sample.options("--list-separator | --scale none")
    };
    assert_eq!(rows(&crate::load_for_training(&options, None, Wanted::Ctr).unwrap().train, 9), films());
}

#[test]
fn a_bad_criteo_line_gets_its_line_and_field() {
    let cases = [
        ("\ta0000019\n", "\n", "line 1, field 40 (\"C26\"): expected 40 fields, found 39"),
        ("a0000019\n", "a0000019\tff\n", "line 1, field 41: expected 40 fields"),
        ("\t-1\t", "\tx\t", "line 2, field 3 (\"I2\"): expected a number"),
        ("\t-1\t", "\t1.250\t", "line 2, field 3 (\"I2\"): \"1.250\" may have decimals or thousands"),
        ("a0000001", "a00000g1", "line 1, field 16 (\"C2\"): expected an id"),
        ("a0000001", "10000000000000000", "line 1, field 16 (\"C2\"): expected an id"),
    ];
    for (good, bad, message) in cases {
        for words in ["", "--format criteo"] {
            assert_refused(criteo(4).replacen(good, bad, 1), words, &[message]);
        }
    }
}
