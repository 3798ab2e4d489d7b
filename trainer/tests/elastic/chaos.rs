//! Ranks are killed and frozen at random, and come back. The run must end as the unbroken one does.
//!
//! `OARLOCK_FAULTS=200` asks for that many faults in each test, over as many runs as they take, and
//! `OARLOCK_FAULT_SEED` for other ones.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::seq::index::sample;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;

use crate::job::{Job, generations, log, serve, wait_until};
use crate::{CTR, DENSE, assert_same_run, with_clicks};

const RANKS: usize = 4;
const SCORED: &str = "--eval-data later.csv --validation 0.2";

struct Chaos {
    random: ChaCha8Rng,
    faults: usize,
    /// From each fault that came alone to the next update: those of kills, and those of freezes.
    recoveries: [Vec<Duration>; 2],
}

fn has_finished(job: &mut Job<'_>) -> bool {
    let codes =
        Vec::from_iter(job.ranks.iter_mut().map(|rank| rank.0.try_wait().unwrap().and_then(|it| it.code())));
    assert!(codes.iter().all(|code| code.is_none_or(|code| code == 0)) || is_saved(job), "a rank has failed");
    codes.contains(&Some(0))
}

fn is_saved(job: &Job<'_>) -> bool {
    job.scratch.path("run/run.json").exists()
}

/// Says whether it has come to that before the job's end.
fn wait_for(job: &mut Job<'_>, what: &str, holds: impl Fn(&[usize]) -> bool) -> bool {
    let scratch = job.scratch;
    wait_until(what, || has_finished(job) || generations(scratch).last().is_some_and(|ranks| holds(ranks)));
    !has_finished(job)
}

impl Chaos {
    fn pause(&mut self, most_milliseconds: u64) {
        sleep(Duration::from_millis(self.random.random_range(0..most_milliseconds)));
    }

    /// Harms one rank, or two in quick succession, and lets them come back.
    fn strike(&mut self, job: &mut Job<'_>, is_first: bool) {
        let count = self.random.random_range(1..=2);
        let mut victims = sample(&mut self.random, RANKS, count).into_vec();
        if is_first && !victims.contains(&0) {
            victims[0] = 0;
        }
        let freezes: Vec<bool> = victims.iter().map(|_| self.random.random_bool(0.35)).collect();
        let was_steady = generations(job.scratch).last().is_some_and(|ranks| ranks.len() == RANKS);
        let mut start = Instant::now();
        for (index, (&rank, &freezes)) in victims.iter().zip(&freezes).enumerate() {
            if index > 0 {
                self.pause(200);
            }
            job.send(rank, if freezes { Signal::STOP } else { Signal::KILL });
            (start, self.faults) = (Instant::now(), self.faults + 1);
        }
        // Some come back before the others have got over it, or have even noticed.
        if self.random.random_bool(0.3) {
            self.pause(if freezes.contains(&true) { 1500 } else { 100 });
        } else if wait_for(job, "the rest train", |ranks| victims.iter().all(|it| !ranks.contains(it))) {
            self.recoveries[usize::from(freezes[0])]
                .extend((count == 1 && was_steady).then(|| start.elapsed()));
        }
        let seen = generations(job.scratch).len();
        for (&rank, &freezes) in victims.iter().zip(&freezes) {
            if freezes {
                job.send(rank, Signal::CONT);
            } else if !is_saved(job) {
                job.restart(rank);
            }
        }
        let (scratch, is_new) = (job.scratch, freezes.contains(&false));
        wait_for(job, "all train", |ranks| {
            ranks.len() == RANKS && (!is_new || generations(scratch).len() > seen)
        });
    }

    fn run(&mut self, job: &mut Job<'_>, steps: usize, most_faults: usize) {
        if self.random.random_bool(0.7) {
            wait_for(job, "the job trains", |_| true);
        }
        let earlier = self.faults;
        while self.faults < most_faults && !has_finished(job) {
            // The end of a run is short, and has ways of its own to go wrong.
            let aims_at_the_end = self.faults > earlier && self.random.random_bool(0.25);
            if aims_at_the_end {
                let last = job.scratch.path(&format!("run/checkpoints/step-{steps:08}"));
                wait_until("the last checkpoint", || last.exists() || has_finished(job));
            }
            self.pause(if aims_at_the_end { 30 } else { 250 });
            self.strike(job, self.faults == earlier);
        }
        // Every process ends by itself. One that was started too late finds the run, or too few others.
        wait_until("every rank ends", || {
            job.ranks.iter_mut().all(|rank| rank.0.try_wait().unwrap().is_some())
        });
        assert!(has_finished(job));
        let log = log(job.scratch);
        let is_late =
            |line: &str| line.contains("already holds a run") || line.contains("that the job needs");
        assert!(log.lines().all(|line| !line.starts_with("error") || is_late(line)));
    }
}

/// Each of the `variants` is options, and a number of servers.
fn survives(seed: u64, variants: &[(String, usize)]) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (asked, seed) = (setting("OARLOCK_FAULTS"), seed + 100 * setting("OARLOCK_FAULT_SEED").unwrap_or(0));
    let most_faults = asked.unwrap_or(3) as usize;
    let mut chaos =
        Chaos { random: ChaCha8Rng::seed_from_u64(seed), faults: 0, recoveries: Default::default() };
    let (scratch, mut runs) = (with_clicks(), 0);
    while chaos.faults < most_faults {
        let (index, (options, servers)) = (runs % variants.len(), &variants[runs % variants.len()]);
        // In a debug build, a step with servers takes many times as long.
        let steps = if *servers > 0 { 45 } else { 300 };
        let (train, unbroken) = (format!("train {options} --steps {steps}"), format!("unbroken{index}"));
        if !scratch.path(&unbroken).exists() {
            scratch.succeeds(&format!("{train} --out {unbroken}"));
        }
        let _ = fs::remove_dir_all(scratch.path("run"));
        let (_servers, servers) = serve(&scratch, *servers);
        let words = format!("{train} {servers} --out run --min-ranks 2 --rendezvous meet --timeout 15");
        let mut job = Job::start(&scratch, RANKS, &words);
        chaos.run(&mut job, steps, most_faults);
        assert_same_run(&scratch, "run", &unbroken);
        runs += 1;
    }
    println!("{} faults in {runs} runs", chaos.faults);
    for (fault, times) in ["kill", "freeze"].iter().zip(&mut chaos.recoveries).filter(|it| !it.1.is_empty()) {
        times.sort();
        let (count, median, longest) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
        println!("From a {fault} to the next step: median {median:.2?}, at most {longest:.2?}, of {count}");
    }
}

#[test]
fn a_dense_model_ends_as_if_nothing_had_happened() {
    let variants = [
        (format!("{DENSE} {SCORED} --checkpoint-every 50"), 0),
        (format!("{DENSE} --merge-steps 2 --lr-schedule cosine --decay-steps 2000"), 0),
        (format!("{DENSE} --strategy reduce --shuffle-rows 120"), 0),
        (format!("{DENSE} {SCORED}"), 2),
    ];
    survives(1, &variants);
}

#[test]
fn a_click_model_ends_as_if_nothing_had_happened() {
    let variants = [
        (format!("{CTR} {SCORED} --checkpoint-every 50"), 0),
        (format!("{CTR} --merge-steps 2 --date 2026-03-01 --shrink"), 0),
        (format!("{CTR} --pass-rows 60 --table-max-keys 150"), 0),
        (format!("{CTR} {SCORED}"), 2),
    ];
    survives(2, &variants);
}
