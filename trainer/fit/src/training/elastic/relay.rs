//! Shows the caller's observer one run, though updates are made again and the ranks change.

use anyhow::Result;
use oarlock_messages::note;

use crate::observer::{Evaluation, Observer, Progress, Start};
use crate::summary::Summary;

pub struct Relay<'a> {
    observer: &'a mut dyn Observer,
    has_started: bool,
    has_stopped: bool,
    last_update: usize,
    last_evaluation: usize,
    /// Who trains now, to be told with the next update.
    pub news: Option<String>,
}

impl<'a> Relay<'a> {
    pub fn new(observer: &'a mut dyn Observer) -> Self {
        Self {
            observer,
            has_started: false,
            has_stopped: false,
            last_update: 0,
            last_evaluation: 0,
            news: None,
        }
    }
}

impl Observer for Relay<'_> {
    fn started(&mut self, start: &Start) -> Result<()> {
        match std::mem::replace(&mut self.has_started, true) {
            false => self.observer.started(start),
            true => self.observer.regrouped(start),
        }
    }

    fn updated(&mut self, progress: &Progress) -> Result<()> {
        self.news
            .take()
            .inspect(|ranks| note(format_args!("From step {} on, training on {ranks}", progress.step)));
        if progress.step <= self.last_update {
            return Ok(());
        }
        self.last_update = progress.step;
        self.observer.updated(progress)
    }

    fn evaluated(&mut self, evaluation: &Evaluation) -> Result<()> {
        if evaluation.after_step <= self.last_evaluation {
            return Ok(());
        }
        self.last_evaluation = evaluation.after_step;
        self.observer.evaluated(evaluation)
    }

    fn stopped(&mut self) {
        if self.has_started && !std::mem::replace(&mut self.has_stopped, true) {
            self.observer.stopped();
        }
    }

    fn finished(&mut self, summary: &Summary) -> Result<()> {
        self.observer.finished(summary)
    }
}
