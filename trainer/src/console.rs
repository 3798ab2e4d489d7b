//! Talking to the user. Nothing here panics when a stream is closed.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use oarlock_fit::Summary;
use oarlock_messages::counted;

/// Shows the libraries' notes on standard error.
struct Notes;

impl log::Log for Notes {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target() == oarlock_messages::TARGET
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            // One write, as other ranks may share the stream. There is nowhere to report that it failed.
            let _ = io::stderr().write_all(format!("{}\n", record.args()).as_bytes());
        }
    }

    fn flush(&self) {}
}

pub fn show_notes() {
    if log::set_logger(&Notes).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}

/// Writes a line to standard output. A reader that has left, as `head` does, is not a failure.
pub fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// The result of a command, for people or as JSON.
pub fn print_summary(summary: &Summary, as_json: bool) -> Result<()> {
    if as_json {
        return print(serde_json::to_string(summary)?);
    }
    if let Some(totals) = &summary.training {
        let (steps, rows) = (counted(totals.steps, "step"), counted(totals.rows, "row"));
        print(format_args!("Trained {steps} on {rows} at {:.0} samples/s", totals.samples_per_second))?;
    }
    if let Some(table) = &summary.table {
        print(format_args!("The table holds {}", counted(table.keys as usize, "key")))?;
    }
    if let (Some(kept), Some(scores)) =
        (summary.training.as_ref().and_then(|it| it.kept), &summary.validation)
    {
        print(format_args!("Kept epoch {}. Validation {scores}", kept.epoch))?;
    }
    let Some(scores) = &summary.eval else { return Ok(()) };
    if scores.unknown_keys.are_any() {
        print(&scores.unknown_keys)?;
    }
    print(format_args!("Test {scores}"))
}
