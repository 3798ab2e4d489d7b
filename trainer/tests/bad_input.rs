//! Bad options and bad files get a message that says where, and what was expected.

mod common;

use common::{Scratch, gzip, points, weights_file};

#[test]
fn senseless_options_are_usage_errors() {
    let scratch = Scratch::with_points();
    let cases = [
        ("--optimizer adam --momentum 0.9", "--momentum"),
        ("--lr nan", "--lr"),
        ("--lr -1", "--lr"),
        ("--clip-norm 0", "--clip-norm"),
        ("--batch 0", "--batch"),
        ("--merge-steps 0", "--merge-steps"),
        ("--places 0", "--places"),
        ("--places 100000", "--places"),
        ("--threads 100000", "--threads"),
        ("--model mlp:0", "layer width"),
        ("--model mlp:99999999999", "layer width"),
        ("--model forest", "mlp:256,128"),
        ("--no-fuse --bucket-bytes 8", "--bucket-bytes"),
        ("--overwrite", "--out"),
        ("--loss mse --positive 1", "--positive"),
        ("--label a", "--data"),
        ("--data data.csv --label a --label b", "--label cannot be given more than once"),
        ("--data data.csv --data other.csv", "one folder"),
        ("--data data.csv --dense a --ignore 1", "both --dense and --ignore"),
        ("--data data.csv --weight label", "both the label and --weight"),
        ("--data data.csv --ignore b..a", "backwards"),
    ];
    for (options, part) in cases {
        scratch.fails(&format!("train {options}"), 2, &[part]);
    }
    scratch.fails("launch --ranks 1 -- train --data data.csv --label a --label b", 2, &["more than once"]);
    scratch.fails("graph --out step.png", 2, &[".dot"]);
    if cfg!(target_os = "linux") {
        scratch.fails("train --model mlp:65536,65536,65536 --places 256", 2, &["GB of memory"]);
    }
}

#[test]
fn a_bad_table_is_located() {
    let scratch = Scratch::new();
    let cases: &[(&str, &str, &[&str])] = &[
        ("", "", &["no rows"]),
        ("a,b,label\n", "", &["no rows"]),
        ("a,b,label\n1,2,0\n\n3,1\n4,5,1\n", "", &["line 4", "expected 3 cells, found 2"]),
        ("a,b,label\r\n1,2,0\r\n3,4,1,9\r\n", "", &["line 3", "expected 3 cells, found 4"]),
        ("a,label\n1,2,0\n3,4,1\n5,6,1\n", "", &["line 2", "expected 2 cells, found 3"]),
        ("1,0\n1,2,0\n3,4,1\n5,6,1\n", "", &["line 1", "expected 3 cells, found 2"]),
        ("a,b,label\n1,2,0\n3,oops,1\n", "", &["line 3, column 2 (\"b\")", "expected a number", "\"oops\""]),
        ("a,b,label\n1,2,0\n3,-inf,1\n", "", &["line 3, column 2", "finite"]),
        ("a,b,label\n1,2,0\n3,1e39,1\n", "", &["line 3, column 2", "finite"]),
        ("a,town,label\n1,Oslo,0\n3,Rome,1\n", "--model mlp:", &["\"town\"", "--ignore 2", "--model ctr"]),
        ("1,oops,0\n3,4,1\n5,6,0\n", "", &["line 1", "--header"]),
        ("a;label\n1,250;0\n2,500;1\n", "", &["line 2, column 1", "--decimal"]),
        ("a;label\n1,5;0\n2.5;1\n", "", &["line 3, column 1", "decimal comma"]),
        ("a,label,note\n1,0,\"open\n2,1,x\n3,0,y\n", "--ignore note", &["line 2", "never closes"]),
        ("a,label\n1,0\n2,1\n3,l\n4,0\n", "", &["line 4, column 2", "a number like the other labels"]),
        ("a,label\n1,low\n2,high\n", "--loss mse", &["line 2", "finite number"]),
        ("a,label\n1,no\n2,yes\n", "--positive true", &["--positive", "\"yes\""]),
        ("a,w,label\n1,1,0\n2,-1,1\n", "--weight w", &["line 3, column 2", "weight"]),
        ("a,w,label\n1,0,0\n2,0,1\n", "--weight w", &["weight is 0"]),
        ("a,b\n1,0\n2,1\n", "--label c", &["--label", "no column \"c\""]),
        ("label\n0\n1\n", "", &["expected feature columns"]),
        ("PK\u{3}\u{4}\0\0", "", &["binary"]),
    ];
    for (table, options, parts) in cases {
        scratch.write("bad.csv", table);
        let file: &[&str] = if options.contains("--positive") { &[] } else { &["bad.csv"] };
        scratch.fails(&format!("train --data bad.csv --out run {options}"), 1, &[parts, file].concat());
        assert!(!scratch.path("run").exists());
    }
}

#[test]
fn a_column_of_ids_is_not_taken_for_classes() {
    let scratch = Scratch::new();
    scratch.write("ids.csv", (0..200).map(|id| format!("{},{id}\n", id % 2)).collect::<String>());
    scratch.fails("train --data ids.csv", 1, &["200 different labels in 200 rows", "--label"]);
}

#[test]
fn missing_truncated_and_mismatched_files_are_named() {
    let scratch = Scratch::with_points();
    scratch.fails("train --data absent.csv", 1, &["absent.csv"]);
    let compressed = gzip(points());
    scratch.write("cut.csv.gz", &compressed[..compressed.len() - 9]);
    scratch.fails("train --data cut.csv.gz", 1, &["cut.csv.gz", "truncated"]);
    scratch.write("test.csv", "a,b,label\n1,2,0\n3,4,2\n");
    scratch.fails("train --data data.csv --eval-data test.csv", 1, &["test.csv: line 3", "out of range"]);
}

#[test]
fn starting_weights_must_fit_the_model() {
    let scratch = Scratch::with_points();
    let weight = ("0.weight", &[2, 2][..], &[0.0; 4][..]);
    let bias = ("0.bias", &[2][..], &[0.0; 2][..]);
    let cases = [
        (weights_file(&[weight]), "expected a tensor \"0.bias\""),
        (weights_file(&[weight, bias, ("2.bias", &[1], &[0.0])]), "\"2.bias\" is not in the model"),
        (weights_file(&[("0.weight", &[1, 4], &[0.0; 4]), bias]), "expected the shape [2, 2], found [1, 4]"),
        (weights_file(&[weight, ("0.bias", &[2], &[0.0, f32::NAN])]), "0.bias: expected finite"),
        (b"not weights".to_vec(), "not a safetensors file"),
    ];
    for (file, part) in cases {
        scratch.write("start.safetensors", file);
        scratch.fails(
            "train --data data.csv --model mlp: --init start.safetensors",
            1,
            &["start.safetensors", part],
        );
    }
}
