//! A control group's limit on memory, and a disk that fills. Private mounts stand in for both.

mod common;

use std::process::Command;

use common::{Scratch, clicks, finish};

/// 4.3 million parameters, which with their gradients and Adam's state take 69 MB on one place.
const TRAIN: &str = "train --model mlp:2048,2048 --optimizer adam --places 1 --batch 2 --steps 1";

/// Runs `oarlock` where the topmost group has this limit, and gives what it says.
fn limited(megabytes: u64, words: &str, code: i32) -> String {
    let scratch = Scratch::new();
    for file in ["groups/memory.max", "groups/memory/memory.limit_in_bytes"] {
        scratch.write(file, format!("{}\n", megabytes * 1_000_000));
    }
    mounted(&scratch, "--bind groups /sys/fs/cgroup", words, code)
}

/// Runs `oarlock` after a `mount` with these arguments, and gives what it says.
fn mounted(scratch: &Scratch, mount: &str, words: &str, code: i32) -> String {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &format!("mount {mount} && exec \"$@\"")]);
    command.args(["sh", env!("CARGO_BIN_EXE_oarlock")]).args(words.split(' '));
    finish(command.current_dir(scratch.path("")), code).stderr
}

#[test]
fn a_step_must_fit_the_group_s_limit() {
    let said = limited(50, TRAIN, 2);
    assert!(said.contains("at least 0.07 GB") && said.contains("cgroup) is 0.05 GB"), "{said}");
    limited(100, TRAIN, 0);
}

#[test]
#[cfg(feature = "gloo")]
fn ranks_on_one_host_share_the_limit() {
    let said = limited(100, &format!("launch --ranks 2 -- {TRAIN}"), 1);
    assert!(said.contains("0.14 GB of memory for the 2 ranks"), "{said}");
}

#[test]
fn servers_on_one_host_share_the_limit() {
    // The rank holds no optimizer state, and fits. Each server's half does too, but not both.
    let said = limited(50, &format!("launch --ranks 1 --servers 2 -- {TRAIN}"), 1);
    assert!(said.contains("server") && said.contains("GB") && !said.contains("a step needs"), "{said}");
}

#[test]
fn a_table_that_fills_its_disk_says_so() {
    let scratch = Scratch::new();
    scratch.write("clicks.csv", clicks(0..400));
    std::fs::create_dir(scratch.path("rows")).unwrap();
    let train = "train --data clicks.csv --model ctr:4 --batch 16 --table-memory 1KiB --table-folder rows";
    let said = mounted(&scratch, "-t tmpfs -o size=12k tmpfs rows", train, 1);
    assert!(said.contains("disk store in") && said.contains("No space left"), "{said}");
}
