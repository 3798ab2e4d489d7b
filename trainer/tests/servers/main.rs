//! Jobs with parameter servers, as real processes. They need no Gloo.

#[path = "../common/mod.rs"]
mod common;
mod failures;
mod resuming;
mod training;

use std::io::{BufRead, BufReader};
use std::process::Command;

use common::Scratch;
use common::running::{Running, about, wait_until};
use rustix::process::Pid;

const SHORT: &str = "train --model mlp:8 --steps 6 --places 1";
const ENDLESS: &str = "train --model mlp:8 --steps 1000000000 --places 1 --out run";
const CLICKS: &str = "--data clicks.csv --sparse user,item --model ctr:8 --batch 20 --places 1";

/// With `clicks.csv`: 300 rows of a number and two sparse columns, of 97 and 13 values.
fn with_clicks() -> Scratch {
    let row = |row: usize| {
        let (user, item) = (row * row % 193, row % 13);
        format!("{},u{user},i{item},{}\n", row % 7, u8::from((item < 5) != (user % 10 == 0)))
    };
    let scratch = Scratch::new();
    scratch.write("clicks.csv", format!("hour,user,item,label\n{}", (0..300).map(row).collect::<String>()));
    scratch
}

/// A command whose default token and temporary files are in the scratch folder.
fn command(scratch: &Scratch, words: &str) -> Command {
    let mut command = scratch.command(words);
    command
        .env("XDG_STATE_HOME", scratch.path("state"))
        .env("TMPDIR", scratch.path(""))
        .env_remove("OARLOCK_TOKEN");
    command
}

/// A server, and its address.
fn serve(scratch: &Scratch, options: &str) -> (Running, String) {
    let mut server = Running::start(&mut command(scratch, &format!("serve {options}")));
    let line = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next().expect("it listens").unwrap();
    (server, line.strip_prefix("Listening on ").unwrap().to_owned())
}

fn as_rank(scratch: &Scratch, (rank, ranks): (usize, usize), words: &str) -> Running {
    Running::start(command(scratch, words).env("RANK", rank.to_string()).env("WORLD_SIZE", ranks.to_string()))
}

fn wait_for_training(scratch: &Scratch) {
    wait_until("it trains", || scratch.path("run/metrics.jsonl").metadata().is_ok_and(|file| file.len() > 0));
}

/// A launcher's child called `rank N` or `server N`.
fn process_of(launcher: &Running, name: &str) -> Pid {
    let is_it = |&child: &Pid| match name.split_once(' ').unwrap() {
        ("rank", rank) => about(child, "environ").contains(&format!("LOCAL_RANK={rank}\0")),
        (_, shard) => about(child, "cmdline").contains(&format!("--shard\0{shard}/")),
    };
    launcher.children().into_iter().find(is_it).expect(name)
}
