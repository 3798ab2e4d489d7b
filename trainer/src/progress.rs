//! Progress on standard error: a bar on a terminal, and otherwise a line now and then.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::console::note;

const BAR_INTERVAL: Duration = Duration::from_millis(100);
const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Progress {
    bar: ProgressBar,
    is_silent: bool,
    total_steps: usize,
    last_report: Instant,
    interval: Duration,
    /// The sum and number of the losses since the last report.
    losses: (f64, usize),
}

impl Progress {
    pub fn new(total_steps: usize, is_silent: bool) -> Result<Self> {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} steps, {msg}, {eta} left")?;
        let bar = if is_silent { ProgressBar::hidden() } else { ProgressBar::new(total_steps as u64) };
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        let interval = if bar.is_hidden() { LINE_INTERVAL } else { BAR_INTERVAL };
        Ok(Self { bar, is_silent, total_steps, last_report: Instant::now(), interval, losses: (0.0, 0) })
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }

    /// Takes note of a step, with its loss unless it was skipped. Says whether it was time to report.
    pub fn advance(&mut self, step: usize, epoch: usize, loss: Option<f64>) -> bool {
        if let Some(loss) = loss {
            self.losses = (self.losses.0 + loss, self.losses.1 + 1);
        }
        if self.is_silent || (self.last_report.elapsed() < self.interval && step < self.total_steps) {
            return false;
        }
        let message = match std::mem::take(&mut self.losses) {
            (_, 0) => format!("epoch {epoch}, skipping"),
            (sum, count) => format!("epoch {epoch}, mean loss {:.4}", sum / count as f64),
        };
        if self.bar.is_hidden() {
            note(format_args!("{step}/{} steps, {message}", self.total_steps));
        } else {
            self.bar.set_position(step as u64);
            self.bar.set_message(message);
        }
        self.last_report = Instant::now();
        true
    }
}
