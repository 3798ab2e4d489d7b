//! The processes of one attempt at a job.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{self, Child, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};
use oarlock_fit::TOKEN_VARIABLE;
use oarlock_rendezvous::token;
use oarlock_table::ScratchFolder;
use rustix::process::{Pid, Signal, kill_process};

use crate::cli::LaunchArguments;
use crate::launcher::{LAUNCHER_VARIABLE, LISTENING};
use crate::signals::{ECHO, STOPPING, Signals};

/// How long the others get to end by themselves, and say what they saw, once the job is lost.
pub const GRACE: Duration = Duration::from_secs(3);
pub const POLL: Duration = Duration::from_millis(10);

pub enum Ending {
    Finished,
    Stopped(Signal),
    Failed(Error),
    /// A rank found fault with the options, which another attempt would not mend.
    Refused(Error),
}

pub struct Process {
    pub name: String,
    child: Child,
    pub status: Option<ExitStatus>,
}

/// Dropping this ends the processes.
pub struct Processes {
    pub ranks: Vec<Process>,
    pub servers: Vec<Process>,
    pub folder: ScratchFolder,
    /// What starts each rank.
    commands: Vec<process::Command>,
    pins: bool,
}

fn oarlock(before: &[OsString]) -> Result<process::Command> {
    let mut command = process::Command::new(std::env::current_exe()?);
    command.args(before).stdin(Stdio::null()).env(LAUNCHER_VARIABLE, process::id().to_string());
    Ok(command)
}

impl Processes {
    pub fn start(
        arguments: &LaunchArguments,
        before: &[OsString],
        train: &[OsString],
        table_folder: Option<&Path>,
    ) -> Result<Self> {
        // In a folder of their own the ranks need no port that was agreed beforehand, and could be taken.
        let folder = ScratchFolder::new(&std::env::temp_dir(), "oarlock-launch-");
        let folder = folder.context("cannot make a temporary folder for the job")?;
        let (token, pins) = (token::random()?, !arguments.no_pin);
        let mut this = Self { ranks: Vec::new(), servers: Vec::new(), folder, commands: Vec::new(), pins };
        let addresses = this.start_servers(before, arguments.servers.into(), &token, table_folder)?;
        let size = usize::from(arguments.ranks);
        for rank in 0..size {
            let mut command = oarlock(before)?;
            command.args(train).env("OARLOCK_RENDEZVOUS", this.folder.path());
            if !addresses.is_empty() {
                command.args(["--servers", &addresses.join(",")]).env(TOKEN_VARIABLE, &token);
            }
            for (name, value) in
                [("RANK", rank), ("LOCAL_RANK", rank), ("WORLD_SIZE", size), ("LOCAL_WORLD_SIZE", size)]
            {
                command.env(name, value.to_string());
            }
            this.commands.push(command);
        }
        for rank in 0..size {
            let process = this.start_rank(rank)?;
            this.ranks.push(process);
        }
        Ok(this)
    }

    pub fn start_rank(&mut self, rank: usize) -> Result<Process> {
        let (size, command) = (self.commands.len(), &mut self.commands[rank]);
        let child = if self.pins { on_own_cores(rank, size, || command.spawn()) } else { command.spawn() };
        Process::new(format!("rank {rank}"), child)
    }

    /// Each takes a free port, and says which.
    fn start_servers(
        &mut self,
        before: &[OsString],
        count: usize,
        token: &str,
        table_folder: Option<&Path>,
    ) -> Result<Vec<String>> {
        for shard in 0..count {
            let mut command = oarlock(before)?;
            command.args(["serve", "--shard", &format!("{shard}/{count}"), "--table-folder"]);
            command.arg(table_folder.unwrap_or(self.folder.path()));
            let child = command.env(TOKEN_VARIABLE, token).stdout(Stdio::piped()).spawn();
            self.servers.push(Process::new(format!("server {shard}"), child)?);
        }
        let address = |Process { name, child, .. }: &mut Process| {
            let line = child.stdout.take().and_then(|output| BufReader::new(output).lines().next()?.ok());
            let address = line.and_then(|line| Some(line.strip_prefix(LISTENING)?.to_owned()));
            address.with_context(|| format!("{name} failed to start"))
        };
        self.servers.iter_mut().map(address).collect()
    }

    /// Waits for the ranks. After a signal they get `saving_time` for their checkpoint, and the servers
    /// stay up for it.
    pub fn supervise(mut self, signals: &Signals, saving_time: Duration) -> Result<Ending> {
        let (mut stopped, mut lost) = (None::<(Instant, Signal)>, None::<(Instant, Ending)>);
        loop {
            if !self.look(signals, &mut stopped)? {
                break;
            }
            if lost.is_none() {
                let servers = self.servers.iter().filter_map(|server| server.status.map(|_| server.ending()));
                let ranks =
                    self.ranks.iter().filter(|rank| rank.status.is_some_and(|status| !status.success()));
                lost =
                    servers.chain(ranks.map(Process::ending)).next().map(|ending| (Instant::now(), ending));
            }
            let is_late = lost.as_ref().is_some_and(|(since, _)| since.elapsed() > GRACE)
                || stopped.is_some_and(|(since, _)| since.elapsed() > saving_time);
            if is_late || self.ranks.iter().all(|rank| rank.status.is_some()) {
                break;
            }
            std::thread::sleep(POLL);
        }
        // Ctrl-C reaches the ranks too, and may end one before it is seen here.
        if let Some(signal) = stopped.map(|(_, signal)| signal).or_else(|| signals.take()) {
            return Ok(Ending::Stopped(signal));
        }
        if self.ranks.iter().all(|rank| rank.status.is_some_and(|status| status.success())) {
            return Ok(Ending::Finished);
        }
        let refusal =
            self.ranks.iter().map(Process::ending).find(|ending| matches!(ending, Ending::Refused(_)));
        refusal.or(lost.map(|(_, ending)| ending)).context("the ranks ended for no known reason")
    }

    /// Passes on a first signal, which it notes in `stopped`, and sees which processes have ended. Gives `false`
    /// for a second signal.
    pub fn look(&mut self, signals: &Signals, stopped: &mut Option<(Instant, Signal)>) -> Result<bool> {
        match (signals.take(), *stopped) {
            (Some(signal), None) => {
                *stopped = Some((Instant::now(), signal));
                self.pass_on(signal);
            }
            (Some(signal), Some((since, _))) if signal != Signal::HUP && since.elapsed() > ECHO => {
                return Ok(false);
            }
            _ => {}
        }
        for process in self.servers.iter_mut().chain(&mut self.ranks) {
            process.status = process.child.try_wait()?;
        }
        Ok(true)
    }

    fn pass_on(&self, signal: Signal) {
        for rank in self.ranks.iter().filter(|rank| rank.status.is_none()) {
            // One that has just ended needs no signal.
            let _ = kill_process(Pid::from_child(&rank.child), signal);
        }
    }
}

impl Process {
    fn new(name: String, spawned: io::Result<Child>) -> Result<Self> {
        Ok(Self { child: spawned.with_context(|| format!("cannot start {name}"))?, name, status: None })
    }

    /// What its end means for the job.
    pub fn ending(&self) -> Ending {
        let Some(status) = self.status else { return Ending::Finished };
        let failure = anyhow!("{} failed ({status})", self.name);
        // A rank that was asked to stop has had all ranks checkpoint.
        match (
            STOPPING.into_iter().find(|signal| status.code() == Some(128 + signal.as_raw())),
            status.code(),
        ) {
            (Some(signal), _) => Ending::Stopped(signal),
            (None, Some(2)) => Ending::Refused(failure),
            _ => Ending::Failed(failure),
        }
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        for Process { child, .. } in self.ranks.iter_mut().chain(&mut self.servers) {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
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
