//! The options that say where a run goes, and when it is saved.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::Args;

use crate::cli::numbers::count;

#[derive(Args)]
#[command(next_help_heading = "Saving")]
pub struct RunOptions {
    /// Folder for the weights, the losses, the checkpoints and the model's description
    #[arg(long, value_name = "RUN")]
    pub out: Option<PathBuf>,
    /// Replace the run in --out: its checkpoints once this one has one, the rest once it has finished
    #[arg(long, requires = "out")]
    pub overwrite: bool,
    /// Go on from the newest checkpoint in --out, or start afresh if it has none yet
    #[arg(long, requires = "out", conflicts_with = "overwrite")]
    pub resume: bool,
    /// Checkpoint every N updates, or after a time such as 90s, 10m or 2h [default: only at the end,
    /// and on Ctrl-C, SIGTERM or SIGHUP]
    #[arg(long, value_name = "N", requires = "out")]
    pub checkpoint_every: Option<Interval>,
    /// How many of the newest checkpoints to keep
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = count, requires = "out")]
    pub keep_checkpoints: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Interval {
    Steps(usize),
    Time(Duration),
}

impl FromStr for Interval {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = |(unit, seconds): (&str, f64)| {
            let number: f64 = text.strip_suffix(unit)?.parse().ok()?;
            Duration::try_from_secs_f64(number * seconds).ok().filter(|time| !time.is_zero())
        };
        let time = [("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)].into_iter().find_map(time);
        (time.map(Self::Time).or_else(|| count(text).ok().map(Self::Steps)))
            .ok_or("expected a number of updates from 1, or a time such as 90s, 10m or 2h")
    }
}
