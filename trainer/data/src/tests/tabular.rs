//! Columns as people have them, for the tabular model. And classes that are named in advance.

use super::*;
use crate::{Cancelled, Loss, Mixed, Origin};

fn table(header: &str, count: usize, line: impl Fn(usize) -> String) -> String {
    format!("{header}\n{}", String::from_iter((0..count).map(|index| line(index) + "\n")))
}

/// Each column that is read, and whether it is dense.
fn parts(schema: &Schema) -> Vec<(String, bool)> {
    schema.read_columns().into_iter().map(|it| (it.name, matches!(it.origin, Origin::Dense(_)))).collect()
}

#[test]
fn truth_has_one_meaning_in_all_spellings() {
    let spellings = [
        ["0", "1"],
        ["FALSE", "TRUE"],
        ["no", "Yes"],
        ["N", "Y"],
        ["f", "t"],
        ["0.0", "1.0"],
        ["FALSCH", "WAHR"],
    ];
    let spelled = |[no, yes]: [&str; 2]| {
        table("member,label", 30, |row| format!("{},{}", [no, yes, ""][row % 3], row % 2))
    };
    let expected = rows(&Sample::new(spelled(spellings[0])).tabular("").unwrap().train, 7);
    for trained in spellings {
        let schema = Sample::new(spelled(trained)).tabular("").unwrap().schema;
        spellings
            .iter()
            .for_each(|&new| assert_eq!(read_as(&schema, spelled(new), "", true), expected, "{new:?}"));
        assert_says(Sample::new(spelled(["no", "maybe"])).load(&schema, "", true), &["line 3", "maybe"]);
    }
    let schema = Sample::new(spelled(["no", "yes"])).tabular("").unwrap().schema;
    assert_says(Sample::new(spelled(["0", "-1"])).load(&schema, "", true), &["line 3", "yes or no"]);
    let codes = table("base,label", 30, |row| format!("{},{}", ["T", "N", "F"][row % 3], row % 2));
    assert_eq!(parts(&Sample::new(codes).tabular("").unwrap().schema), [("base".into(), false)]);
}

#[test]
fn one_late_third_answer_makes_categories() {
    let line = |row: usize| format!("{},{0},{}", ["no", "yes"][row % 2], row % 3 % 2);
    // There are more rows than the sample has.
    let sample = Sample::new(table("two,three,label", 150_000, line) + "no,maybe,1\n");
    assert_eq!(parts(&sample.tabular("").unwrap().schema), [("two".into(), true), ("three".into(), false)]);
}

#[test]
fn the_order_of_the_columns_does_not_change_the_rows() {
    let cells = |row: usize| {
        [format!("{}.5", row % 7), format!("{}", row % 2), format!("a{}", row % 3), format!("b{}", row % 5)]
    };
    let [forward, backward] = [[0, 1, 2, 3], [3, 2, 1, 0]].map(|order| {
        let header = order.map(|at| ["w", "x", "y", "z"][at]).join(",") + ",label";
        let line = |row| order.map(|at| cells(row)[at].clone()).join(",") + [",0", ",1"][row % 2];
        rows(&Sample::new(table(&header, 30, line)).tabular("").unwrap().train, 7)
    });
    assert_eq!(forward, backward);
}

#[test]
fn columns_that_teach_nothing_are_not_needed_again() {
    let line = |row: usize| format!("name {row},,same,{}.5,2025-01-01 10:{row:02},{}", row * 7, row % 2);
    let sample = Sample::new(table("who,empty,constant,price,at,label", 40, line));
    let data = sample.tabular("").unwrap();
    assert_eq!(parts(&data.schema), [("price".into(), true), ("at".into(), true)]);
    let first = &unlabelled(&rows(&data.train, 7))[..1];
    for new in ["price,at\n0.5,2025-01-01 10:00\n", "empty,at,price\nword,2025-01-01 10:00,0.5\n"] {
        assert_eq!(read_as(&data.schema, new, "", false), first);
    }
    assert_says(
        Sample::new("who,at\nme,2025-01-01\n").load(&data.schema, "", false),
        &["a column \"price\""],
    );
    // A run that resumes must recognise its data.
    let again = crate::load_for_continuing(&sample.options(""), data.schema).unwrap();
    assert_eq!(again.train.digest(), data.train.digest());
}

#[test]
fn whole_numbers_keep_their_order_unless_they_are_many_and_have_none() {
    let effect = |value: usize| xxhash_rust::xxh3::xxh3_64(&value.to_le_bytes()) % 2;
    for (values, is_dense) in [(40, true), (200, false)] {
        let sample =
            Sample::new(table("c,label", 4000, |row| format!("{},{}", row % values, effect(row % values))));
        assert_eq!(sample.train("").unwrap().schema.slots(), 1);
        assert_eq!(parts(&sample.tabular("").unwrap().schema), [("c".into(), is_dense)]);
    }
}

#[test]
fn named_classes_are_taken_as_they_stand() {
    let sample = Sample::new("x,label\n1,NA\n2,1.0\n3,1\n4,yes\n5,Yes\n6,\n7,+1\n");
    let data = sample.train("--classes Yes,yes,unseen,1,1.0,NA").unwrap();
    assert_eq!(data.schema.class_names(), ["Yes", "yes", "unseen", "1", "1.0", "NA"]);
    assert_eq!(data.train.whole().unwrap().targets, [5.0, 4.0, 3.0, 1.0, 0.0, 3.0]);
    assert_says(sample.train("--classes yes,Yes"), &["line 3", "out of range"]);
    assert_says(sample.train("--classes a,b,a"), &["twice"]);
    assert_says(
        crate::load_for_training(&sample.options("--classes a,b"), Some(Loss::Mse), Wanted::Mlp),
        &["--classes"],
    );
    assert_says(crate::load_for_continuing(&sample.options("--classes a,b"), data.schema), &["conflicts"]);

    let amounts = Sample::new("x,label\n1,0.5\n2,1.5\n3,2.5\n");
    let options = DataOptions { labels_are_classes: true, ..amounts.options("") };
    assert!(amounts.train("").unwrap().schema.class_names().is_empty());
    assert_eq!(crate::load_for_training(&options, None, Wanted::Mlp).unwrap().schema.class_names().len(), 3);
}

#[test]
fn every_pass_hears_a_cancel() {
    let sample = Sample::new(table("x,label", 500, |row| format!("{row}.5,{}", row % 2)));
    for kept_bytes in [0, 1 << 20] {
        tune(64, 2, kept_bytes);
        let options = sample.options("");
        let open = || crate::load_for_training(&options, None, Wanted::Mlp).map(|data| data.train);
        let (read, mixed) = (open().unwrap(), open().unwrap());
        let mut windows = read.windows(10);
        windows.next().unwrap().unwrap();
        options.read.cancel.cancel();
        let errors = [windows.find_map(Result::err), Mixed::new(mixed, 100, 0).err(), open().err()];
        assert!(errors.into_iter().all(|error| error.is_some_and(|error| error.is::<Cancelled>())));
    }
}

#[test]
fn a_keyword_in_another_case_or_with_a_full_stop_is_that_keyword() {
    let plans = ["basic", "Plus plan", "pro", "Na"];
    let spelled = |odd: &[(usize, &str)]| {
        let plan = |row: usize| odd.iter().find(|it| it.0 == row).map_or(plans[row % 4], |it| it.1);
        table("plan,label", 60, |row| format!("{},{}", plan(row), row % 3 % 2))
    };
    let clean = Sample::new(spelled(&[])).tabular("").unwrap();
    let (expected, usual) =
        (rows(&clean.train, 7), [(0, "BASIC"), (4, "basic."), (5, "Plus Plan"), (6, "Pro.")]);
    let sample = Sample::new(spelled(&usual));
    let new = sample.load(&clean.schema, "", true).unwrap();
    assert_eq!((rows(&new, 7), new.key_counts()[0].unknown), (expected.clone(), 0));

    let sample = Sample::new(spelled(&[&usual[..], &[(8, "bAsic"), (12, "bAsic")]].concat()));
    let slipped = sample.tabular("").unwrap();
    assert_eq!(rows(&slipped.train, 7), expected);
    let resumed = crate::load_for_continuing(&sample.options(""), slipped.schema).unwrap();
    assert_eq!(rows(&resumed.train, 7), expected);

    // Sodium in capitals is a missing value.
    assert_ne!(read_as(&clean.schema, spelled(&[(3, "NA")]), "", true)[3], expected[3]);
    for pair in [["a", "A"], ["Aa", "AA"]] {
        let grades = table("grade,label", 60, |row| format!("{},{}", pair[row % 2], row % 3 % 2));
        let found = rows(&Sample::new(grades).tabular("").unwrap().train, 7);
        assert_ne!(found[0].features, found[1].features);
    }
}

#[test]
fn a_row_of_totals_is_refused_in_new_data_too() {
    let shops =
        |last: &str| table("shop,sales,label", 30, |row| format!("s{},{row},{}", row % 3, row % 2)) + last;
    let schema = Sample::new(shops("")).tabular("").unwrap().schema;
    for labelled in [true, false] {
        let load = |last| Sample::new(shops(last)).load(&schema, "", labelled);
        assert_says(load("Grand Total:,435,\n,,\n"), &["line 32", "row of sums"]);
        // It is then a shop's name.
        assert!(load("Total,3,1\ns1,4,0\n").is_ok() && load("Total,3,1\nTotal,4,0\n").is_ok());
        assert_says(load("Total,435,15\n"), &["row of sums"]);
    }
    assert!(Sample::new(shops("sum,3,1\n")).load(&schema, "", false).is_ok());
}
