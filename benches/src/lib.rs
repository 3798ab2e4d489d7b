//! Oarlock's benchmark workloads. They use the engine's public API and default settings, and each
//! verifies its result. `peers/README.md` defines those that the peers also run.

pub mod collective;
pub mod planning;
pub mod schedule;
pub mod simulation;
pub mod sparse;
pub mod training;

use std::time::{Duration, Instant};

use anyhow::Result;

/// Something to time again and again.
pub trait Workload {
    /// Does the work once, and returns the time that counts.
    fn run(&mut self) -> Result<Duration>;

    /// Fails unless the runs so far gave the right result.
    fn verify(&mut self) -> Result<()>;

    /// The total time of `repeats` runs.
    fn time(&mut self, repeats: u64) -> Result<Duration> {
        (0..repeats).map(|_| self.run()).sum()
    }

    /// The median, over `samples`, of the mean time of `repeats` runs, after one such sample to warm up.
    fn median(&mut self, samples: usize, repeats: u32) -> Result<Duration> {
        self.time(repeats.into())?;
        let mut times = (0..samples).map(|_| self.time(repeats.into())).collect::<Result<Vec<_>>>()?;
        self.verify()?;
        times.sort();
        Ok(times[samples / 2] / repeats)
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed())
}

fn spin_until(end: Instant) {
    while Instant::now() < end {}
}
