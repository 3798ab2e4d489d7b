//! Ranks as real processes: the test program starts itself again, once for each.

use std::env;
use std::fs::{self, File};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::Result;
use oarlock_gloo::GlooContext;
use oarlock_rendezvous::JobOptions;
use rustix::process::{Signal, getpid, kill_process, set_parent_process_death_signal};

const ROLE: &str = "OARLOCK_TEST_RANK";
const PATIENT: Duration = Duration::from_secs(60);

/// A job to run from a test. Inside the ranks' processes, `run` does not return.
pub struct Ranks {
    size: usize,
    case: usize,
    timeout: Duration,
    lost: Option<usize>,
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Ranks {
    pub fn new(size: usize) -> Self {
        Self { size, case: 0, timeout: PATIENT, lost: None }
    }

    /// Tells apart the jobs of one test.
    pub fn case(self, case: usize) -> Self {
        Self { case, ..self }
    }

    pub fn timeout(self, seconds: u64) -> Self {
        Self { timeout: Duration::from_secs(seconds), ..self }
    }

    /// This rank will not end by itself, or not well.
    pub fn losing(self, rank: usize) -> Self {
        Self { lost: Some(rank), ..self }
    }

    /// Fails unless `work` succeeds on every rank that is not lost, and the process then ends.
    pub fn run(self, work: impl Fn(usize, GlooContext) -> Result<()>) {
        if let Ok(role) = env::var(ROLE) {
            return self.play(&role, work);
        }
        let (folder, test) =
            (tempfile::tempdir().unwrap(), std::thread::current().name().unwrap().to_owned());
        let listener = std::net::TcpListener::bind("127.0.0.1:0");
        let address = listener.and_then(|listener| listener.local_addr()).unwrap();
        let log = |rank| folder.path().join(format!("{rank}.log"));
        let start = |rank| {
            let mut command = Command::new(env::current_exe().unwrap());
            command
                .args([&test, "--exact", "--nocapture"])
                .env(ROLE, format!("{} {rank} {address}", self.case));
            let file = File::create(log(rank)).unwrap();
            Running(command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap())
        };
        let mut ranks: Vec<Running> = (0..self.size).map(start).collect();
        let deadline = Instant::now() + PATIENT / 2;
        for rank in (0..self.size).filter(|&rank| Some(rank) != self.lost) {
            while ranks[rank].0.try_wait().unwrap().is_none() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(10));
            }
            let (status, output) =
                (ranks[rank].0.try_wait().unwrap(), fs::read_to_string(log(rank)).unwrap());
            let is_done = status.is_some_and(|status| status.success()) && output.contains("rank is done");
            assert!(is_done, "case {}, rank {rank}: {status:?}\n{output}", self.case);
        }
    }

    fn play(self, role: &str, work: impl Fn(usize, GlooContext) -> Result<()>) {
        let [case, rank, address] = role.split(' ').collect::<Vec<_>>()[..] else { panic!("{role}") };
        if case != self.case.to_string() {
            return;
        }
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        let rank = rank.parse().unwrap();
        let job = JobOptions::new(rank, self.size, address.parse().unwrap()).timeout(self.timeout).join();
        work(rank, GlooContext::builder(job.unwrap()).connect().unwrap()).unwrap();
        println!("the rank is done");
        std::process::exit(0);
    }
}

pub fn signal_self(signal: Signal) {
    kill_process(getpid(), signal).unwrap();
    // Another thread may take the signal, and this one would run on for a moment.
    std::thread::sleep(PATIENT);
}

#[track_caller]
pub fn assert_error<T>(result: Result<T>, expected: &[&str]) {
    let error = format!("{:#}", result.err().expect("it should have failed"));
    assert!(expected.iter().all(|words| error.contains(words)), "expected {expected:?} in: {error}");
}
