//! The learning rate as a function of the update's number.

use std::f64::consts::PI;
use std::fmt::{self, Display};

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::cli::numbers::{count, non_negative, positive};
use crate::console::{counted, ensure_usage};

const DEFAULT_GAMMA: f64 = 0.1;

#[derive(Args, Clone, Debug)]
pub struct ScheduleOptions {
    /// How the learning rate falls from --lr, after any warm-up
    #[arg(long, value_enum, value_name = "KIND", help_heading = "Rate schedule")]
    #[arg(default_value_t = Kind::Constant)]
    lr_schedule: Kind,
    /// Rise evenly to --lr over the first N updates
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Rate schedule")]
    warmup_steps: usize,
    /// For step: multiply the rate by --lr-gamma every N updates
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Rate schedule")]
    lr_step_every: Option<usize>,
    /// For step: the factor, at most 1 [default: 0.1]
    #[arg(long, value_name = "X", value_parser = positive, help_heading = "Rate schedule")]
    lr_gamma: Option<f64>,
    /// For cosine: the rate to fall to [default: 0]
    #[arg(long, value_name = "X", value_parser = non_negative, help_heading = "Rate schedule")]
    lr_min: Option<f64>,
    /// For cosine: updates from the warm-up's end to --lr-min [default: the rest of --epochs]
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Rate schedule")]
    decay_steps: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Kind {
    Constant,
    Step,
    Cosine,
}

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    peak: f64,
    warmup: usize,
    decay: Decay,
}

#[derive(Clone, Copy, Debug)]
enum Decay {
    None,
    Step { every: usize, gamma: f64 },
    Cosine { length: usize, floor: f64 },
}

impl ScheduleOptions {
    /// Refuses options that the chosen schedule would not use.
    pub fn check(&self) -> Result<()> {
        let belonging = [
            ("--lr-step-every", self.lr_step_every.is_some(), Kind::Step, "step"),
            ("--lr-gamma", self.lr_gamma.is_some(), Kind::Step, "step"),
            ("--lr-min", self.lr_min.is_some(), Kind::Cosine, "cosine"),
            ("--decay-steps", self.decay_steps.is_some(), Kind::Cosine, "cosine"),
        ];
        for (option, is_given, kind, name) in belonging {
            ensure_usage!(!is_given || self.lr_schedule == kind, "{option} needs --lr-schedule {name}");
        }
        ensure_usage!(
            self.lr_schedule != Kind::Step || self.lr_step_every.is_some(),
            "--lr-schedule step needs --lr-step-every"
        );
        ensure_usage!(self.lr_gamma <= Some(1.0), "--lr-gamma above 1 would raise the rate without end");
        Ok(())
    }

    /// `None` if the rate never changes. `planned` is the number of updates in all epochs, whether or
    /// not `--steps` stops the run there.
    pub fn build(&self, peak: f64, planned: usize) -> Result<Option<Schedule>> {
        ensure_usage!(self.lr_min <= Some(peak), "--lr-min is above the learning rate, {peak}");
        let warmup = self.warmup_steps;
        let decay = match (self.lr_schedule, self.lr_step_every) {
            (Kind::Step, Some(every)) => Decay::Step { every, gamma: self.lr_gamma.unwrap_or(DEFAULT_GAMMA) },
            (Kind::Cosine, _) => {
                let length = self.decay_steps.unwrap_or(planned.saturating_sub(warmup));
                ensure_usage!(
                    length > 0,
                    "--warmup-steps {warmup} leaves the cosine none of the epochs' {}: \
                     shorten it, or give --decay-steps or more --epochs",
                    counted(planned, "update")
                );
                Decay::Cosine { length, floor: self.lr_min.unwrap_or(0.0) }
            }
            _ if warmup == 0 => return Ok(None),
            _ => Decay::None,
        };
        Ok(Some(Schedule { peak, warmup, decay }))
    }

    /// Whether the schedule's length follows from the number of epochs.
    pub fn follows_epochs(&self) -> bool {
        self.lr_schedule == Kind::Cosine && self.decay_steps.is_none()
    }
}

impl Schedule {
    /// The rate of an update. The first is number 1.
    pub fn rate(&self, update: usize) -> f64 {
        if update <= self.warmup {
            return self.peak * (update as f64 / self.warmup as f64);
        }
        let done = update - self.warmup - 1;
        match self.decay {
            Decay::None => self.peak,
            Decay::Step { every, gamma } => self.peak * gamma.powf((done / every) as f64),
            Decay::Cosine { length, floor } => {
                let angle = PI * done.min(length) as f64 / length as f64;
                floor + (self.peak - floor) * (1.0 + angle.cos()) / 2.0
            }
        }
    }
}

/// The options that give this schedule. Checkpoints store the text, so it must stay.
impl Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--warmup-steps {}", self.warmup)?;
        match self.decay {
            Decay::None => Ok(()),
            Decay::Step { every, gamma } => {
                write!(f, " --lr-schedule step --lr-step-every {every} --lr-gamma {gamma}")
            }
            Decay::Cosine { length, floor } => {
                write!(f, " --lr-schedule cosine --decay-steps {length} --lr-min {floor}")
            }
        }
    }
}
