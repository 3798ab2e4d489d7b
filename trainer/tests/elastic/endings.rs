//! Who is let in, and how a job ends when it cannot go on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::common::running::free_port;
use crate::job::{Job, ends, log, serve, wait_for_ranks};
use crate::{CTR, DENSE, ENDLESS, assert_same_run, with_clicks};

/// The step that the last message about a checkpoint names.
pub fn saved_step(log: &str) -> usize {
    log.rsplit_once("aved step ").unwrap().1.split(':').next().unwrap().parse().unwrap()
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => contents(&path),
        false => BTreeMap::from([(path.clone(), std::fs::read(path).unwrap())]),
    };
    paths.flat_map(read).collect()
}

#[test]
fn too_few_save_and_fail_and_a_thawed_writer_changes_nothing() {
    let (scratch, train) = (with_clicks(), format!("train {CTR} --checkpoint-every 7"));
    let mut job =
        Job::start(&scratch, 3, &format!("{train} {ENDLESS} --out run --min-ranks 2 --rendezvous meet"));
    wait_for_ranks(&scratch, &[0, 1, 2]);
    job.send(0, Signal::STOP);
    wait_for_ranks(&scratch, &[1, 2]);
    job.send(1, Signal::KILL);
    job.ends(2, 1, &["lost rank 0", "lost rank 1", "only 1 rank left (rank 2), and --min-ranks is 2"]);

    // The frozen rank holds neither the folder nor anything that it could still write.
    let steps = saved_step(&log(&scratch)) + 5;
    scratch.succeeds(&format!("{train} --steps {steps} --out run --resume"));
    let before = contents(&scratch.path("run"));
    job.send(0, Signal::CONT);
    job.ends(0, 1, &["the job has failed: only 1 rank left"]);
    assert!(contents(&scratch.path("run")) == before);
    scratch.succeeds(&format!("{train} --steps {steps} --out unbroken"));
    let (found, expected) = (scratch.losses("run"), scratch.losses("unbroken"));
    assert!(found.len() == steps && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 2e-4));
    assert!(!scratch.path("meet").exists() || scratch.path("meet").read_dir().unwrap().next().is_none());
}

#[test]
fn a_new_rank_joins_over_http_and_strangers_are_refused() {
    let (scratch, train) =
        (with_clicks(), "train --data clicks.csv --ignore user,tags --places 1 --lr-schedule constant");
    let words =
        format!("{train} {ENDLESS} --out run --min-ranks 1 --rendezvous http://127.0.0.1:{}", free_port());
    let mut job = Job::start(&scratch, 2, &words);
    wait_for_ranks(&scratch, &[0, 1]);
    ends(&scratch, &mut job.another(1, 2, ""), 1, &["another process has already joined as rank 1"]);
    ends(
        &scratch,
        &mut job.another(2, 3, "--lr 0.5"),
        1,
        &["refused: in the job --lr is", "here --lr is 0.5"],
    );
    let mut third = job.another(2, 3, "");
    wait_for_ranks(&scratch, &[0, 1, 2]);
    job.send(1, Signal::KILL);
    wait_for_ranks(&scratch, &[0, 2]);
    job.send(0, Signal::KILL);
    ends(
        &scratch,
        &mut third,
        1,
        &["rank 0's store at", "only a job that meets in a folder outlives rank 0"],
    );
}

#[test]
fn a_signal_stops_all_ranks_and_a_resumed_job_takes_in_others() {
    let (scratch, train) = (with_clicks(), format!("train {DENSE} --validation 0.2 --keep-checkpoints 1"));
    let words = format!("{train} --out run --resume --min-ranks 1 --rendezvous meet");
    for _ in 0..2 {
        let mut job = Job::start(&scratch, 2, &format!("{words} {ENDLESS}"));
        wait_for_ranks(&scratch, &[0, 1]);
        job.send(0, Signal::KILL);
        wait_for_ranks(&scratch, &[1]);
        job.restart(0);
        wait_for_ranks(&scratch, &[0, 1]);
        job.send(0, Signal::TERM);
        (0..2).for_each(|rank| job.ends(rank, 143, &[]));
    }
    let steps = format!("--steps {}", saved_step(&log(&scratch)) + 5);
    let mut job = Job::start(&scratch, 2, &format!("{words} {steps}"));
    (0..2).for_each(|rank| job.ends(rank, 0, &[]));
    scratch.succeeds(&format!("{train} {steps} --out unbroken"));
    assert_same_run(&scratch, "run", "unbroken");
}

#[test]
fn an_error_of_the_training_itself_ends_the_job() {
    let scratch = with_clicks();
    let options = DENSE.replace("--lr 0.003", "--lr 1e30 --optimizer sgd");
    let mut job =
        Job::start(&scratch, 2, &format!("train {options} {ENDLESS} --min-ranks 1 --rendezvous meet"));
    (0..2).for_each(|rank| job.ends(rank, 1, &["not finite"]));
    assert!(!log(&scratch).contains("regroup"));
}

#[test]
fn what_cannot_work_is_refused() {
    let scratch = with_clicks();
    scratch.fails("train --min-ranks 2", 2, &["--min-ranks is 2, but the job has 1 rank"]);
    scratch.fails("train --min-ranks 0", 2, &["--min-ranks"]);
    scratch.fails("launch --ranks 2 --min-ranks 3 -- train", 2, &["--ranks only 2"]);
    scratch.fails("launch --ranks 2 --min-ranks 1 -- train --min-ranks 2", 2, &["different --min-ranks"]);
    scratch.fails("launch --ranks 2 --min-ranks 1 -- train --optimizer sgd --dgc 0.9", 2, &["with --dgc"]);
    scratch.fails(
        "launch --ranks 2 --servers 1 --min-ranks 1 -- train --sync-mode geo",
        2,
        &["--sync-mode geo"],
    );
    let (_server, servers) = serve(&scratch, 1);
    Job::start(&scratch, 2, &format!("train --min-ranks 1 {servers}")).ends(0, 2, &["pass --rendezvous DIR"]);
}
