//! The memory check under a control group's limit, which a private mount stands in for.

mod common;

use std::process::Command;

use common::{Scratch, finish};

/// 4.3 million parameters, which with their gradients and Adam's state take 69 MB on one place.
const TRAIN: &str = "train --model mlp:2048,2048 --optimizer adam --places 1 --batch 2 --steps 1";

/// Runs `oarlock` where the topmost group has this limit, and gives what it says.
fn limited(megabytes: u64, words: &str, code: i32) -> String {
    let scratch = Scratch::new();
    for file in ["groups/memory.max", "groups/memory/memory.limit_in_bytes"] {
        scratch.write(file, format!("{}\n", megabytes * 1_000_000));
    }
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        "mount --bind groups /sys/fs/cgroup && exec \"$@\"",
    ]);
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
