//! What a recommender's job needs beside its model: shared keys, sampled negatives and scores within groups.

mod common;

use common::{Scratch, assert_close, clicks, number};

const TRAIN: &str = "train --data monday.csv --list-separator | --model ctr:8 --batch 16";

fn with_clicks() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("monday.csv", clicks(0..300));
    scratch.write("tuesday.csv", clicks(300..600));
    scratch
}

/// The log-odds of a click in each of Tuesday's rows.
fn log_odds(scratch: &Scratch, run: &str) -> Vec<f64> {
    scratch.succeeds(&format!("predict {run} --data tuesday.csv --out out.csv"));
    let of_line = |line: &str| {
        let cells: Vec<f64> = line.split(',').map(|cell| cell.parse().unwrap()).collect();
        (cells[2] / cells[1]).ln()
    };
    scratch.text("out.csv").lines().skip(1).map(of_line).collect()
}

#[test]
fn columns_that_share_their_keys_have_one_row_for_a_value() {
    let scratch = Scratch::new();
    // Only the first column still has its ids' zeros.
    scratch.write("data.csv", "a,b,c,d,label\n007,7,12,7,1\n012,12,7,12,0\n");
    let keys = |options: &str| {
        scratch.summary(&format!("train --data data.csv --sparse a,b,c,d {options}"))["table"]["keys"].clone()
    };
    assert_eq!(keys(""), 8);
    assert_eq!(keys("--share-keys a,b --share-keys d,c"), 4);
    assert_eq!(keys("--share-keys c,d --share-keys b,c --share-keys a,d"), 2);
    scratch.fails("train --data data.csv --share-keys a,b --dense a", 2, &["\"a\" cannot be both"]);
}

#[test]
fn the_negative_rate_multiplies_the_odds() {
    let scratch = with_clicks();
    for loss in ["bce", "cross-entropy"] {
        scratch.succeeds(&format!("{TRAIN} --loss {loss} --out all --overwrite"));
        scratch.succeeds(&format!("{TRAIN} --loss {loss} --negative-rate 0.2 --out sampled --overwrite"));
        assert_eq!(scratch.losses("sampled"), scratch.losses("all"));
        for (sampled, all) in log_odds(&scratch, "sampled").into_iter().zip(log_odds(&scratch, "all")) {
            assert_close(sampled, all + 0.2f64.ln());
        }
    }
    scratch.fails(&format!("{TRAIN} --negative-rate 0"), 2, &["--negative-rate"]);
    scratch.fails(&format!("{TRAIN} --negative-rate 0.5 --loss mse"), 2, &["two classes"]);
}

#[test]
fn a_later_day_keeps_the_rate_or_changes_it_without_moving_the_predictions() {
    let scratch = with_clicks();
    scratch.succeeds(&format!("{TRAIN} --negative-rate 0.2 --out monday"));
    let before = log_odds(&scratch, "monday");
    let next_day = "train --data tuesday.csv --init-from monday --lr 0 --batch 300 --steps 1";
    for (option, rate) in [("", 0.2), ("--negative-rate 0.5", 0.5), ("--negative-rate 1", 1.0)] {
        scratch.succeeds(&format!(
            "{next_day} --sparse-lr 0 --embedx-threshold 99 {option} --out next --overwrite"
        ));
        assert_eq!(log_odds(&scratch, "next"), before);
        let rows = clicks(300..600);
        let signs = rows.lines().skip(1).map(|row| if row.ends_with('1') { -1.0 } else { 1.0 });
        let losses = signs.zip(&before).map(|(sign, odds)| (sign * (odds - f64::ln(rate))).exp().ln_1p());
        assert_close(scratch.losses("next")[0], losses.sum::<f64>() / 300.0);
    }
}

#[test]
fn groups_are_scored_by_any_column() {
    let scratch = Scratch::new();
    scratch.write("train.csv", format!("x,label\n{}", "1,0\n2,0\n3,1\n4,1\n".repeat(20)));
    // The model ranks by `x`. The last two rows have no query, and query c has no positive.
    let rows = "a,4,1\nb,1,1\na,2,0\nb,3,0\nc,1,0\na,1,0\n,4,0\nNA,1,1\n";
    scratch.write("test.csv", format!("query,x,label\n{rows}"));
    let pairs = |row: &str| {
        let cells: Vec<_> = row.split(',').collect();
        let query = Some(cells[0]).filter(|query| !query.is_empty()).map(|query| format!(" query:{query}"));
        format!("label:{} x:{}{}\n", cells[2], cells[1], query.unwrap_or_default())
    };
    scratch.write("test.txt", rows.lines().map(pairs).collect::<String>());
    scratch.write("train.txt", "label:0 x:1\nlabel:0 x:2\nlabel:1 x:3\nlabel:1 x:4\n".repeat(20));
    for kind in ["csv", "txt"] {
        let train = format!("train --data train.{kind} --dense x --model mlp: --lr 0.1 --out {kind}");
        let trained = scratch.summary(&format!("{train} --eval-data test.{kind} --group query"));
        assert_close(number(&trained["eval"]["gauc"]), (3.0 * 1.0 + 2.0 * 0.0) / 5.0);
        assert_close(number(&trained["eval"]["ndcg"]), (1.0 + 1.0 / 3f64.log2()) / 2.0);
        let eval = format!("eval {kind} --data test.{kind}");
        assert_eq!(scratch.summary(&format!("{eval} --group query"))["eval"], trained["eval"]);
        assert!(scratch.summary(&eval)["eval"].get("gauc").is_none());
        scratch.fails(&format!("{eval} --group session"), 1, &["--group", "\"session\""]);
    }
    scratch.fails("train --group x0", 2, &["--group needs a label of two classes"]);
}

#[test]
fn libsvms_queries_are_groups() {
    let scratch = Scratch::new();
    scratch.write("train.svm", "0 qid:1 1:0.5\n0 qid:1 1:1.5\n1 qid:2 1:2.5\n1 qid:2 1:3.5\n".repeat(20));
    scratch.write("test.svm", "1 qid:7 1:3.5\n0 qid:7 1:1.5\n0 qid:7 1:0.5\n1 qid:8 1:0.5\n0 qid:8 1:2.5\n");
    let trained =
        scratch.summary("train --data train.svm --eval-data test.svm --group qid --model mlp: --lr 0.1");
    assert_close(number(&trained["eval"]["gauc"]), 3.0 / 5.0);
}

#[test]
fn negative_amounts_have_no_ndcg_and_cost_no_run() {
    let scratch = Scratch::new();
    scratch.write("data.csv", format!("user,x,label\n{}", "a,1,-0.5\na,2,1.5\nb,3,2.5\n".repeat(9)));
    let trained =
        scratch.summary("train --data data.csv --eval-data data.csv --ignore user --group user --out run");
    assert!(trained["eval"].get("ndcg").is_none() && scratch.path("run/run.json").exists(), "{trained}");
}
