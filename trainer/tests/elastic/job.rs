//! Ranks that a test starts by hand, and whose messages all go to one file.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::common::Scratch;
use crate::common::running::{Running, wait_at_most};

const TRAINING: &str = " on, training on ";

pub struct Job<'a> {
    pub scratch: &'a Scratch,
    words: String,
    pub ranks: Vec<Running>,
}

/// A command whose messages go to the file `log`, and whose temporary files are in the scratch folder.
pub fn command(scratch: &Scratch, words: &str) -> Command {
    let log = || File::options().append(true).create(true).open(scratch.path("log")).unwrap();
    let mut command = scratch.command(words);
    command
        .env("TMPDIR", scratch.path(""))
        .env("XDG_STATE_HOME", scratch.path("state"))
        .env_remove("OARLOCK_TOKEN");
    command.stdout(log()).stderr(log());
    command
}

/// Some of these waits last for a whole run of several processes, which is long on a busy machine.
#[track_caller]
pub fn wait_until(what: &str, holds: impl FnMut() -> bool) {
    wait_at_most(Duration::from_mins(5), what, holds);
}

pub fn log(scratch: &Scratch) -> String {
    fs::read_to_string(scratch.path("log")).unwrap_or_default()
}

/// The ranks of each generation that has made an update.
pub fn generations(scratch: &Scratch) -> Vec<Vec<usize>> {
    let ranks = |names: &str| names.split([' ', ',']).filter_map(|word| word.parse().ok()).collect();
    log(scratch).lines().filter_map(|line| Some(ranks(line.split_once(TRAINING)?.1))).collect()
}

#[track_caller]
pub fn wait_for_ranks(scratch: &Scratch, ranks: &[usize]) {
    wait_until(&format!("ranks {ranks:?} train"), || {
        generations(scratch).last().is_some_and(|it| it == ranks)
    });
}

/// Expects this exit code, and a log with every one of `parts`.
#[track_caller]
pub fn ends(scratch: &Scratch, process: &mut Running, code: i32, parts: &[&str]) {
    wait_until("the process ends", || process.0.try_wait().unwrap().is_some());
    let log = log(scratch);
    assert_eq!(process.0.wait().unwrap().code(), Some(code));
    assert!(parts.iter().all(|part| log.contains(part)), "expected {parts:?}");
}

/// Running servers, and the option that names them.
pub fn serve(scratch: &Scratch, count: usize) -> (Vec<Running>, String) {
    let start = |shard| {
        let mut command = command(scratch, &format!("serve --shard {shard}/{count}"));
        let mut server = Running(command.stdout(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        (server, line.strip_prefix("Listening on ").unwrap().to_owned())
    };
    let (servers, addresses): (Vec<_>, Vec<_>) = (0..count).map(start).unzip();
    (servers, if count == 0 { String::new() } else { format!("--servers {}", addresses.join(",")) })
}

impl<'a> Job<'a> {
    pub fn start(scratch: &'a Scratch, size: usize, words: &str) -> Self {
        let _ = fs::remove_file(scratch.path("log"));
        let mut job = Self { scratch, words: words.to_owned(), ranks: Vec::new() };
        job.ranks = (0..size).map(|rank| job.another(rank, size, "")).collect();
        job
    }

    /// A process with the job's command, and `more` options.
    pub fn another(&self, rank: usize, size: usize, more: &str) -> Running {
        let mut command = command(self.scratch, &format!("{} {more}", self.words));
        Running(command.env("RANK", rank.to_string()).env("WORLD_SIZE", size.to_string()).spawn().unwrap())
    }

    pub fn restart(&mut self, rank: usize) {
        self.ranks[rank] = self.another(rank, self.ranks.len(), "");
    }

    pub fn send(&mut self, rank: usize, signal: Signal) {
        if self.ranks[rank].0.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.ranks[rank].0), signal).unwrap();
        }
    }

    #[track_caller]
    pub fn ends(&mut self, rank: usize, code: i32, parts: &[&str]) {
        ends(self.scratch, &mut self.ranks[rank], code, parts);
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{}", self.words, log(self.scratch));
        }
    }
}
