//! The learning rate as a function of the update's number.

use std::f64::consts::PI;
use std::fmt::{self, Display};

use anyhow::Result;
use oarlock_messages::{counted, ensure_usage};

use crate::config::{ScheduleChoice, ScheduleOptions};

const DEFAULT_GAMMA: f64 = 0.1;
const CYCLES: i32 = 5;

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
    Cycles { length: usize },
}

impl Schedule {
    /// `None` if the rate never changes. `planned` is the number of updates in all epochs, whether or
    /// not `--steps` stops the run there. `usual` is the kind unless the options name one.
    pub fn new(
        options: &ScheduleOptions,
        usual: ScheduleChoice,
        peak: f64,
        planned: usize,
    ) -> Result<Option<Schedule>> {
        ensure_usage!(options.lr_min <= Some(peak), "--lr-min is above the learning rate, {peak}");
        let warmup = options.warmup_steps;
        let decay = match (options.lr_schedule.unwrap_or(usual), options.lr_step_every) {
            (ScheduleChoice::Step, Some(every)) => {
                Decay::Step { every, gamma: options.lr_gamma.unwrap_or(DEFAULT_GAMMA) }
            }
            (ScheduleChoice::Cosine, _) => {
                let length = options.decay_steps.unwrap_or(planned.saturating_sub(warmup));
                ensure_usage!(
                    length > 0,
                    "--warmup-steps {warmup} leaves the cosine none of the epochs' {}: \
                     shorten it, or give --decay-steps or more --epochs",
                    counted(planned, "update")
                );
                Decay::Cosine { length, floor: options.lr_min.unwrap_or(0.0) }
            }
            (ScheduleChoice::Cycles, _) => Decay::Cycles { length: planned.saturating_sub(warmup).max(1) },
            _ if warmup == 0 => return Ok(None),
            _ => Decay::None,
        };
        Ok(Some(Self { peak, warmup, decay }))
    }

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
            Decay::Cycles { length } => {
                let progress = ((done as f64 + 0.5) / length as f64).min(1.0);
                let cycles = (1.0 + (2f64.powi(CYCLES) - 1.0) * progress).log2();
                self.peak * (PI * cycles).sin().powi(2)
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
            // Without its length, so that a run can be extended. The cycles are then stretched to the new end.
            Decay::Cycles { .. } => write!(f, " --lr-schedule cycles"),
            Decay::Step { every, gamma } => {
                write!(f, " --lr-schedule step --lr-step-every {every} --lr-gamma {gamma}")
            }
            Decay::Cosine { length, floor } => {
                write!(f, " --lr-schedule cosine --decay-steps {length} --lr-min {floor}")
            }
        }
    }
}
