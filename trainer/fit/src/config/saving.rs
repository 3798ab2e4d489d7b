//! What a run leaves behind: its folder, its checkpoints and its timeline.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use oarlock_messages::{UsageError, ensure_usage};

use super::ranges::{self, expected};

/// Where a run goes, and when it is saved.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunOptions {
    /// The run's folder. Without one, nothing is saved.
    pub out: Option<PathBuf>,
    /// Replaces a run that the folder holds.
    pub overwrite: bool,
    /// Goes on from the folder's newest checkpoint, or starts afresh if it has none yet.
    pub resume: bool,
    /// Without an interval, a checkpoint is made only at the end and when the run is cancelled.
    pub checkpoint_every: Option<Interval>,
    /// How many of the newest checkpoints stay.
    pub keep_checkpoints: usize,
    /// How the run was started, for its report to show.
    pub command: String,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            out: None,
            overwrite: false,
            resume: false,
            checkpoint_every: None,
            keep_checkpoints: 3,
            command: String::new(),
        }
    }
}

impl RunOptions {
    pub(super) fn check(&self) -> Result<()> {
        ranges::count("--keep-checkpoints", Some(self.keep_checkpoints))?;
        ensure_usage!(
            !matches!(self.checkpoint_every, Some(Interval::Steps(0) | Interval::Time(Duration::ZERO))),
            "--checkpoint-every: expected a number of updates from 1, or a time above 0"
        );
        let uses = [
            ("--overwrite", self.overwrite),
            ("--resume", self.resume),
            ("--checkpoint-every", self.checkpoint_every.is_some()),
        ];
        for (option, is_given) in uses {
            ensure_usage!(!is_given || self.out.is_some(), "{option} needs --out");
        }
        ensure_usage!(!(self.resume && self.overwrite), "--resume cannot be used with --overwrite");
        Ok(())
    }
}

/// The distance between two checkpoints. It parses from `500`, `90s`, `10m` or `2h`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Interval {
    /// A number of updates.
    Steps(usize),
    /// A time on the clock.
    Time(Duration),
}

impl FromStr for Interval {
    type Err = UsageError;

    fn from_str(text: &str) -> Result<Self, UsageError> {
        let time = |(unit, seconds): (&str, f64)| {
            let number: f64 = text.strip_suffix(unit)?.parse().ok()?;
            Duration::try_from_secs_f64(number * seconds).ok()
        };
        let time = [("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)].into_iter().find_map(time);
        (time.map(Self::Time).or_else(|| text.parse().ok().map(Self::Steps)))
            .ok_or_else(|| expected("a number of updates from 1, or a time such as 90s, 10m or 2h"))
    }
}

/// What shows where the time of training goes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TraceOptions {
    /// A file for Perfetto's timeline. Every rank but the first adds its number to the name.
    pub trace: Option<PathBuf>,
    /// Notes the time in each op, in communication and in waiting.
    pub profile: bool,
}

impl TraceOptions {
    pub(crate) fn is_on(&self) -> bool {
        self.trace.is_some() || self.profile
    }
}
