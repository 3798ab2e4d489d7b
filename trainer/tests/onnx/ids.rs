//! Ids that a model takes from a float input.

use crate::common::{Scratch, assert_close};
use crate::serving::check_table;
use crate::write_models;

const TRAIN: &str = "train --model m.onnx --loss mse --lr 0 --steps 1";

/// The output is the first column plus the table's entry for the last, whose ids start at 1.
fn with_run() -> Scratch {
    let scratch = Scratch::new();
    let model = "g (float[n,2] x) => (float[n] y)
        <float[3] table = {10, 20, 30}, int64 first = {0}, int64 last = {-1}, int64 one = {1}> {
            amount = Gather<axis = 1>(x, first) item = Gather<axis = 1>(x, last)
            whole = Cast<to = 7>(item) id = Sub(whole, one) entry = Gather(table, id) y = Add(entry, amount) }";
    write_models(&scratch, &[("m.onnx", model)]);
    scratch.write("data.csv", "amount,item,label\n5,1,0\n7,3,0\n5,2,0\n7,2,0\n");
    scratch.succeeds(&format!("{TRAIN} --data data.csv --out run"));
    scratch
}

#[test]
fn only_the_other_columns_are_scaled() {
    let scratch = with_run();
    check_table(&scratch, "run", "data.csv");
    let predictions = scratch.text("run.csv");
    assert_eq!(predictions.lines().count(), 5);
    for (line, expected) in predictions.lines().skip(1).zip([9.0, 31.0, 19.0, 21.0]) {
        assert_close(line.parse().unwrap(), expected);
    }
}

#[test]
fn an_id_that_is_missing_or_out_of_range_is_an_error_with_its_row() {
    let scratch = with_run();
    for (item, cause) in [("0", "the id -1"), ("4", "the id 3"), ("", "\"item\" is missing")] {
        scratch.write("bad.csv", format!("amount,item,label\n5,1,0\n,2,0\n6,{item},1\n"));
        for command in [
            &format!("{TRAIN} --data bad.csv"),
            &format!("{TRAIN} --data data.csv --eval-data bad.csv"),
            "train --init-from run --data bad.csv",
            "eval run --data bad.csv",
            "predict run --data bad.csv --out out.csv",
        ] {
            scratch.fails(command, 1, &["bad.csv, row 3", cause]);
        }
    }
}
