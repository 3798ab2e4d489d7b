//! `launch --min-ranks`

use rustix::process::{Pid, Signal, kill_process};

use crate::common::Scratch;
use crate::common::running::{Running, about, all_end};
use crate::endings::saved_step;
use crate::job::{command, ends, generations, log, wait_for_ranks, wait_until};
use crate::{CTR, DENSE, ENDLESS, with_clicks};

fn launch(scratch: &Scratch, words: &str) -> Running {
    let launcher =
        Running(command(scratch, &format!("launch --ranks 3 --min-ranks 2 {words}")).spawn().unwrap());
    wait_for_ranks(scratch, &[0, 1, 2]);
    launcher
}

fn rank_of(launcher: &Running, rank: usize) -> Pid {
    let is_it = |&child: &Pid| about(child, "environ").contains(&format!("LOCAL_RANK={rank}\0"));
    launcher.children().into_iter().find(is_it).unwrap()
}

#[test]
fn without_a_fault_the_run_is_the_same_to_the_bit() {
    let scratch = with_clicks();
    let train = format!("-- train {CTR} --validation 0.2 --steps 50");
    scratch.succeeds(&format!("launch --ranks 2 {train} --out plain"));
    scratch.summary(&format!("launch --ranks 2 --min-ranks 1 {train} --out elastic"));
    for file in ["metrics.jsonl", "state.bin", "table.bin", "weights.safetensors"] {
        assert!(
            scratch.bytes(&format!("plain/{file}")) == scratch.bytes(&format!("elastic/{file}")),
            "{file}"
        );
    }
}

#[test]
fn a_lost_trainer_is_started_again_until_too_few_are_left() {
    let scratch = with_clicks();
    let mut launcher = launch(&scratch, &format!("--servers 2 -- train {CTR} {ENDLESS} --out run"));
    kill_process(rank_of(&launcher, 0), Signal::KILL).unwrap();
    wait_until("it is back", || generations(&scratch).len() > 1);
    wait_for_ranks(&scratch, &[0, 1, 2]);
    let all = launcher.children();
    [1, 2]
        .map(|rank| rank_of(&launcher, rank))
        .into_iter()
        .for_each(|it| kill_process(it, Signal::KILL).unwrap());
    ends(&scratch, &mut launcher, 1, &["rank 0 ended (signal: 9", "only 1 rank left (rank 0)"]);
    all_end(&all);

    let train = format!("train {CTR} --steps {}", saved_step(&log(&scratch)) + 5);
    scratch.succeeds(&format!("{train} --out run --resume"));
    scratch.succeeds(&format!("{train} --out unbroken"));
    let (found, expected) = (scratch.losses("run"), scratch.losses("unbroken"));
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 2e-4));
}

#[test]
fn a_rank_that_stays_frozen_does_not_outlive_the_job() {
    let scratch = with_clicks();
    let words = format!("launch --ranks 3 --min-ranks 2 -- train {DENSE} --steps 400 --out run");
    let mut launcher = Running(command(&scratch, &words).spawn().unwrap());
    wait_until("the ranks start", || launcher.children().len() == 3);
    let all = launcher.children();
    wait_until("it trains", || !generations(&scratch).is_empty());
    // On an idle machine, the rank may be gone by now.
    let _ = kill_process(all[0], Signal::STOP);
    ends(&scratch, &mut launcher, 0, &[]);
    all_end(&all);
    assert_eq!(scratch.losses("run").len(), 400);
}
