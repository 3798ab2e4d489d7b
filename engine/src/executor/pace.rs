//! Decides, from how long a job's runs take, whether threads are worth their cost. The choice never
//! changes a result.

use std::time::Duration;

/// About what it costs to bring another core into a run, and to count and queue one task.
const RUN_OVERHEAD: Duration = Duration::from_nanos(1500);
const TASK_OVERHEAD: Duration = Duration::from_nanos(80);
/// A parallel run within this many times the overhead may have been little else.
const SUSPICION: u32 = 16;
/// Slow serial runs in a row before giving up, since the first may only have met cold caches.
const PATIENCE: u32 = 3;
const MAX_INTERVAL: u32 = 4096;

pub(super) struct Pace {
    overhead: Duration,
    state: State,
    /// Suspicious parallel runs between two tries of serial ones; doubles when a try fails.
    interval: u32,
}

enum State {
    Parallel { suspicious_runs: u32 },
    Serial { slow_runs: u32 },
}

impl Pace {
    pub fn new(tasks: usize) -> Self {
        let overhead = RUN_OVERHEAD + TASK_OVERHEAD.saturating_mul(tasks as u32);
        Self { overhead, state: State::Parallel { suspicious_runs: 0 }, interval: 2 }
    }

    pub fn is_serial(&self) -> bool {
        matches!(self.state, State::Serial { .. })
    }

    pub fn observe(&mut self, elapsed: Duration) {
        match &mut self.state {
            State::Parallel { suspicious_runs } => {
                *suspicious_runs += u32::from(elapsed < self.overhead * SUSPICION);
                if *suspicious_runs >= self.interval {
                    self.state = State::Serial { slow_runs: 0 };
                }
            }
            State::Serial { slow_runs } if elapsed < self.overhead => (*slow_runs, self.interval) = (0, 2),
            State::Serial { slow_runs } if *slow_runs + 1 < PATIENCE => *slow_runs += 1,
            State::Serial { .. } => {
                self.interval = MAX_INTERVAL.min(self.interval * 8);
                self.state = State::Parallel { suspicious_runs: 0 };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `runs` runs are serial, if each kind takes this many microseconds.
    fn serial_runs(pace: &mut Pace, runs: usize, [serial, parallel]: [u64; 2]) -> usize {
        let run = |_: &usize| {
            let is_serial = pace.is_serial();
            pace.observe(Duration::from_micros(if is_serial { serial } else { parallel }));
            is_serial
        };
        (0..runs).filter(run).count()
    }

    #[test]
    fn follows_the_cost_of_the_tasks_as_it_changes() {
        let mut pace = Pace::new(1000);
        assert_eq!(serial_runs(&mut pace, 100, [5000, 2600]), 0);
        assert_eq!(serial_runs(&mut pace, 100, [5, 90]), 98);
        assert!(serial_runs(&mut pace, 10_000, [400, 250]) < 20);
    }
}
