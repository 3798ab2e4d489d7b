//! Labels and numbers of any size give a good model by default.

mod common;

use common::{Scratch, assert_close, clicks, number};
use serde_json::{Value, json};

/// Evenly spread over -1 to 1, and the same on every call.
fn noise(row: usize, column: u64) -> f64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&row.to_le_bytes(), column) as f64 / 2f64.powi(63) - 1.0
}

fn table(header: &str, rows: std::ops::Range<usize>, line: impl Fn(usize) -> String) -> String {
    rows.fold(format!("{header}\n"), |text, row| text + &line(row) + "\n")
}

fn predictions(scratch: &Scratch, data: &str) -> Vec<f64> {
    scratch.succeeds(&format!("predict run --data {data} --out found.csv"));
    let first = |line: &str| line.split(',').next().unwrap().parse().unwrap();
    scratch.text("found.csv").lines().skip(1).map(first).collect()
}

fn header(scratch: &Scratch, options: &str) -> String {
    scratch
        .succeeds(&format!("train --data data.csv --model mlp:4 --steps 1 --out run --overwrite {options}"));
    scratch.succeeds("predict run --data data.csv --out found.csv");
    scratch.text("found.csv").lines().next().unwrap().to_owned()
}

/// The mean squared error, and R².
fn errors(found: &[f64], expected: &[f64]) -> (f64, f64) {
    assert_eq!(found.len(), expected.len());
    let mean = |values: &mut dyn Iterator<Item = f64>| values.sum::<f64>() / found.len() as f64;
    let centre = mean(&mut expected.iter().copied());
    let error = mean(&mut found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)));
    (error, 1.0 - error / mean(&mut expected.iter().map(|value| (value - centre).powi(2))))
}

const SERVE: &str = "
import sys, numpy as np, onnx, onnxruntime
onnx.checker.check_model('run/model.onnx', full_check=True)
session = onnxruntime.InferenceSession('run/model.onnx')
dtype = {'tensor(float)': 'f4', 'tensor(double)': 'f8'}[session.get_inputs()[0].type]
x = np.genfromtxt(sys.argv[1], delimiter=',')[1:, :-1].astype(dtype)
print(*session.run(None, {'x': x})[0][:, 0].astype('f8'))
";

fn served(scratch: &Scratch, data: &str) -> Vec<f64> {
    scratch.python(SERVE, &[data]).split_whitespace().map(|word| word.parse().unwrap()).collect()
}

#[test]
fn an_amount_of_any_size_is_fitted_and_reported_in_its_own_units() {
    for (offset, unit) in [(300_000.0, 60_000.0), (0.0, 1e-9), (1.79e12, 1000.0), (-4e30, 1e30)] {
        let amount = |row| offset + unit * (noise(row, 0) + 0.5 * noise(row, 1));
        let line = |row| format!("{},{},{}", noise(row, 0), noise(row, 1), amount(row));
        let scratch = Scratch::new();
        scratch.write("data.csv", table("a,b,price", 0..400, line));
        let options = "--model mlp:16 --lr 0.01 --loss mse --out run";
        let trained = scratch.summary(&format!("train --data data.csv --eval-data data.csv {options}"));
        let (found, expected) = (predictions(&scratch, "data.csv"), (0..400).map(amount).collect::<Vec<_>>());
        let (error, r2) = errors(&found, &expected);
        assert!(r2 > 0.98, "{offset}: {r2}");
        assert!((number(&trained["eval"]["loss"]) / error - 1.0).abs() < 1e-3);
        assert!((0.3..3.0).contains(&(scratch.losses("run").last().unwrap() / error)));
        assert_eq!(scratch.summary("eval run --data data.csv")["eval"], trained["eval"]);
        assert!(errors(&served(&scratch, "data.csv"), &found).1 > 1.0 - 1e-9, "{offset}");
    }
}

#[test]
fn an_amount_needs_no_loss_and_resumes() {
    let scratch = Scratch::new();
    let rentals = |row| (450.0 + 300.0 * noise(row, 0) + 20.0 * noise(row, 9)).round();
    scratch.write(
        "data.csv",
        table("a,shop,rentals", 0..3000, |row| format!("{},s{},{}", noise(row, 0), row % 7, rentals(row))),
    );
    scratch.succeeds("train --data data.csv --model ctr:16 --lr 0.01 --steps 50 --out run");
    scratch.succeeds("train --data data.csv --model ctr:16 --lr 0.01 --steps 150 --out run --resume");
    let r2 = errors(&predictions(&scratch, "data.csv"), &(0..3000).map(rentals).collect::<Vec<_>>()).1;
    assert!(r2 > 0.95, "{r2}");
}

#[test]
fn the_features_tell_amounts_from_many_classes() {
    let scratch = Scratch::new();
    let write = |line: &dyn Fn(usize) -> String| scratch.write("data.csv", table("a,b,y", 0..3000, line));
    // The same labels, 0 to 99, follow the features smoothly, jump about with them, or ignore them.
    write(&|row| format!("{},{},{}", (row % 100) as f64 + 9.0 * noise(row, 0), noise(row, 1), row % 100));
    assert_eq!(header(&scratch, ""), "prediction");
    assert_eq!(header(&scratch, "--loss cross-entropy").split(',').count(), 101);
    write(&|row| {
        format!("{},{},{}", noise(row % 100, 0) + 0.2 * noise(row, 1), noise(row % 100, 2), row % 100)
    });
    assert_eq!(header(&scratch, "").split(',').count(), 101);
    write(&|row| format!("{},{},{}", noise(row, 0), noise(row, 1), row % 100));
    scratch.fails(
        "train --data data.csv",
        1,
        &["100 different labels", "--loss mse", "--loss cross-entropy"],
    );
    write(&|row| format!("{},{},{row}", noise(row, 0), noise(row, 1)));
    scratch.fails("train --data data.csv", 1, &["look like ids", "--label"]);
    write(&|row| format!("{},{},{}", noise(row, 0), noise(row, 1), (row % 10) as f64 / 2.0));
    assert_eq!(header(&scratch, ""), "prediction");
}

#[test]
fn more_amounts_than_there_can_be_classes_are_read_in_one_go() {
    let scratch = Scratch::new();
    scratch.write("data.csv", table("a,y", 0..70_000, |row| format!("{},{}", row as f64 / 8.0, 3 * row)));
    let weights = |loss| scratch.trained_weights(&format!("--data data.csv --model mlp: --steps 2 {loss}"));
    assert_eq!(weights(""), weights("--loss mse"));
}

#[test]
fn classes_are_the_labels_that_occur() {
    let scratch = Scratch::new();
    for (labels, options, expected) in [
        ("1 2 2 1", "", "p_1,p_2"),
        ("1 2 2 1", "--loss bce", "p_1,p_2"),
        ("404 200 200.0 1000000", "", "p_200,p_404,p_1000000"),
        ("10 -1 2 2", "", "p_-1,p_2,p_10"),
        ("0 0 0 -0", "", "p_0,p_1"),
        ("yes Yes NO no no yes.", "", "p_no,p_yes"),
        ("AA Aa aa Aa", "", "p_AA,p_Aa,p_aa"),
    ] {
        let labels: Vec<_> = labels.split(' ').collect();
        scratch
            .write("data.csv", table("a,label", 0..labels.len(), |row| format!("{row}.5,{}", labels[row])));
        assert_eq!(header(&scratch, options), format!("prediction,{expected}"));
    }
}

#[test]
fn positive_labels_count_in_any_case() {
    let scratch = Scratch::new();
    let weights = |labels: [&str; 4]| {
        scratch.write("data.csv", table("a,label", 0..4, |row| format!("{row}.5,{}", labels[row])));
        scratch.trained_weights("--data data.csv --model mlp:4 --positive yes")
    };
    assert_eq!(weights(["Yes", "no", "YES", "yes"]), weights(["yes", "no", "yes", "yes"]));
}

#[test]
fn a_row_of_weight_0_does_not_set_the_scale_of_amounts() {
    let scratch = Scratch::new();
    let weights = |junk: f64| {
        scratch.write("data.csv", format!("a,w,y\n0.5,1,2\n1.5,2,5\n2.5,0,{junk}\n"));
        scratch.trained_weights("--data data.csv --model mlp:4 --weight w --loss mse")
    };
    assert_eq!(weights(-999_999.0), weights(3.0));
}

#[test]
fn timestamps_and_constant_columns_are_served_as_they_are_predicted() {
    let scratch = Scratch::new();
    let offset = |row| (30_000.0 * noise(row, 0)).round();
    let line = |fee: u32| move |row| format!("{},{fee},{}", 1.79e12 + offset(row), offset(row) / 1e4);
    scratch.write("data.csv", table("at,fee,y", 0..400, line(0)));
    scratch.write("later.csv", table("at,fee,y", 0..400, line(250)));
    scratch.succeeds("train --data data.csv --model mlp:16 --lr 0.01 --out run");
    let found = predictions(&scratch, "later.csv");
    assert!(errors(&found, &(0..400).map(|row| offset(row) / 1e4).collect::<Vec<_>>()).1 > 0.98);
    assert_eq!(found, predictions(&scratch, "data.csv"));
    served(&scratch, "later.csv").iter().zip(found).for_each(|(&served, found)| assert_close(served, found));
}

#[test]
fn a_column_that_starts_to_vary_is_learnt_by_a_later_run() {
    let scratch = Scratch::new();
    let line = |fee: f64| {
        move |row| {
            format!(
                "{},{},{}",
                noise(row, 0),
                250.0 * fee * noise(row, 1),
                noise(row, 0) + fee * noise(row, 1)
            )
        }
    };
    scratch.write("monday.csv", table("a,fee,y", 0..400, line(0.0)));
    scratch.write("tuesday.csv", table("a,fee,y", 0..400, line(1.0)));
    scratch.succeeds("train --data monday.csv --model mlp:16 --lr 0.01 --out monday");
    let later = scratch.summary("train --data tuesday.csv --eval-data tuesday.csv --init-from monday");
    assert!(number(&later["eval"]["loss"]) < 0.02, "{later}");
}

#[test]
fn unknown_keys_are_counted_for_each_column() {
    let scratch = Scratch::new();
    scratch.write("data.csv", clicks(0..200));
    scratch
        .write("new.csv", "user,tags,price,label\nu1,t1|t2|t9,1,0\nnobody,,2,1\nu2,t1,2,1\nnobody,t3,2,1\n");
    let trained = scratch.summary("train --data data.csv --eval-data new.csv --list-separator | --out run");
    let expected: Value = json!({"user": 0.5, "tags": 0.2});
    assert_eq!(trained["eval"]["unknown_keys"], expected);
    assert_eq!(scratch.summary("eval run --data new.csv")["eval"]["unknown_keys"], expected);
    let said = scratch.succeeds("predict run --data new.csv --out found.csv").stderr;
    assert!(said.contains("50.00% in \"user\", 20.00% in \"tags\""), "{said}");
}

#[test]
fn the_weights_of_an_amount_are_in_its_own_units() {
    let scratch = Scratch::new();
    scratch.write(
        "data.csv",
        table("a,price", 0..200, |row| format!("{},{}", noise(row, 0), 3e5 + 6e4 * noise(row, 0))),
    );
    scratch.succeeds("train --data data.csv --model mlp:8 --out run");
    let expected = predictions(&scratch, "data.csv");
    scratch.write("start.safetensors", scratch.bytes("run/weights.safetensors"));
    scratch.succeeds("train --data data.csv --model mlp:8 --loss mse --init start.safetensors --steps 0 --out run --overwrite");
    predictions(&scratch, "data.csv")
        .iter()
        .zip(expected)
        .for_each(|(&found, expected)| assert_close(found, expected));
}

#[test]
fn an_amount_gets_more_epochs_over_categories_but_not_over_ids() {
    let scratch = Scratch::new();
    let rows = |keys: usize| {
        scratch
            .write("data.csv", table("name,y", 0..2000, |row| format!("k{},{}", row % keys, noise(row, 0))));
        scratch.summary("train --data data.csv --model ctr:")["rows"].clone()
    };
    assert_eq!([rows(20), rows(1000)], [16_000, 2000]);
}

#[test]
fn a_code_among_measurements_does_not_cut_training_to_one_epoch() {
    let scratch = Scratch::new();
    let line = |row| format!("{},{},{}", 100 + row % 29, noise(row, 0), u8::from(noise(row, 0) > 0.0));
    scratch.write("data.csv", table("store_id,a,label", 0..2000, line));
    let rows =
        |options| scratch.summary(&format!("train --data data.csv --places 1 {options}"))["rows"].clone();
    assert_eq!([rows("--embedding-width 4"), rows("--sparse store_id")], [16_000, 2000]);
}

#[test]
fn classes_that_are_numbered_by_family_are_not_an_amount() {
    let scratch = Scratch::new();
    let line = |row| format!("{},{},{}", noise(row % 100 / 10, 0), 0.7 * noise(row % 100, 2), row % 100);
    scratch.write("data.csv", table("a,b,y", 0..3000, line));
    assert_eq!(header(&scratch, "").split(',').count(), 101);
    let line = |row| format!("{},{}", (row % 41) as f64 + 3.0 * noise(row, 0), 1000 * (row % 41));
    scratch.write("data.csv", table("a,salary", 0..3000, line));
    assert_eq!(header(&scratch, ""), "prediction");
    scratch.write("data.csv", table("a,category_id", 0..3000, line));
    assert_eq!(header(&scratch, "").split(',').count(), 42);
}

#[test]
fn with_cvm_a_random_part_of_the_trained_rows_is_not_scored() {
    let scratch = Scratch::new();
    let line = |row| format!("u{row},{}", u8::from(noise(row, 0) > 0.0));
    scratch.write("data.csv", table("user,label", 0..2000, line));
    scratch.write("part.csv", table("user,label", 0..300, |row| line(row * 733 % 2000)));
    scratch.write("new.csv", table("user,label", 2000..2300, line));
    scratch.succeeds("train --data data.csv --sparse user --model ctr: --cvm --out run");
    scratch.fails("eval run --data part.csv", 2, &["its own label"]);
    scratch.succeeds("eval run --data new.csv");
}
