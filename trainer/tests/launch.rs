//! What holds for ranks in any build.

mod common;

use std::os::unix::fs::PermissionsExt;

use common::running::{Running, all_end, wait_until};
use common::{Scratch, finish};

#[test]
fn a_launch_of_one_rank_trains_as_train_does() {
    let (scratch, train) = (Scratch::new(), "train --model mlp:8 --steps 3 --places 1");
    scratch.succeeds(&format!("launch --ranks 1 -- {train} --out launched"));
    scratch.succeeds(&format!("{train} --out direct"));
    assert_eq!(scratch.bytes("launched/weights.safetensors"), scratch.bytes("direct/weights.safetensors"));
    scratch.fails("launch --ranks 1 -- train --data absent.csv", 1, &["absent.csv", "rank 0 failed"]);
}

#[test]
fn a_killed_launchs_folder_is_private_and_goes_with_the_next() {
    let scratch = Scratch::with_points();
    std::fs::create_dir(scratch.path("tmp")).unwrap();
    let command = |steps: u64| {
        let mut command =
            scratch.command(&format!("launch --ranks 1 -- train --data data.csv --steps {steps}"));
        command.env("TMPDIR", scratch.path("tmp"));
        command
    };
    let modes = || {
        let entries = scratch.path("tmp").read_dir().unwrap();
        Vec::from_iter(entries.map(|entry| entry.unwrap().metadata().unwrap().permissions().mode() & 0o777))
    };
    let launch = Running::start(&mut command(1 << 30));
    wait_until("the rank starts", || !launch.children().is_empty());
    finish(&mut command(1), 0);
    let ranks = launch.children();
    drop(launch);
    all_end(&ranks);
    assert_eq!(modes(), [0o700]);
    finish(&mut command(1), 0);
    assert!(modes().is_empty());
}

#[test]
fn mistakes_are_usage_errors() {
    let scratch = Scratch::new();
    scratch.fails("launch --ranks 0 -- train", 2, &["--ranks"]);
    scratch.fails("launch --ranks 2 -- train --batch 0", 2, &["--batch"]);
    scratch.fails("launch --ranks 2 -- eval run --data x", 2, &["launch runs `train`"]);
    scratch.fails("launch --ranks 2 -- train --rendezvous meet", 2, &["ranks that others start"]);
    scratch.fails("train --rendezvous meet", 2, &["set RANK and WORLD_SIZE"]);
    scratch.fails("train --rendezvous ftp://host", 2, &["expected http://HOST:PORT"]);
    scratch.fails("train --dgc 0.99", 2, &["--optimizer sgd"]);
    scratch.fails("train --optimizer sgd --dgc 1", 2, &["below 1"]);
    scratch.fails("train --dgc-ramp-steps 5", 2, &["--dgc"]);
    scratch.fails("train --timeout nan", 2, &["--timeout"]);
    let stderr = finish(scratch.command("train").env("RANK", "2").env("WORLD_SIZE", "2"), 2).stderr;
    assert!(stderr.contains("RANK is 2"), "{stderr}");
}

#[test]
fn ranks_on_gpus_need_no_gloo_but_a_local_index() {
    let scratch = Scratch::new();
    let mut command = scratch.command("launch --ranks 2 -- train --places cuda:local");
    let stderr = finish(command.env("CUDA_VISIBLE_DEVICES", ""), 1).stderr;
    assert!(stderr.to_lowercase().contains("cuda") && !stderr.contains("Gloo"), "{stderr}");
    let mut command = scratch.command("train --places cuda:local");
    let stderr = finish(command.env("RANK", "1").env("WORLD_SIZE", "2"), 2).stderr;
    assert!(stderr.contains("LOCAL_RANK"), "{stderr}");
}
