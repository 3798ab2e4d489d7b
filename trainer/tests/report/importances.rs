//! Permutation importances.

use serde_json::Value;

use crate::common::{Scratch, number};
use crate::page::Page;
use crate::{cells, customers, draw, table};

fn importances(summary: &Value) -> Vec<(String, f64)> {
    let listed = summary["importances"].as_array().unwrap().iter();
    listed.map(|it| (it["column"].as_str().unwrap().to_owned(), number(&it["value"]))).collect()
}

/// In a small file every row gets every other row's value once, so `eval` can give the same figure.
#[track_caller]
fn check_against_eval(scratch: &Scratch, options: &str, columns: &[&str]) {
    let train = "train --data train.csv --eval-data test.csv --out run --overwrite --epochs 4 --lr 0.03";
    let summary = scratch.summary(&format!("{train} --list-separator | {options}"));
    let (found, file) = (importances(&summary), scratch.text("test.csv"));
    assert_eq!(Vec::from_iter(found.iter().map(|it| &it.0)), columns, "{options}");
    let (header, rows) = (file.lines().next().unwrap(), cells(&file));
    let donors =
        Vec::from_iter((0..rows.len()).filter(|&row| rows[row][4] != "0" || !options.contains("--weight")));
    for (column, value) in found {
        let (at, mut mixed) =
            (header.split(',').position(|name| name == column).unwrap(), format!("{header}\n"));
        for (row, own) in rows.iter().enumerate() {
            for &donor in donors.iter().filter(|&&donor| donor != row) {
                mixed += &([&own[..at], &[rows[donor][at]], &own[at + 1..]].concat().join(",") + "\n");
            }
        }
        scratch.write("mixed.csv", mixed);
        let [before, after] =
            [&summary, &scratch.summary("eval run --data mixed.csv")].map(|it| number(&it["eval"]["loss"]));
        let is_near = (after - before - value).abs() < 1e-5 * after;
        assert!(
            is_near && value.abs() > 1e-4 * after,
            "{options}, {column}: {value}, not {}",
            after - before
        );
    }
}

/// `price` is sometimes missing, and `tags` is a list, so each becomes several features.
fn with_visits() -> Scratch {
    let line = |row| {
        let [price, user, tags, hour] = [0, 1, 2, 3].map(|column| (5.0 * draw(row, column)) as usize);
        let (tags, label) =
            (["t1", "t1|t2", "", "t3", "t2|t3"][tags], u8::from(price + user + tags + hour > 8));
        let price = if price == 0 { String::new() } else { format!("{price}.5") };
        format!("{price},u{user},{tags},{hour},{},{label}", row % 4)
    };
    let scratch = Scratch::new();
    for (name, rows) in [("train.csv", 0..200), ("test.csv", 200..214)] {
        scratch.write(name, table("price,user,tags,hour,w,label", rows, line));
    }
    scratch
}

#[test]
fn an_importance_is_the_rise_in_loss_with_other_rows_values() {
    let (scratch, all) = (with_visits(), ["price", "user", "tags", "hour"]);
    check_against_eval(&scratch, "--model tabular --weight w", &all);
    check_against_eval(&scratch, "--model ctr:8 --ignore w", &all);
    check_against_eval(&scratch, "--model mlp:8 --loss mse --ignore w,user,tags", &["price", "hour"]);

    let summary: Value = serde_json::from_str(&scratch.text("run/run.json")).unwrap();
    let mut stored = importances(&summary["summary"]);
    let scores = &summary["summary"]["eval"];
    let variance = number(&scores["loss"]) / (1.0 - number(&scores["r2"]));
    stored.sort_by(|a, b| b.1.total_cmp(&a.1));
    let lines = Page::of(&scratch, "run").card("What the model relies on").elements("tr");
    for (line, (column, value)) in lines[1..].iter().zip(stored) {
        line.says(&column);
        assert!((line.numbers()[0] * variance / value - 1.0).abs() < 0.006);
    }
}

const WRITE_MODELS: &str = "
import onnx, onnx.parser
def write(name, inputs, outputs, rest):
    onnx.save(onnx.parser.parse_model('''<ir_version: 9, opset_import: [\"\": 18]>
        g (float[n,2,2] pooled, float[n,1] dense, int64[n] hour%s) => (%sfloat[n,1] y)
        <float[5,1] hours = {-1, -0.5, 0, 0.5, 1}, float[6,1] out = {0.9, 0.4, 0.8, -0.3, 0.5, 0.7}> {
            slots = Flatten(pooled) time = Gather(hours, hour) all = Concat<axis = 1>(slots, dense, time)
            y = MatMul(all, out) %s }''' % (inputs, outputs, rest)), name)
write('plain.onnx', '', '', '')
write('own.onnx', ', float[n,1] label', 'float loss, ', 'e = Sub(y, label) s = Mul(e, e) loss = ReduceMean<keepdims = 0>(s)')
";

#[test]
fn an_imported_models_columns_have_importances_and_its_labels_none() {
    let scratch = with_visits();
    scratch.python(WRITE_MODELS, &[]);
    for model in ["plain", "own"] {
        check_against_eval(
            &scratch,
            &format!("--model {model}.onnx --ignore w"),
            &["price", "user", "tags", "hour"],
        );
        Page::of(&scratch, "run").card("ROC curve");
    }
    Page::of(&scratch, "run").says("no constant guess");
}

#[test]
fn importances_need_a_folder_and_are_the_same_on_any_places_and_ranks() {
    let scratch = Scratch::new();
    scratch.write("train.csv", customers(0..120));
    for model in ["tabular", "ctr:8 --validation 0.3"] {
        let train = format!("train --data train.csv --weight w --epochs 4 --lr 0.02 --json --model {model}");
        assert!(scratch.summary(&train.replace("--json", "")).get("importances").is_none());
        let run =
            |command: String| importances(&serde_json::from_str(&scratch.succeeds(&command).stdout).unwrap());
        let train = format!("{train} --out run --overwrite");
        let alone = run(format!("{train} --places 1"));
        assert!(alone[0].0 == "strong" && alone[0].1 > 5.0 * alone[2].1.abs(), "{alone:?}");
        let mut others = vec![format!("{train} --places 3")];
        others.extend(cfg!(feature = "gloo").then(|| format!("launch --ranks 2 -- {train} --places 1")));
        others.push(format!("launch --ranks 2 --servers 1 -- {train} --places 1"));
        for found in others.into_iter().map(run) {
            let is_near = |at: usize| (found[at].1 - alone[at].1).abs() < 1e-4;
            assert!((0..3).all(is_near), "{found:?} and {alone:?}");
        }
    }
}

#[test]
fn the_columns_that_matter_are_found_among_many() {
    let scratch = Scratch::new();
    let header = String::from_iter((0..150).map(|column| format!("x{column},"))) + "y";
    let line = |row| {
        let values = String::from_iter((0..150).map(|column| format!("{},", draw(row, column))));
        format!("{values}{}", 2.0 * draw(row, 141) + draw(row, 7))
    };
    scratch.write("train.csv", table(&header, 0..600, line));
    let train =
        "train --data train.csv --model mlp:256,128 --validation 0.3 --lr 0.003 --epochs 12 --out run";
    let mut found = importances(&scratch.summary(train));
    found.sort_by(|a, b| b.1.total_cmp(&a.1));
    assert_eq!((found.len(), &*found[0].0, &*found[1].0), (150, "x141", "x7"));
    let page = Page::of(&scratch, "run");
    page.says("and the leading ones among");
    page.says("Not shown: 135 columns");
}

#[test]
fn the_sample_is_drawn_from_the_whole_file() {
    let scratch = Scratch::new();
    let line = |row, x: f64| format!("{x},{},{}", draw(row, 1), 3.0 * x);
    scratch.write("train.csv", table("x,other,y", 0..200, |row| line(row, draw(row, 0))));
    scratch.write("test.csv", table("x,other,y", 0..20_000, |row| line(row, f64::from(row >= 15_000))));
    let train =
        "train --data train.csv --eval-data test.csv --model mlp:8 --lr 0.05 --batch 10 --epochs 3 --out run";
    // Two rows differ in 3 cases of 8, and then by 3.
    let value = importances(&scratch.summary(train))[0].1;
    assert!((value / (9.0 * 3.0 / 8.0) - 1.0).abs() < 0.2, "{value}");
    assert!(scratch.bytes("run/report.html").len() < 200_000);
}
