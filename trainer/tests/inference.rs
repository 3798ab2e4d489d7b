//! `oarlock eval` and `oarlock predict`.

mod common;

use common::{Scratch, assert_close, number, weights_file};

/// A run whose one output is `a - b`.
fn difference_model(training_rows: &str, options: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("data.csv", format!("a,b,label\n{training_rows}"));
    scratch.write("init", weights_file(&[("0.weight", &[1, 2], &[1.0, -1.0]), ("0.bias", &[1], &[0.0])]));
    scratch
        .succeeds(&format!("train --data data.csv --model mlp: --init init --steps 0 --out run {options}"));
    scratch
}

fn predictions(scratch: &Scratch, table: &str) -> String {
    scratch.write("new.csv", table);
    scratch.succeeds("predict run --data new.csv --out out.csv --places 3");
    scratch.text("out.csv")
}

#[test]
fn eval_repeats_the_score_from_training() {
    let scratch = Scratch::with_points();
    for loss in ["cross-entropy", "bce"] {
        let options = format!("--model mlp:8 --lr 0.05 --loss {loss} --out {loss}");
        let trained = scratch.summary(&format!("train --data data.csv --eval-data data.csv {options}"));
        assert!(number(&trained["eval"]["auc"]) > 0.95, "{trained}");
        assert_eq!(scratch.summary(&format!("eval {loss} --data data.csv"))["eval"], trained["eval"]);
    }
}

#[test]
fn binary_scores_match_their_definitions() {
    let scratch = difference_model(
        "2,0,yes\n1,0,no\n1,0,sure\n0,1,no\n",
        "--loss bce --scale none --positive yes,sure",
    );
    let scores = &scratch.summary("eval run --data data.csv")["eval"];
    let softplus = |x: f64| x.exp().ln_1p();
    assert_close(number(&scores["loss"]), (softplus(-2.0) + softplus(1.0) + 2.0 * softplus(-1.0)) / 4.0);
    assert_close(number(&scores["accuracy"]), 0.75);
    assert_close(number(&scores["auc"]), 3.5 / 4.0);
    assert_eq!(predictions(&scratch, "a,b\n5,5\n0,-200\n"), "prediction,p_0,p_1\n0,0.5,0.5\n1,0.0,1.0\n");
}

#[test]
fn regression_has_errors_and_no_scores_of_classes() {
    let scratch = difference_model("3,1,2.5\n1,4,-1\n", "--loss mse --scale none");
    let summary = scratch.summary("eval run --data data.csv");
    let loss = (0.25f64 + 4.0) / 2.0;
    let scores = serde_json::json!({"rows": 2, "loss": loss, "rmse": loss.sqrt(), "mae": 1.25, "r2": 1.0 - loss / 3.0625});
    assert_eq!(summary, serde_json::json!({ "eval": scores }));
}

#[test]
fn columns_are_matched_by_name_and_scaled_as_in_training() {
    // The means are 2 and 20, and the deviations 1 and 10.
    let scratch = difference_model("1,10,0\n3,30,1\n", "--loss mse");
    let expected = "prediction\n3.0\n-2.0\n";
    for table in
        ["a,b,label\n4,10,\n,40,x\n", "note,B,a\nhi,10,4\nho,40,NA\n", "4,10\n2,40\n", "4,10,0\n2,40,0\n"]
    {
        assert_eq!(predictions(&scratch, table), expected, "{table}");
    }
    scratch.write("short.csv", "a,label\n1,0\n");
    scratch.fails("predict run --data short.csv --out out.csv", 1, &["short.csv", "expected a column \"b\""]);
    assert_eq!(scratch.text("out.csv"), expected);
    scratch.write("unlabelled.csv", "a,b\n1,0\n");
    scratch.fails("eval run --data unlabelled.csv", 1, &["expected a column \"label\""]);
}

#[test]
fn every_row_gets_its_prediction_in_order() {
    let scratch = difference_model("1,0,0\n", "--loss mse --scale none");
    let table: String = (0..2500).map(|row| format!("{row},0\n")).collect();
    let expected: String = (0..2500).map(|row| format!("{row}.0\n")).collect();
    assert_eq!(predictions(&scratch, &format!("a,b\n{table}")), format!("prediction\n{expected}"));
}

#[test]
fn class_names_stay_text_and_numbers_stay_numbers() {
    let first_cells = |training_rows| {
        let scratch = difference_model(training_rows, "--loss bce --scale none");
        let output = predictions(&scratch, "a,b\n0,1\n1,0\n");
        let records = csv::Reader::from_reader(output.as_bytes()).into_records();
        records.map(|record| record.unwrap()[0].to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(first_cells("0,1,=1+1\n1,0,\"b, \"\"c\"\"\"\n"), ["'=1+1", "b, \"c\""]);
    assert_eq!(first_cells("0,1,-1\n1,0,1\n"), ["-1", "1"]);
}

#[test]
fn predict_does_not_overwrite_what_it_reads() {
    let scratch = difference_model("1,0,0\n", "--loss mse");
    let before = scratch.text("data.csv");
    scratch.write("folder/part.csv", &before);
    scratch.fails("predict run --data data.csv --out ./run/../data.csv", 2, &["would overwrite"]);
    scratch.fails("predict run --data data.csv --out run/weights.safetensors", 2, &["would overwrite"]);
    scratch.fails("predict run --data folder --out folder/part.csv", 2, &["among the input files"]);
    assert_eq!([scratch.text("data.csv"), scratch.text("folder/part.csv")], [before.clone(), before]);
}

#[test]
fn kept_columns_and_predictions_go_to_standard_output() {
    let scratch = difference_model("1,0,0\n", "--loss mse --scale none");
    scratch.write("new/1.csv", "id,a,b\n007,3,1\n");
    scratch.write("new/2.csv", "b;a;id\n1;0;=A1\n");
    let output = scratch.command("predict run --data new --keep id,b --out -").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "id,b,prediction\n007,1,2.0\n'=A1,1,-1.0\n");
}
