//! Progress on standard error: a bar on a terminal, and otherwise a line now and then.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use oarlock_fit::Progress;
use oarlock_messages::note;

const BAR_INTERVAL: Duration = Duration::from_millis(100);
const LINE_INTERVAL: Duration = Duration::from_secs(5);
/// The loss shown is the mean over this share of the updates so far, and over no more than this many.
const RECENT_SHARE: usize = 10;
const MOST_RECENT: usize = 100;

/// Dropping this clears the bar.
pub struct Meter {
    bar: ProgressBar,
    total_steps: usize,
    last_report: Instant,
    interval: Duration,
    /// The number of updates that have been applied, and the losses of the latest.
    applied: usize,
    losses: VecDeque<f64>,
    /// Whether an update has been applied since the last report.
    has_learnt: bool,
}

impl Meter {
    pub fn new(total_steps: usize) -> Result<Self> {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} steps, {msg}, {eta} left")?;
        let bar =
            ProgressBar::new(total_steps as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        let interval = if bar.is_hidden() { LINE_INTERVAL } else { BAR_INTERVAL };
        let (last_report, losses) = (Instant::now(), VecDeque::with_capacity(MOST_RECENT));
        Ok(Self { bar, total_steps, last_report, interval, applied: 0, losses, has_learnt: false })
    }

    /// Takes note of an update, and reports if it is time to.
    pub fn advance(&mut self, &Progress { step, epoch, loss, .. }: &Progress) {
        if let Some(loss) = loss {
            self.applied += 1;
            if self.losses.len() == self.applied.div_ceil(RECENT_SHARE).min(MOST_RECENT) {
                self.losses.pop_front();
            }
            self.losses.push_back(loss);
            self.has_learnt = true;
        }
        if self.last_report.elapsed() < self.interval && step < self.total_steps {
            return;
        }
        let mean = self.losses.iter().sum::<f64>() / self.losses.len() as f64;
        let message = match std::mem::take(&mut self.has_learnt) {
            false => format!("epoch {epoch}, skipping"),
            true => format!("epoch {epoch}, recent mean loss {mean:.4}"),
        };
        if self.bar.is_hidden() {
            note(format_args!("{step}/{} steps, {message}", self.total_steps));
        } else {
            self.bar.set_position(step as u64);
            self.bar.set_message(message);
        }
        self.last_report = Instant::now();
    }
}
