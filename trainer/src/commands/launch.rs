//! `oarlock launch`

use std::ffi::OsString;
use std::process::{self, Child, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Parser;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::cli::{Cli, Command, LaunchArguments};
use crate::console::{Interrupted, UsageError, ensure_usage};
use crate::ranks::{LAUNCHER_VARIABLE, check_support};

/// How long the others get to end by themselves, and say what they saw, once the job is lost.
const GRACE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(10);

pub fn launch(arguments: &LaunchArguments) -> Result<()> {
    check_command(arguments)?;
    let signal = Arc::new(AtomicUsize::new(0));
    for number in [SIGINT, SIGTERM] {
        signal_hook::flag::register_usize(number, Arc::clone(&signal), number as usize)?;
    }
    // In a folder of their own the ranks need no port that was agreed beforehand, and could be taken.
    let folder = tempfile::Builder::new().prefix("oarlock-launch-").tempdir();
    let folder = folder.context("cannot make a temporary folder for the ranks to meet in")?;
    let (program, size) = (std::env::current_exe()?, usize::from(arguments.ranks));
    let mut ranks = Processes(Vec::new());
    for rank in 0..size {
        let mut command = process::Command::new(&program);
        command.args(&arguments.command).stdin(Stdio::null());
        command.env("OARLOCK_RENDEZVOUS", folder.path()).env(LAUNCHER_VARIABLE, process::id().to_string());
        for (name, value) in
            [("RANK", rank), ("LOCAL_RANK", rank), ("WORLD_SIZE", size), ("LOCAL_WORLD_SIZE", size)]
        {
            command.env(name, value.to_string());
        }
        let child =
            if arguments.no_pin { command.spawn() } else { on_own_cores(rank, size, || command.spawn()) };
        ranks.0.push((child.with_context(|| format!("cannot start rank {rank}"))?, None));
    }
    ranks.supervise(&signal)
}

/// A mistake is reported once, here, and not by every rank.
fn check_command(arguments: &LaunchArguments) -> Result<()> {
    let words = [OsString::from("oarlock")].into_iter().chain(arguments.command.iter().cloned());
    let Command::Train(train) = Cli::parse_from(words).command else {
        bail!(UsageError("launch runs `train`: oarlock launch --ranks 2 -- train ...".into()));
    };
    train.training.check()?;
    ensure_usage!(
        !train.ranks.names_a_meeting(),
        "launch brings its ranks together itself: --rendezvous, --bind and --token-file are for ranks that others start"
    );
    if arguments.ranks > 1 { check_support(&train.training.places) } else { Ok(()) }
}

/// A child inherits the cores that `start` is confined to, and sizes its defaults by them.
#[cfg(target_os = "linux")]
fn on_own_cores<T>(rank: usize, size: usize, start: impl FnOnce() -> T) -> T {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    let Ok(all) = sched_getaffinity(None) else { return start() };
    let cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| all.is_set(core)).collect();
    let (share, mut own) = ((cores.len() / size).max(1), CpuSet::new());
    cores.iter().cycle().skip(rank * share).take(share).for_each(|&core| own.set(core));
    // Where the system refuses, the ranks merely share all cores.
    let _ = sched_setaffinity(None, &own);
    let started = start();
    let _ = sched_setaffinity(None, &all);
    started
}

#[cfg(not(target_os = "linux"))]
fn on_own_cores<T>(_: usize, _: usize, start: impl FnOnce() -> T) -> T {
    start()
}

/// Each rank's process, and how it ended. Dropping this ends the rest.
struct Processes(Vec<(Child, Option<ExitStatus>)>);

impl Processes {
    fn supervise(&mut self, signal: &AtomicUsize) -> Result<()> {
        let mut lost: Option<(Instant, anyhow::Error)> = None;
        loop {
            if let (None, number @ 1..) = (&lost, signal.load(Ordering::Relaxed) as i32) {
                self.pass_on(number);
                lost = Some((Instant::now(), Interrupted(number).into()));
            }
            for (rank, (child, status)) in self.0.iter_mut().enumerate() {
                *status = child.try_wait()?;
                if let (None, Some(status)) = (&lost, status.filter(|status| !status.success())) {
                    lost = Some((Instant::now(), anyhow::anyhow!("rank {rank} failed ({status})")));
                }
            }
            let is_over = lost.as_ref().is_some_and(|(since, _)| since.elapsed() > GRACE);
            if is_over || self.0.iter().all(|(_, status)| status.is_some()) {
                // Ctrl-C reaches the ranks too, and may end one before it is seen here.
                return match signal.load(Ordering::Relaxed) as i32 {
                    0 => lost.map_or(Ok(()), |(_, error)| Err(error)),
                    number => Err(Interrupted(number).into()),
                };
            }
            std::thread::sleep(POLL);
        }
    }

    fn pass_on(&self, number: i32) {
        let signal = if number == SIGINT { Signal::INT } else { Signal::TERM };
        for (child, _) in self.0.iter().filter(|(_, status)| status.is_none()) {
            // One that has just ended needs no signal.
            let _ = kill_process(Pid::from_child(child), signal);
        }
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        for (child, _) in &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
