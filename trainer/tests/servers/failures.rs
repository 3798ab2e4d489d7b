//! Processes that die, freeze or do not belong.

use rustix::process::{Pid, Signal, kill_process};

use crate::common::running::{Running, all_end};
use crate::common::{Scratch, finish};
use crate::{ENDLESS, SHORT, as_rank, command, process_of, serve, wait_for_training};

/// Two servers and three ranks that have begun to train, each of which ends by itself.
fn start_job(scratch: &Scratch, options: &str) -> ([(Running, String); 2], [Running; 3]) {
    let servers = [0, 1].map(|shard| serve(scratch, &format!("--shard {shard}/2")));
    let train = format!("{ENDLESS} --servers {},{} {options}", servers[0].1, servers[1].1);
    let ranks = [0, 1, 2].map(|rank| as_rank(scratch, (rank, 3), &train));
    wait_for_training(scratch);
    (servers, ranks)
}

fn send(process: &Running, signal: Signal) {
    kill_process(Pid::from_child(&process.0), signal).unwrap();
}

#[test]
fn every_rank_names_a_server_that_was_killed_or_froze() {
    for (signal, options) in [(Signal::KILL, "--sync-mode async"), (Signal::STOP, "--timeout 4")] {
        let scratch = Scratch::new();
        let ([_first, (second, address)], ranks) = start_job(&scratch, options);
        send(&second, signal);
        ranks.into_iter().for_each(|rank| _ = rank.ends(1, &[&format!("server 1 ({address})")]));
    }
}

#[test]
fn the_others_name_a_rank_that_was_killed_or_froze_and_the_servers_take_another_job() {
    for (signal, options, reason) in [
        (Signal::KILL, "", "rank 2 has died"),
        (Signal::STOP, "--timeout 4", "after 4s, rank 2 had not come to"),
    ] {
        let scratch = Scratch::new();
        let (servers, [first, second, third]) = start_job(&scratch, options);
        send(&third, signal);
        [first, second].into_iter().for_each(|rank| _ = rank.ends(1, &[reason]));
        finish(&mut command(&scratch, &format!("{SHORT} --servers {},{}", servers[0].1, servers[1].1)), 0);
    }
}

#[test]
fn a_rank_that_is_started_again_at_once_waits_for_its_old_job_to_fail() {
    let scratch = Scratch::new();
    let (_server, address) = serve(&scratch, "");
    let rank = as_rank(&scratch, (0, 1), &format!("{ENDLESS} --servers {address}"));
    wait_for_training(&scratch);
    drop(rank);
    as_rank(&scratch, (0, 1), &format!("{SHORT} --servers {address}")).ends(0, &[]);
}

#[test]
fn a_launch_ends_with_its_server() {
    let scratch = Scratch::new();
    let launcher =
        Running::start(&mut command(&scratch, &format!("launch --ranks 2 --servers 2 -- {ENDLESS}")));
    wait_for_training(&scratch);
    let all = launcher.children();
    kill_process(process_of(&launcher, "server 0"), Signal::KILL).unwrap();
    launcher.ends(1, &["server 0 failed (signal: 9"]);
    all_end(&all);
}

#[test]
fn another_jobs_worker_a_second_rank_1_and_a_taken_port_are_refused() {
    let scratch = Scratch::new();
    let (servers, mut ranks) = start_job(&scratch, "");
    let train = format!("{SHORT} --servers {},{}", servers[0].1, servers[1].1);
    scratch.write("token", "another job's");
    as_rank(&scratch, (1, 3), &format!("{train} --token-file token"))
        .ends(1, &["the token is not this job's"]);
    as_rank(&scratch, (1, 3), &train).ends(1, &["another process has already joined as rank 1"]);
    as_rank(&scratch, (3, 4), &train).ends(1, &["busy with another job"]);
    let taken = Running::start(&mut command(&scratch, &format!("serve --listen {}", servers[0].1)));
    taken.ends(1, &[&format!("cannot listen on {}", servers[0].1)]);

    // The job has gone on, and can still stop in good order.
    assert!(ranks.iter_mut().all(|rank| rank.0.try_wait().unwrap().is_none()));
    send(&ranks[1], Signal::TERM);
    ranks.into_iter().for_each(|rank| _ = rank.ends(143, &[]));
    for (server, _) in servers {
        send(&server, Signal::TERM);
        server.ends(0, &["The job has ended"]);
    }
}

#[test]
fn two_jobs_on_one_host_keep_apart() {
    let scratch = Scratch::new();
    let train = |seed: usize, run: &str| {
        format!("launch --ranks 2 --servers 1 -- {SHORT} --seed {seed} --out {run}{seed}")
    };
    for job in [0, 1].map(|seed| Running::start(&mut command(&scratch, &train(seed, "together")))) {
        job.ends(0, &[]);
    }
    scratch.succeeds(&train(1, "alone"));
    let [first, second, alone] =
        ["together0", "together1", "alone1"].map(|run| scratch.bytes(&format!("{run}/state.bin")));
    assert!(second == alone && first != alone);
}
