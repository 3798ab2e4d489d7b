//! A table trains the same model however it was saved.

mod common;

use common::{Scratch, gzip};

const CLEAN: &str = "größe,b,label\n1.5,-2,0\n1250.25,4,1\n0.5,1,1\n";

/// Expects the weights that [`CLEAN`] gives, and returns what was said.
#[track_caller]
fn assert_reads_as_clean(scratch: &Scratch, options: &str) -> String {
    let train = "train --model mlp: --steps 2 --optimizer sgd --lr 1 --threads 1";
    if !scratch.path("clean").exists() {
        scratch.write("clean.csv", CLEAN);
        scratch.succeeds(&format!("{train} --data clean.csv --out clean"));
    }
    let said = scratch.succeeds(&format!("{train} --out other --overwrite {options}")).stderr;
    assert!(
        scratch.bytes("other/weights.safetensors") == scratch.bytes("clean/weights.safetensors"),
        "{said}"
    );
    said
}

#[test]
fn layouts_and_spellings() {
    let scratch = Scratch::new();
    let body = CLEAN.split_once('\n').unwrap().1;
    let variants = [
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', "   "),
        CLEAN.replace(',', " , "),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', ";").replace('.', ",").replace("1250", "1.250"),
        CLEAN.replace("1250.25", "\"1,250.25\""),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', "\n\n,,\n"),
        CLEAN.replace(",1\n", ",1.0\n").replace('-', "\u{2212}"),
        CLEAN.trim_end().to_uppercase(),
        format!("\u{feff}{CLEAN}"),
        format!("Measurements, spring\n\n{CLEAN}"),
        format!("Measurements,,\n# one, two, three\n{CLEAN}# the end\n"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        format!("# {CLEAN}"),
        body.to_owned(),
        format!("Measurements\n{body}"),
        ",label,a,b\n0,0,1.5,-2\n1,1,1250.25,4\n2,1,0.5,1\n".to_owned(),
    ];
    for variant in variants {
        println!("{variant}");
        scratch.write("variant.txt", variant);
        assert_reads_as_clean(&scratch, "--data variant.txt");
    }
}

#[test]
fn encodings_and_compression() {
    let scratch = Scratch::new();
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows = encoding_rs::WINDOWS_1252.encode(CLEAN).0.into_owned();
    for bytes in [utf16, windows, gzip(CLEAN)] {
        scratch.write("variant", bytes);
        assert_reads_as_clean(&scratch, "--data variant --dense GRÖSSE");
    }
}

#[test]
fn options_settle_what_is_ambiguous() {
    let scratch = Scratch::new();
    scratch.write("years.csv", "2019:2020:2021\n1,500:-2:0\n1250,250:4:1\n0,500:1:1\n");
    assert_reads_as_clean(&scratch, "--data years.csv --separator : --decimal comma --header yes");
}

#[test]
fn columns_are_chosen_by_name_number_and_range() {
    let scratch = Scratch::new();
    scratch.write("wide.csv", "id,y,a,n1,n2,n3,b\nu,0,1.5,x,x,x,-2\nv,1,1250.25,x,x,x,4\nw,1,0.5,x,x,x,1\n");
    assert_reads_as_clean(&scratch, "--data wide.csv --label y --ignore id,n1..n3");
    assert_reads_as_clean(&scratch, "--data wide.csv --label 2 --ignore 4..6 --ignore 1 --dense a");
}

#[test]
fn a_folder_is_read_in_name_order_and_matched_by_name() {
    let scratch = Scratch::new();
    scratch.write("parts/2.tsv.gz", gzip("label\tb\tgröße\n1\t4\t1250.25\n1\t1\t0.5\n"));
    scratch.write("parts/1.csv", "größe,b,label\n1.5,-2,0\n");
    scratch.write("parts/3.csv", "");
    scratch.write("parts/.DS_Store", [0, 1]);
    assert_reads_as_clean(&scratch, "--data parts");
}

#[test]
fn missing_values_are_counted_aloud() {
    let scratch = Scratch::new();
    // The 1 that is left out is its column's mean.
    scratch.write("gaps.csv", CLEAN.replace("0.5,1,1", "7,7,\n0.5,NA,1"));
    let said = scratch.succeeds("train --data gaps.csv --model mlp: --steps 2 --scale none --out run").stderr;
    assert!(said.contains("filled 1 missing value") && said.contains("1 row with a missing label"), "{said}");
    scratch.write("full.csv", CLEAN);
    let full = scratch.trained_weights("--data full.csv --model mlp: --steps 2 --scale none");
    assert_eq!(scratch.bytes("run/weights.safetensors"), full);
}

#[test]
fn labels_that_look_alike_are_merged() {
    let scratch = Scratch::new();
    scratch.write("data.csv", "a,label\n1,caf\u{e9}\n2,cafe\u{301}\n3,tea\n4,Tea.\n");
    let said = scratch.succeeds("train --data data.csv --steps 0").stderr;
    assert!(said.contains("Classes: \"caf\u{e9}\", \"tea\"\n"), "{said}");
    assert!(said.contains("\"Tea.\" counts as \"tea\""), "{said}");
    let said = scratch.succeeds("train --data data.csv --steps 0 --positive tea").stderr;
    assert!(said.contains("\"Tea.\" counts as \"tea\""), "{said}");
}

#[test]
fn a_run_remembers_units_and_leading_zeros() {
    let scratch = Scratch::new();
    scratch.write("data.csv", "zip,price,label\n02134,$5,0\n90210,$7.50,1\n02134,$6,0\n");
    scratch.write("saved.csv", "price,zip\n5,2134.0\n$7.5,90210.0\n6,2134.0\n");
    scratch.succeeds("train --data data.csv --steps 3 --out run");
    scratch.succeeds("predict run --data data.csv --out first.csv");
    scratch.succeeds("predict run --data saved.csv --out second.csv");
    assert_eq!(scratch.bytes("first.csv"), scratch.bytes("second.csv"));
}
