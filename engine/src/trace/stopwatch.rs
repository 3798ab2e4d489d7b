//! The times of one run. Each call is made at most once in a run and has a slot of its own, so
//! workers take no lock. The run's end orders their writes before the caller's reads.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};
use std::time::Instant;

use super::label::Activity;
use crate::blocks::StepClock;

thread_local! {
    /// This thread's index in its pool. A caller is worker 0.
    pub(crate) static WORKER: Cell<usize> = const { Cell::new(0) };
}

/// Nanoseconds on a clock that all threads share. Never 0.
pub(crate) fn now() -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_nanos() as u64 + 1
}

#[derive(Default)]
struct Lap {
    start: AtomicU64,
    /// 0 if the call was not made.
    end: AtomicU64,
    worker: AtomicUsize,
}

#[derive(Default)]
pub(crate) struct Stopwatch {
    is_on: AtomicBool,
    laps: OnceLock<Box<[Lap]>>,
    activities: Mutex<Vec<(Activity, [u64; 2])>>,
    /// One for each fused op.
    pub(super) step_clocks: Vec<Arc<StepClock>>,
}

impl Stopwatch {
    pub fn new(step_clocks: Vec<Arc<StepClock>>) -> Self {
        Self { step_clocks, ..Self::default() }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    pub(super) fn switch_on(&self, calls: usize) {
        self.laps.get_or_init(|| (0..calls).map(|_| Lap::default()).collect());
        self.step_clocks.iter().for_each(|clock| clock.switch(true));
        self.is_on.store(true, Ordering::Relaxed);
    }

    /// Also forgets the times that nobody has taken.
    pub fn switch_off(&self) {
        self.is_on.store(false, Ordering::Relaxed);
        self.step_clocks.iter().for_each(|clock| clock.switch(false));
        self.take_calls().for_each(drop);
        self.take_activities(|_, _| {});
    }

    pub fn time_call(&self, call: usize, make: impl FnOnce()) {
        let start = now();
        make();
        let end = now();
        if let Some(lap) = self.laps.get().and_then(|laps| laps.get(call)) {
            lap.start.store(start, Ordering::Relaxed);
            lap.end.store(end, Ordering::Relaxed);
            lap.worker.store(WORKER.get(), Ordering::Relaxed);
        }
    }

    /// Does something on the caller that is no call, and times it if the stopwatch is on.
    pub fn time<T>(&self, activity: Activity, work: impl FnOnce() -> T) -> T {
        if !self.is_on() {
            return work();
        }
        let start = now();
        let result = work();
        self.activities.lock().unwrap_or_else(PoisonError::into_inner).push((activity, [start, now()]));
        result
    }

    /// Each call that was made, with its worker, start and end.
    pub(super) fn take_calls(&self) -> impl Iterator<Item = (usize, usize, [u64; 2])> {
        self.laps.get().into_iter().flatten().enumerate().filter_map(|(call, lap)| {
            let times = [&lap.start, &lap.end].map(|time| time.load(Ordering::Relaxed));
            lap.end.store(0, Ordering::Relaxed);
            (times[1] != 0).then(|| (call, lap.worker.load(Ordering::Relaxed), times))
        })
    }

    pub(super) fn take_activities(&self, mut each: impl FnMut(Activity, [u64; 2])) {
        let mut activities = self.activities.lock().unwrap_or_else(PoisonError::into_inner);
        activities.drain(..).for_each(|(activity, times)| each(activity, times));
    }
}
