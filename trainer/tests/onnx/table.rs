//! Imported models whose inputs are filled by name, from columns and from the sparse table.

use std::process::Command;

use crate::common::{Scratch, assert_close, clicks, finish, number, python};
use crate::serving::check_served;
use crate::{repository, write_models};

const DATA: &str = "--data monday.csv --list-separator | --batch 16 --lr 0.01";

/// Each place of the history, and of its mask, has weights of its own, so that any other order would show.
const ALL_INPUTS: &str = "g (bool[n,3] seen_mask, float[n,2,3] pooled, float[n,3,3] seen, float[n,1] dense,
        int64[n] hour, float[n,2] pair) => (float[n,1] y)
    <float[24,2] hours = {}, float[23,4] hidden = {}, float[4,1] out = {}> {
        slots = Flatten(pooled) history = Flatten(seen) real = Cast<to = 1>(seen_mask) time = Gather(hours, hour)
        all = Concat<axis = 1>(slots, history, real, dense, time, pair)
        sums = MatMul(all, hidden) units = Tanh(sums) y = MatMul(units, out) }";

/// It has no weights but the table's.
const SUM_OF_SLOTS: &str = "g (float[n,2,3] pooled) => (float[n] y) <int64[2] axes = {1, 2}> {
    y = ReduceSum<keepdims = 0>(pooled, axes) }";

fn visits(rows: std::ops::Range<u64>) -> String {
    let row = |row: u64| {
        let bits = xxhash_rust::xxh3::xxh3_64(&row.to_le_bytes());
        let (user, item, hour) = (bits % (9 + row / 20), (bits >> 8) % 11, (bits >> 16) % 24);
        let seen: Vec<_> =
            (0..(bits >> 24) % 6).map(|at| ((bits >> (28 + 4 * at)) % 11).to_string()).collect();
        let (price, label) = ((bits >> 52) % 50, u8::from((user + item + bits % 2).is_multiple_of(3)));
        format!("u{user},{},{item},{price}.5,{hour},0.{}|-1,{label}\n", seen.join("|"), row % 7)
    };
    format!("user,seen,item,price,hour,pair,label\n{}", rows.map(row).collect::<String>())
}

fn with_visits() -> Scratch {
    let scratch = Scratch::new();
    write_models(&scratch, &[("all.onnx", ALL_INPUTS), ("sum.onnx", SUM_OF_SLOTS)]);
    scratch.write("monday.csv", visits(0..150));
    scratch.write("tuesday.csv", visits(150..300));
    scratch.write("new.csv", visits(900..960));
    scratch
}

#[track_caller]
fn assert_same_losses(scratch: &Scratch, run: &str, other: &str) {
    let (found, expected) = (scratch.losses(run), scratch.losses(other));
    assert!(found.len() > 3 && found.len() == expected.len());
    found.into_iter().zip(expected).for_each(|(found, expected)| assert_close(found, expected));
}

#[test]
fn the_built_in_models_own_graph_trains_as_it_does() {
    let scratch = Scratch::new();
    scratch.write("monday.csv", clicks(0..200));
    for options in ["", "--cvm --pooling mean"] {
        let train = format!("train {DATA} --ignore price --overwrite {options}");
        scratch.succeeds(&format!("{train} --model ctr:8 --steps 0 --out fresh"));
        scratch.succeeds("export fresh --out export --overwrite");
        scratch.succeeds(&format!("{train} --model ctr:8 --out built-in"));
        scratch.succeeds(&format!("{train} --model export/model.onnx --out own"));
        assert_same_losses(&scratch, "own", "built-in");
    }
}

#[test]
fn the_sum_of_a_history_trains_as_its_pooled_slot() {
    let scratch = with_visits();
    let model = "g (float[n,1,3] pooled, float[n,5,3] seen) => (float[n] y) <int64[2] axes = {1, 2}> {
        all = Concat<axis = 1>(pooled, seen) y = ReduceSum<keepdims = 0>(all, axes) }";
    write_models(&scratch, &[("history.onnx", model)]);
    for run in ["sum", "history"] {
        let train =
            format!("train {DATA} --share-keys item,seen --ignore user,pair --model {run}.onnx --out {run}");
        assert_eq!(scratch.summary(&train)["table"]["keys"], 11);
    }
    assert_same_losses(&scratch, "history", "sum");
}

#[test]
fn any_layout_gives_one_devices_losses() {
    let scratch = with_visits();
    let train = format!("train {DATA} --model all.onnx --share-keys item,seen --shuffle-rows 64");
    scratch.succeeds(&format!("{train} --places 1 --out one"));
    let mut layouts = vec![
        format!("{train} --places 3 --pass-rows 20"),
        format!("{train} --batch 8 --merge-steps 2"),
        format!("launch --ranks 2 --servers 2 -- {train}"),
    ];
    layouts.extend(cfg!(feature = "gloo").then(|| format!("launch --ranks 2 -- {train}")));
    for layout in layouts {
        scratch.succeeds(&format!("{layout} --out many --overwrite"));
        assert_same_losses(&scratch, "many", "one");
    }
}

#[test]
fn a_model_of_the_table_alone_trains_on_servers() {
    let scratch = with_visits();
    let train = format!("train {DATA} --model sum.onnx --sparse user,item --ignore seen,pair");
    scratch.succeeds(&format!("{train} --out one"));
    scratch.succeeds(&format!("launch --ranks 2 --servers 1 -- {train} --out served"));
    assert_same_losses(&scratch, "served", "one");
}

#[test]
fn a_base_and_its_delta_are_served_as_the_run_predicts() {
    let scratch = with_visits();
    let options = "--model all.onnx --share-keys seen,item --negative-rate 0.5 --date 1";
    let monday = scratch.summary(&format!("train {DATA} {options} --eval-data new.csv --out monday"));
    let unknown = &monday["eval"]["unknown_keys"];
    assert!(number(&unknown["user"]) > 0.1 && unknown["seen"] == 0.0, "{unknown}");
    scratch.succeeds("export monday --out base");
    check_served(&scratch, "monday", "new.csv", &["base"]);

    let next_day = "train --data tuesday.csv --init-from monday --date 2 --shrink --shrink-score 2";
    scratch.succeeds(&format!("{next_day} --negative-rate 0.25 --out tuesday"));
    scratch.succeeds("export tuesday --delta --out delta");
    check_served(&scratch, "tuesday", "new.csv", &["base", "delta"]);
    scratch.fails(&format!("{next_day} --share-keys user,item"), 2, &["--share-keys differs"]);
}

#[test]
fn keys_that_are_older_than_the_history_never_reach_the_table() {
    let scratch = Scratch::new();
    let model = "g (float[n,2,1] seen) => (float[n] y) <int64[2] axes = {1, 2}> {
        y = ReduceSum<keepdims = 0>(seen, axes) }";
    write_models(&scratch, &[("m.onnx", model)]);
    scratch.write("data.csv", "seen,label\na|b|c|d,1\ne|d|c,0\n,1\n");
    assert_eq!(
        scratch.summary("train --model m.onnx --data data.csv --list-separator |")["table"]["keys"],
        2
    );
}

#[test]
fn a_slot_file_fills_the_inputs_as_a_table_does() {
    let scratch = with_visits();
    let line = |row: &str| {
        let names = ["user", "seen", "item", "price", "hour", "pair", "label"];
        let cells = names.iter().zip(row.split(','));
        let pairs =
            cells.flat_map(|(name, cell)| cell.split_terminator('|').map(move |it| format!("{name}:{it}")));
        pairs.collect::<Vec<_>>().join(" ").replace(":u", ":100") + "\n"
    };
    scratch.write("monday.txt", visits(0..150).lines().skip(1).map(line).collect::<String>());
    // The two have other keys, and so other starting rows. Without `embedx`, those are all zeros.
    let train = "train --model all.onnx --embedx-threshold 1000 --share-keys item,seen --batch 16";
    let in_name_order = |row: &str| {
        let cells: Vec<_> = row.split(',').collect();
        [2, 0, 1, 3, 4, 5, 6].map(|column| cells[column]).join(",") + "\n"
    };
    scratch.write("monday.csv", visits(0..150).lines().map(in_name_order).collect::<String>());
    scratch.succeeds(&format!("{train} --data monday.csv --list-separator | --out table"));
    scratch.succeeds(&format!("{train} --data monday.txt --out slots"));
    assert_same_losses(&scratch, "slots", "table");
    scratch.write("bad.txt", "user:1 item:2 hour:3 pair:1 label:0\n");
    scratch.fails("eval slots --data bad.txt", 1, &["line 1", "expected 2 values for the input \"pair\""]);
}

#[test]
fn columns_fill_a_model_without_a_table_unscaled() {
    let scratch = Scratch::new();
    let model = "g (int64[n] item, float[n] price) => (float[n] y) <float[3] table = {10, 20, 30}> {
        entry = Gather(table, item) y = Add(entry, price) }";
    write_models(&scratch, &[("m.onnx", model)]);
    scratch.write("data.csv", "note,price,item,label\nx,0.5,2,0\ny,100,0.0,0\n");
    scratch.succeeds("train --model m.onnx --data data.csv --loss mse --lr 0 --steps 1 --out run");
    scratch.write("new.csv", "item,price\n1,-3\n2,0.25\n");
    scratch.succeeds("predict run --data new.csv --out out.csv");
    assert_eq!(scratch.text("out.csv"), "prediction\n17.0\n30.25\n");
    for (row, cause) in
        [("3,1", "row 2: the id 3"), ("1.5,1", "a whole number"), ("1,", "the input \"price\"")]
    {
        scratch.write("bad.csv", format!("item,price\n1,1\n{row}\n"));
        scratch.fails("predict run --data bad.csv --out out.csv", 1, &["bad.csv", cause]);
    }
}

#[test]
fn inputs_that_the_columns_do_not_fill_are_refused() {
    let scratch = with_visits();
    let variants = [
        ("hour", "minute", "no column fills the model's input \"minute\""),
        ("seen", "past", "no column fills the model's input \"past\""),
        ("pair", "label", "would get the label"),
    ];
    for (name, other, cause) in variants {
        write_models(&scratch, &[("other.onnx", &ALL_INPUTS.replace(name, other))]);
        scratch.fails(&format!("train {DATA} --model other.onnx"), 1, &[cause]);
    }
    for (options, code, cause) in [
        ("all.onnx --ignore user", 1, "\"pooled\" takes 2 sparse columns, but the data has 1 [\"item\"]"),
        ("all.onnx --ignore price", 1, "\"dense\" takes 1 dense value, but the data has 0"),
        ("all.onnx --sparse hour", 1, "its column is sparse"),
        ("all.onnx --embedding-width 8", 2, "which is 2"),
        ("all.onnx --share-keys item", 2, "two or more columns"),
        ("sum.onnx --dense price", 2, "--dense names \"price\""),
    ] {
        scratch.fails(&format!("train {DATA} --model {options}"), code, &[cause]);
    }
}

#[test]
fn a_model_of_probabilities_is_served_with_the_true_odds() {
    let scratch = with_visits();
    for (outputs, closing) in [(1, "Sigmoid"), (2, "Softmax"), (2, "Identity")] {
        let model = format!(
            "g (float[n,2,3] pooled) => (float[n,{outputs}] y) <float[6,{outputs}] w = {{}}> {{
                flat = Flatten(pooled) z = MatMul(flat, w) y = {closing}(z) }}"
        );
        write_models(&scratch, &[("m.onnx", &model)]);
        let options = "--model m.onnx --ignore seen,pair --negative-rate 0.1 --overwrite";
        scratch.succeeds(&format!("train {DATA} {options} --out run"));
        scratch.succeeds("export run --out export --overwrite");
        check_served(&scratch, "run", "new.csv", &["export"]);
    }
}

#[test]
fn the_din_example_learns_from_its_histories_and_is_served() {
    let (scratch, mut job) = (Scratch::new(), Command::new(repository("examples/din/daily.sh")));
    job.env("OARLOCK", env!("CARGO_BIN_EXE_oarlock"))
        .env("PYTHON", python().get_program())
        .env("SERVER", repository("tests/reference/serve_export.py"))
        .env("ROWS", "4000");
    finish(job.current_dir(scratch.path("")), 0);
    // Without the histories only the price tells anything, which gives an AUC of about 0.53.
    let scores = &scratch.summary("eval run3 --data day4.csv --group user")["eval"];
    assert!(number(&scores["auc"]) > 0.7 && number(&scores["gauc"]) > 0.7, "{scores}");
    check_served(&scratch, "run3", "day4.csv", &["base", "delta2", "delta3"]);
}

/// [`ALL_INPUTS`] with the loss that the trainer would give it, for each row or as the batch's mean.
fn with_own_loss(is_mean: bool) -> String {
    let (shape, last) = if is_mean { ("", "ReduceMean<keepdims = 0>") } else { ("[n,1]", "Identity") };
    let loss = format!("soft = Softplus(y) hit = Mul(y, label) each = Sub(soft, hit) loss = {last}(each) }}");
    let ends = format!("pair, float[n,1] label) => (float[n,1] y, float{shape} loss)");
    ALL_INPUTS.replace("pair) => (float[n,1] y)", &ends).replace("out) }", &format!("out) {loss}"))
}

#[test]
fn a_models_own_loss_trains_and_ranks_as_the_built_in_loss() {
    let scratch = with_visits();
    // Each is written by itself, and so gets the same random weights.
    write_models(&scratch, &[("each.onnx", &with_own_loss(false))]);
    write_models(&scratch, &[("mean.onnx", &with_own_loss(true))]);
    let train = format!("train {DATA} --no-shuffle --eval-data new.csv --group item --shrink --overwrite");
    let expected = scratch.summary(&format!("{train} --model all.onnx --out built-in"));
    for options in ["each.onnx", "mean.onnx --places 3", "mean.onnx --batch 8 --merge-steps 2"] {
        let found = scratch.summary(&format!("{train} --model {options} --out own"));
        assert_same_losses(&scratch, "own", "built-in");
        for score in ["loss", "auc", "gauc", "ndcg"] {
            assert_close(number(&found["eval"][score]), number(&expected["eval"][score]));
        }
        // What shrinking keeps depends on the clicks.
        assert_eq!(found["table"], expected["table"]);
    }
    let unlabelled = |row: &str| format!("{}\n", row.rsplit_once(',').unwrap().0);
    scratch.write("unlabelled.csv", visits(900..960).lines().map(unlabelled).collect::<String>());
    scratch.succeeds("export own --out export");
    check_served(&scratch, "own", "unlabelled.csv", &["export"]);
}

#[test]
fn towers_train_without_labels_and_each_needs_only_its_own_columns() {
    let scratch = with_visits();
    let model = "g (float[n,1,3] pooled, float[n,1,3] item, float[n,1] dense)
            => (float[n] loss, float[n,3] of_item, float[n,1] of_price)
        <float[3] shift = {}, float[1] gain = {}, int64[1] one = {1}> {
            of_user = Flatten(pooled) flat = Flatten(item) of_item = Add(flat, shift) of_price = Mul(dense, gain)
            near = Sub(of_user, of_item) off = Add(near, of_price) square = Mul(off, off)
            loss = ReduceSum<keepdims = 0>(square, one) }";
    write_models(&scratch, &[("m.onnx", model)]);
    let options = "--model m.onnx --share-keys user,item --ignore seen,pair,hour --epochs 2";
    scratch.succeeds(&format!("train {DATA} {options} --out run"));
    scratch.write("whole.csv", "user,item,price\nu1,3,1\nu2,4,7\n");
    for (output, part) in [("of_item", "item\n3\n4\n"), ("of_price", "price\n1\n7\n")] {
        scratch.write("part.csv", part);
        let [whole, part] = ["whole", "part"].map(|name| {
            scratch.succeeds(&format!("predict run --data {name}.csv --output {output} --out out.csv"));
            scratch.text("out.csv")
        });
        assert_ne!(whole.lines().nth(1), whole.lines().nth(2));
        assert_eq!(part, whole);
    }
    scratch.fails("eval run --data new.csv --group user", 2, &["needs a label column"]);
}

#[test]
fn one_input_beside_the_label_takes_all_the_dense_columns() {
    let scratch = Scratch::with_points();
    let plain = "g (float[n,2] x) => (float[n,2] y) <float[2,2] w = {1, 2, -1, 0}> { y = MatMul(x, w) }";
    let own =
        "g (int64[n] label, float[n,2] x) => (float loss, float[n,2] y) <float[2,2] w = {1, 2, -1, 0}> {
        y = MatMul(x, w) loss = SoftmaxCrossEntropyLoss(y, label) }";
    write_models(&scratch, &[("plain.onnx", plain), ("own.onnx", own)]);
    for run in ["plain", "own"] {
        scratch.succeeds(&format!(
            "train --data data.csv --no-shuffle --steps 5 --model {run}.onnx --out {run}"
        ));
    }
    assert_same_losses(&scratch, "own", "plain");
    scratch.write("new.csv", "a,b\n1,2\n");
    scratch.succeeds("predict own --data new.csv --out out.csv");
    assert_eq!(scratch.text("out.csv").lines().next(), Some("y_0,y_1"));
    scratch.write("bad.csv", "a,b,label\n1,2,0\n3,4,0.5\n");
    scratch.fails("eval own --data bad.csv", 1, &["row 2", "0.5"]);
}
