//! What the page says, and what it must not.

use crate::common::{Scratch, clicks};
use crate::page::Page;
use crate::{customers, draw, table};

#[test]
fn training_scores_are_no_verdict() {
    let scratch = Scratch::new();
    scratch.write("train.csv", customers(0..100));
    scratch.write("copy.csv", customers(0..100));
    let page = |options: &str| {
        scratch.succeeds(&format!("train --data train.csv --epochs 3 --out run --overwrite {options}"));
        Page::of(&scratch, "run")
    };
    let untested = page("--model mlp:4 --ignore kind");
    untested.says("Not tested: no rows were held out");
    untested.says("--validation 0.1");
    assert_eq!(untested.titles(), ["How the columns were read", "Loss", "Run", "Settings"]);
    page("--validation 0 --eval-data copy.csv").says("Not tested: these are training scores");
    page("--validation 0.3 --eval-data copy.csv").says("30 rows that were held out");
}

#[test]
fn a_model_that_has_learnt_nothing_is_not_praised() {
    let scratch = Scratch::new();
    let noise = |rows| {
        table("a,b,c,label", rows, |row| {
            format!("{},{},{},{}", draw(row, 0), draw(row, 1), draw(row, 2), row % 2)
        })
    };
    scratch.write("train.csv", noise(0..40));
    for (rows, options, verdict) in [
        (40..240, "--epochs 1", "It does not do clearly better"),
        (40..240, "--epochs 150 --lr 0.05", "It does worse"),
        (40..45, "--epochs 1", "too few rows"),
    ] {
        scratch.write("test.csv", noise(rows));
        scratch.succeeds(&format!(
            "train --data train.csv --eval-data test.csv --model mlp:32 --out run --overwrite {options}"
        ));
        Page::of(&scratch, "run").says(verdict);
    }
}

#[test]
fn every_column_is_accounted_for() {
    let scratch = Scratch::new();
    let line = |row| format!("{},k{},same,a|t{},{row},1,{}", draw(row, 0), row % 3, row % 4, row % 2);
    scratch.write("train.csv", table("size,kind,flat,tags,unwanted,w,label", 0..60, line));
    scratch.succeeds(
        "train --data train.csv --model tabular --ignore unwanted --weight w --list-separator | --steps 1 --out run",
    );
    let card = Page::of(&scratch, "run").card("How the columns were read");
    for group in [
        "The labellabel",
        "weightsw",
        "Numberssize",
        "Categories, with the number of values learntkind 3",
        "Lists, with the number of values learnttags 5",
        "different in every rowflat",
        "not among the model's inputsunwanted",
    ] {
        card.says(&format!("{group}\n"));
    }
}

#[test]
fn labels_are_words_and_no_chart_has_one_point() {
    let scratch = Scratch::new();
    scratch.write("monday.csv", clicks(0..300));
    scratch.write("tuesday.csv", clicks(300..500));
    let train = "train --data monday.csv --eval-data tuesday.csv --list-separator | --group user --date 2026-03-01 \
        --cvm --warmup-steps 2 --out run --overwrite";
    for (options, curves) in [("--epochs 1", &["Loss", "Learning rate"][..]), ("--steps 1", &[])] {
        scratch.succeeds(&format!("{train} {options}"));
        let page = Page::of(&scratch, "run");
        assert_eq!(
            page.all("<h2>Training</h2>", "<h2>").pop().map(|it| it.titles()).unwrap_or_default(),
            curves
        );
        let text = Page(page.0.replace(&page.elements("code")[0].0, "")).text();
        assert!(text.contains("2026-03-01") && text.contains("AUC within groups"), "{text}");
        assert!(["--", "_", "20513", "NaN"].iter().all(|part| !text.contains(part)), "{text}");
    }
}
