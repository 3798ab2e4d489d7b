//! Click models, from the first day to the export.

mod common;

use std::collections::BTreeMap;

use common::{Scratch, assert_close, clicks, number, read_weights};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const HEADER_BYTES: usize = 80;
const PLAIN: &str = "--model ctr:8 --batch 16 --epochs 1 --no-shuffle --scale none --places 2";

/// Show, click, embed_w and embedx by key, read from an export as docs/formats.md says.
fn exported(scratch: &Scratch, run: &str, options: &str) -> BTreeMap<u64, Vec<f32>> {
    scratch.succeeds(&format!("export {run} --out exported --overwrite {options}"));
    let manifest: serde_json::Value = serde_json::from_slice(&scratch.bytes("exported/export.json")).unwrap();
    let (bytes, size) =
        (scratch.bytes("exported/table.bin"), 8 + 4 * (3 + number(&manifest["embedding_width"]) as usize));
    let record = |record: &[u8]| {
        let values = record[8..].as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        (u64::from_le_bytes(record[..8].try_into().unwrap()), values)
    };
    bytes[HEADER_BYTES..].chunks_exact(size).take(number(&manifest["keys"]) as usize).map(record).collect()
}

fn results(scratch: &Scratch, run: &str) -> [Vec<u8>; 2] {
    exported(scratch, run, "");
    [scratch.bytes(&format!("{run}/state.bin")), scratch.bytes("exported/table.bin")]
}

#[test]
fn a_label_that_depends_only_on_pairs_of_ids_is_learned() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut pairs = |count| {
        let row = |_| {
            let (user, item) = (random.random_range(0..60), random.random_range(0..60));
            format!("u{user},i{item},{}\n", (user + item) % 2)
        };
        format!("user,item,label\n{}", (0..count).map(row).collect::<String>())
    };
    let scratch = Scratch::new();
    scratch.write("train.csv", pairs(20_000));
    scratch.write("test.csv", pairs(2000));
    let auc = |options| {
        number(
            &scratch.summary(&format!("train --data train.csv --eval-data test.csv {options}"))["eval"]["auc"],
        )
    };
    assert!(auc("") > 0.95, "{}", auc(""));
    assert!(auc("--model ctr:16 --embedx-threshold 1e9") < 0.8);
}

#[test]
fn small_tables_get_enough_epochs() {
    let scratch = Scratch::new();
    let rows = (0..150)
        .map(|row| format!("{},{},{}\n", ["a", "b", "c"][row % 3], row % 7, ["x", "y", "z"][row % 3]));
    scratch.write("data.csv", format!("kind,noise,label\n{}", rows.collect::<String>()));
    let summary = scratch.summary("train --data data.csv --eval-data data.csv --model ctr");
    assert_eq!((number(&summary["eval"]["accuracy"]), number(&summary["table"]["keys"])), (1.0, 3.0));
}

#[test]
fn two_files_in_turn_equal_one_run_over_both() {
    let scratch = Scratch::new();
    scratch.write("days/1.csv", clicks(0..160));
    scratch.write("days/2.csv", clicks(160..320));
    scratch.succeeds(&format!("train {PLAIN} --date 2026-03-01 --data days --out both"));
    scratch.succeeds(&format!("train {PLAIN} --date 2026-03-01 --data days/1.csv --out first"));
    scratch
        .succeeds(&format!("train {PLAIN} --date 20260301 --data days/2.csv --init-from first --out second"));
    assert!(results(&scratch, "second") == results(&scratch, "both"));
    assert_eq!([scratch.losses("first"), scratch.losses("second")].concat(), scratch.losses("both"));
    // What is left out is the earlier run's.
    scratch.succeeds("train --no-shuffle --places 2 --data days/2.csv --init-from first --out terse");
    assert!(results(&scratch, "terse") == results(&scratch, "both"));
}

#[test]
fn places_agree_and_passes_tiers_and_streaming_change_no_bit() {
    let scratch = Scratch::new();
    scratch.write("data.csv", clicks(0..500));
    let train = |run: &str, options: &str| {
        let words = "train --data data.csv --list-separator | --model ctr:8 --batch 32 --epochs 2 --shuffle-rows 128 --places 1";
        scratch.command(&format!("{words} --out {run} {options}"))
    };
    common::finish(&mut train("one", ""), 0);
    let (weights, rows) =
        (read_weights(&scratch.path("one/weights.safetensors")), exported(&scratch, "one", ""));
    for (run, options) in [
        ("two", "--places 2"),
        ("three", "--places 3 --strategy reduce"),
        ("merged", "--batch 8 --merge-steps 4"),
    ] {
        common::finish(&mut train(run, options), 0);
        let found = read_weights(&scratch.path(&format!("{run}/weights.safetensors")));
        found.values().flatten().zip(weights.values().flatten()).for_each(|(&a, &b)| assert_close(a, b));
        let found = exported(&scratch, run, "");
        assert!(found.keys().eq(rows.keys()));
        found
            .values()
            .flatten()
            .zip(rows.values().flatten())
            .for_each(|(&a, &b)| assert_close(a.into(), b.into()));
    }
    common::finish(&mut train("cut", "--pass-rows 32 --checkpoint-every 5"), 0);
    common::finish(&mut train("disk", "--pass-rows 64 --table-memory 2KiB"), 0);
    common::finish(train("streamed", "").env("OARLOCK_DATA_BYTES", "0"), 0);
    for run in ["cut", "disk", "streamed"] {
        assert!(results(&scratch, run) == results(&scratch, "one"), "{run}");
    }
}

#[test]
fn evaluation_is_exact_and_leaves_the_table_alone() {
    let scratch = Scratch::new();
    scratch.write("train.csv", clicks(0..300));
    scratch.write("test.csv", clicks(900..1100));
    let summary = scratch
        .summary(&format!("train {PLAIN} --epochs 2 --data train.csv --eval-data test.csv --out scored"));
    scratch.succeeds(&format!("train {PLAIN} --epochs 2 --data train.csv --out unscored"));
    assert!(results(&scratch, "scored") == results(&scratch, "unscored"));
    assert_eq!(scratch.summary("eval unscored --data test.csv --places 2")["eval"], summary["eval"]);

    scratch.succeeds("predict scored --data test.csv --out p.csv --table-memory 2KiB");
    let last = |text: String| {
        text.lines()
            .skip(1)
            .map(|line| line.rsplit(',').next().unwrap().parse().unwrap())
            .collect::<Vec<f64>>()
    };
    let (odds, labels) = (last(scratch.text("p.csv")), last(scratch.text("test.csv")));
    let of = |class| odds.iter().zip(&labels).filter(move |(_, label)| **label == class).map(|(&p, _)| p);
    let wins: f64 =
        of(1.0).flat_map(|p| of(0.0).map(move |q| f64::from(p > q) + f64::from(p == q) / 2.0)).sum();
    let loss = -(of(1.0).map(f64::ln).sum::<f64>() + of(0.0).map(|p| (1.0 - p).ln()).sum::<f64>()) / 200.0;
    assert_close(number(&summary["eval"]["auc"]), wins / (of(1.0).count() * of(0.0).count()) as f64);
    assert_close(number(&summary["eval"]["loss"]), loss);
    assert_close(number(&summary["eval"]["calibration"]), odds.iter().sum::<f64>() / of(1.0).count() as f64);
}

#[test]
fn ids_of_all_64_bits_keep_their_rows_through_days_eviction_and_export() {
    let ids = [0, 5, (1 << 32) + 5, 1 << 53, (1 << 53) + 1, 1 << 63, u64::MAX];
    let line = |id: u64, click| format!("click:{click} ad:{id}\n");
    let scratch = Scratch::new();
    // Each id has as many clicks as its position, but for the one that is to be evicted.
    let first = ids.iter().zip(1..).map(|(&id, n)| if n == 3 { line(id, 0) } else { line(id, 1).repeat(n) });
    scratch.write("first.txt", first.collect::<String>());
    scratch.write("second.txt", line(u64::MAX, 0) + &line(77, 1));
    scratch.succeeds(&format!("train {PLAIN} --data first.txt --date 10 --out first"));
    let counts = |run, options| {
        exported(&scratch, run, options).into_iter().map(|(id, row)| (id, row[0], row[1])).collect::<Vec<_>>()
    };
    let expected: Vec<_> = ids
        .iter()
        .zip(1..)
        .map(|(&id, n)| if n == 3 { (id, 1.0, 0.0) } else { (id, n as f32, n as f32) })
        .collect();
    assert_eq!(counts("first", ""), expected);
    assert_eq!(counts("first", "--min-score 5.5"), expected[5..]);

    let summary =
        scratch.summary("train --data second.txt --init-from first --date 12 --shrink --out second");
    assert_eq!(summary["table"]["keys"], 7);
    let second = counts("second", "");
    assert!(second.iter().map(|row| row.0).eq([0, 5, 77, 1 << 53, (1 << 53) + 1, 1 << 63, u64::MAX]));
    assert_close(second[1].1.into(), 2.0 * 0.98 * 0.98);
    assert_close(second[6].1.into(), 7.0 * 0.98 * 0.98 + 1.0);
    assert_eq!(counts("second", "--delta"), [second[2], second[6]]);
    scratch.fails("train --data second.txt --init-from second --date 11", 1, &["--date"]);
}

#[test]
fn a_weight_counts_as_repeated_rows_in_the_table_too() {
    let scratch = Scratch::new();
    scratch.write("weighted.csv", "ad,w,label\na,2,1\nb,1,0\na,1,0\nc,0,1\nd,1e-39,1\n");
    scratch.write("repeated.csv", "ad,label\na,1\na,1\nb,0\na,0\n");
    scratch.succeeds(&format!("train {PLAIN} --epochs 3 --data weighted.csv --weight w --out weighted"));
    scratch.succeeds(&format!("train {PLAIN} --epochs 3 --data repeated.csv --out repeated"));
    let [weighted, repeated] = ["weighted", "repeated"].map(|run| exported(&scratch, run, ""));
    assert!(weighted.keys().eq(repeated.keys()));
    weighted
        .values()
        .flatten()
        .zip(repeated.values().flatten())
        .for_each(|(&a, &b)| assert_close(a.into(), b.into()));
}

#[test]
fn a_size_limit_holds_while_new_ids_keep_coming() {
    let scratch = Scratch::new();
    scratch.write(
        "data.txt",
        (0..2000)
            .map(|row| format!("click:{} ad:{} user:{}\n", row % 2, row % 3, 100 + row))
            .collect::<String>(),
    );
    let said =
        scratch.succeeds(&format!("train {PLAIN} --data data.txt --table-max-keys 100 --out run")).stderr;
    let rows = exported(&scratch, "run", "");
    assert!(said.contains("Evicted") && (50..=100).contains(&rows.len()), "{} keys: {said}", rows.len());
    assert_eq!(rows[&0][0] + rows[&1][0] + rows[&2][0], 2000.0);
}

#[test]
fn conflicts_are_refused() {
    let scratch = Scratch::with_points();
    scratch.write("clicks.csv", clicks(0..64));
    scratch.succeeds(&format!("train {PLAIN} --data clicks.csv --out run"));
    scratch.succeeds("train --data data.csv --steps 1 --out dense");
    for (words, code, part) in [
        ("train --data data.csv --cvm", 2, "--model ctr"),
        ("train --data data.csv --date 3", 2, "ctr model"),
        ("train --data clicks.csv --date 2026-02-30", 2, "expected a date"),
        ("train --data clicks.csv --init-from run --model ctr:9", 2, "ctr:8"),
        ("train --data clicks.csv --init-from run --embedding-width 4", 2, "--embedding-width"),
        ("train --data clicks.csv --init-from run --loss mse", 2, "bce"),
        ("train --data clicks.csv --init-from nowhere", 1, "nowhere"),
        ("launch --ranks 1 -- train --data /dev/stdin", 2, "cannot be a pipe"),
        ("export dense --out served", 2, "model.onnx"),
        ("export run --out run", 2, "overwrite the input"),
        ("export run --out dense", 1, "other files"),
    ] {
        scratch.fails(words, code, &[part]);
    }
    let said = scratch.succeeds("train --data clicks.csv --init-from run --optimizer sgd").stderr;
    assert!(said.contains("starts afresh"), "{said}");
}

#[test]
fn a_row_with_no_keys_gets_its_prediction() {
    let scratch = Scratch::new();
    for (run, train, unknown) in [
        ("one", "u,label\na,1\nb,0\n", "u\na\n\"\"\nb\n"),
        ("two", "u,v,label\na,c,1\nb,d,0\n", "u,v\na,c\n,\nb,d\n"),
    ] {
        scratch.write("train.csv", train);
        scratch.write("unknown.csv", unknown);
        scratch.succeeds(&format!("train --data train.csv --out {run}"));
        scratch.succeeds(&format!("predict {run} --data unknown.csv --out p.csv"));
        assert_eq!(scratch.text("p.csv").lines().count(), 4);
    }
}
