//! Processes that run beside a test.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Pid;

/// A process that ends with the test.
pub struct Running(pub Child);

impl Running {
    pub fn children(&self) -> Vec<Pid> {
        let parent = format!("PPid:\t{}\n", self.0.id());
        let ids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());

        ids.filter_map(Pid::from_raw).filter(|&id| about(id, "status").contains(&parent)).collect()
    }

    pub fn start(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    /// Expects this exit code, and a message with every one of `parts`. Gives standard output.
    #[track_caller]
    pub fn ends(mut self, code: i32, parts: &[&str]) -> String {
        wait_until("the process ends", || self.0.try_wait().unwrap().is_some());
        let stderr = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        assert_eq!(self.0.wait().unwrap().code(), Some(code), "{stderr}");
        assert!(parts.iter().all(|part| stderr.contains(part)), "expected {parts:?} in:\n{stderr}");
        std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
pub fn wait_until(what: &str, holds: impl FnMut() -> bool) {
    wait_at_most(Duration::from_secs(60), what, holds);
}

#[track_caller]
pub fn wait_at_most(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + limit;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn about(process: Pid, file: &str) -> String {
    String::from_utf8_lossy(
        &fs::read(format!("/proc/{}/{file}", process.as_raw_nonzero())).unwrap_or_default(),
    )
    .into()
}

pub fn all_end(ranks: &[Pid]) {
    // A process that has ended has no command line, even before it is reaped.
    wait_until("every rank has ended", || ranks.iter().all(|&rank| about(rank, "cmdline").is_empty()));
}
