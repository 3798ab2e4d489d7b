//! Ctrl-C, SIGTERM and SIGHUP. They cancel a run, which saves it, and the process then exits with 128 plus
//! the signal's number.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use oarlock_fit::Cancel;
use rustix::process::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

pub const STOPPING: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::HUP];
/// One Ctrl-C can come again, from a launcher or a server that passes it on. A later one is the user's own.
pub const ECHO: Duration = Duration::from_secs(1);

/// The error of a command that a signal has stopped.
#[derive(Debug, thiserror::Error)]
#[error("stopped by signal {0}")]
pub struct Interrupted(pub i32);

/// The number of the latest signal, once they are caught.
#[derive(Default)]
pub struct Signals(Arc<AtomicUsize>);

impl Signals {
    /// From now on the signals are only recorded.
    pub fn catch(&self) -> Result<()> {
        for number in saving_signals() {
            flag::register_usize(number, Arc::clone(&self.0), number as usize)?;
        }
        Ok(())
    }

    /// Like [`catch`](Self::catch), but a second Ctrl-C or SIGTERM ends the process at once, and so does the
    /// first after the result has been dropped.
    pub fn catch_once(&self) -> Result<Catching> {
        let ends_process = Arc::new(AtomicBool::new(false));
        // A closing terminal may send several hangups, and none of them asks to give up the save.
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, 128 + signal, Arc::clone(&ends_process))?;
        }
        self.catch()?;
        let (caught, catching) = (Arc::clone(&self.0), Catching(Arc::clone(&ends_process)));
        std::thread::Builder::new().name("oarlock-signals".into()).spawn(move || {
            while !ends_process.load(Ordering::Relaxed) {
                let was_caught = caught.load(Ordering::Relaxed) != 0;
                std::thread::sleep(ECHO);
                ends_process.fetch_or(was_caught, Ordering::Relaxed);
            }
        })?;
        Ok(catching)
    }

    /// Cancels with the signal's number as its code.
    pub fn as_cancel(&self) -> Cancel {
        Arc::clone(&self.0).into()
    }

    /// The signal that has come since the last call, if any.
    pub fn take(&self) -> Option<Signal> {
        Signal::from_named_raw(self.0.swap(0, Ordering::Relaxed) as i32)
    }
}

/// Holds the flag that lets a signal end the process.
pub struct Catching(Arc<AtomicBool>);

impl Drop for Catching {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Ctrl-C, SIGTERM, and the SIGHUP of a closing terminal unless the process was told to ignore that, as
/// `nohup` does.
fn saving_signals() -> Vec<i32> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    // Where the system does not tell, SIGHUP is left as it is.
    let hears_hangup = ignored.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) == 0);
    [SIGINT, SIGTERM].into_iter().chain(hears_hangup.then_some(SIGHUP)).collect()
}
