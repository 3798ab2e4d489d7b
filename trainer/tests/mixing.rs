//! Data that is not held whole is mixed over all of its files.

mod common;

use common::{Scratch, assert_close, clicks, finish, gzip, number};

/// A click log with all its negative rows first, as one gzip file.
fn sorted_log() -> Scratch {
    let (scratch, text) = (Scratch::new(), clicks(0..3000));
    let mut lines: Vec<_> = text.lines().collect();
    lines[1..].sort_by_key(|line| line.ends_with('1'));
    scratch.write("data.csv.gz", gzip(lines.join("\n")));
    scratch
}

const OPTIONS: &str = "--data data.csv.gz --list-separator | --model ctr:8 --batch 16 --lr 0.01 --places 2";

#[test]
fn sorted_data_trains_as_well_as_when_it_is_shuffled_whole() {
    let scratch = sorted_log();
    let scores = |options| scratch.summary(&format!("train {OPTIONS} --eval-data data.csv.gz {options}"));
    let loss = |options| number(&scores(options)["eval"]["loss"]);
    let whole = loss("");
    assert!(loss("--shuffle-rows 160") < 1.1 * whole);
    assert!(loss("--no-shuffle") > 2.0 * whole);
}

#[test]
fn each_epoch_has_every_row_once_in_an_order_of_its_own() {
    let scratch = Scratch::new();
    let line = |row: usize| format!("{row}.5,{},{},{}\n", ["", "a", "b|c"][row % 3], 1 + row % 4, row / 75);
    scratch.write("data.csv.gz", gzip(format!("x,tags,w,label\n{}", (0..150).map(line).collect::<String>())));
    // A model that never changes gives each row a loss by which it can be known.
    let losses = |options| {
        scratch.trained_weights(&format!(
            "{OPTIONS} --weight w --lr 0 --sparse-lr 0 --embedding-width 0 --batch 1 --epochs 4 {options}"
        ));
        scratch.losses("latest")
    };
    let sorted = |losses: &[f64]| {
        let mut losses = losses.to_vec();
        losses.sort_by(f64::total_cmp);
        losses
    };
    let (in_order, mixed) = (losses("--no-shuffle"), losses("--shuffle-rows 40"));
    assert!(mixed.chunks(150).any(|epoch| sorted(&epoch[..40]) != sorted(&mixed[..40])));
    for epoch in mixed.chunks(150) {
        sorted(epoch)
            .iter()
            .zip(sorted(&in_order[..150]))
            .for_each(|(&found, expected)| assert_close(found, expected));
    }
}

#[test]
fn a_resumed_run_has_the_bits_of_the_unbroken_one() {
    let scratch = sorted_log();
    let options = format!("{OPTIONS} --shuffle-rows 500 --epochs 2");
    scratch.succeeds(&format!("train {options} --steps 201 --out run"));
    scratch.succeeds(&format!("train {options} --out run --resume"));
    assert_eq!(scratch.bytes("run/weights.safetensors"), scratch.trained_weights(&options));
    assert_eq!(scratch.losses("run"), scratch.losses("latest"));
}

#[test]
fn a_temporary_folder_without_room_is_named() {
    let scratch = sorted_log();
    let mut command = scratch.command(&format!("train {OPTIONS} --shuffle-rows 500"));
    let said = finish(command.env("TMPDIR", scratch.path("absent")), 1).stderr;
    assert!(said.contains("absent") && said.contains("TMPDIR"), "{said}");
}
