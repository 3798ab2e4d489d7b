//! `oarlock train`, and `oarlock graph`, which takes the same options.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};
use oarlock_fit::{AlreadyTrained, Cancelled, Observer, Progress, Start, Summary, draw, fit};
use oarlock_messages::note;

use crate::cli::TrainArguments;
use crate::console::{print, print_summary};
use crate::launcher::end_with_launcher;
use crate::progress::Meter;
use crate::signals::{Catching, Interrupted, Signals};

pub fn train(arguments: &TrainArguments, words: &[OsString]) -> Result<()> {
    let mut config = arguments.config();
    config.ranks.launcher = end_with_launcher()?;
    config.run.command = command_line(words);
    let mut terminal = Terminal { as_json: arguments.json, ..Terminal::default() };
    let cancel = terminal.signals.as_cancel();
    let Err(error) = fit(&config, &arguments.data(), &mut terminal, &cancel) else { return Ok(()) };

    if let Some(Cancelled { code, saved_step, .. }) = error.downcast_ref() {
        saved_step
            .inspect(|step| note(format_args!("Saved step {step}: add --resume to the command to go on")));
        return Err(Interrupted(*code as i32).into());
    }
    // A retry succeeds, so that the job's next command can go ahead.
    let retry: AlreadyTrained = error.downcast()?;
    let Some(summary) = &retry.summary else { return Ok(()) };
    note(format_args!("Nothing to do: {retry}"));
    if arguments.json { print(summary) } else { Ok(()) }
}

pub fn graph(arguments: &TrainArguments) -> Result<()> {
    let config = arguments.config();
    draw(&config, &arguments.data(), config.run.out.as_ref().context("--out is needed")?)
}

/// Shows a run to the user, and lets them stop it. Only the first rank prints.
#[derive(Default)]
struct Terminal {
    as_json: bool,
    speaks: bool,
    meter: Option<Meter>,
    signals: Signals,
    catching: Option<Catching>,
}

impl Observer for Terminal {
    fn started(&mut self, start: &Start) -> Result<()> {
        // Until now, and where nothing would be lost, a signal simply ends the process.
        self.catching = start.needs_orderly_stop.then(|| self.signals.catch_once()).transpose()?;
        self.speaks = start.is_first_rank;
        self.meter = self.speaks.then(|| Meter::new(start.total_steps)).transpose()?;
        Ok(())
    }

    fn regrouped(&mut self, start: &Start) -> Result<()> {
        if std::mem::replace(&mut self.speaks, start.is_first_rank) != start.is_first_rank {
            let trains = self.catching.is_some();
            self.meter = (self.speaks && trains).then(|| Meter::new(start.total_steps)).transpose()?;
        }
        Ok(())
    }

    fn updated(&mut self, progress: &Progress) -> Result<()> {
        self.meter.iter_mut().for_each(|meter| meter.advance(progress));
        Ok(())
    }

    fn stopped(&mut self) {
        (self.meter, self.catching) = (None, None);
    }

    fn finished(&mut self, summary: &Summary) -> Result<()> {
        if self.speaks { print_summary(summary, self.as_json) } else { Ok(()) }
    }
}

/// This process's command, for a report that others may see.
fn command_line(words: &[OsString]) -> String {
    let words = words.iter().map(|word| format!(" {}", without_folders(&word.to_string_lossy())));
    format!("oarlock{}", String::from_iter(words))
}

/// A path that leaves the working folder keeps only its last part, since folders name users, customers and
/// projects.
fn without_folders(word: &str) -> String {
    let start = if word.starts_with('-') { word.find('=').map_or(0, |at| at + 1) } else { 0 };
    let (option, value) = word.split_at(start);
    let leaves = ["/", "~", "file:"].iter().any(|start| value.starts_with(start)) || value.contains("../");
    match Path::new(value).components().next_back() {
        Some(last) if leaves && last.as_os_str() != value => {
            format!("{option}…/{}", last.as_os_str().display())
        }
        _ => word.to_owned(),
    }
}
