//! The options of the learning rate's schedule.

use anyhow::Result;
use oarlock_messages::ensure_usage;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::ranges;

/// How the learning rate changes from update to update.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ScheduleOptions {
    /// How the rate falls after any warm-up. Without one it does not, except for the tabular model.
    pub lr_schedule: Option<ScheduleChoice>,
    /// The rate rises evenly over this many updates at the start.
    pub warmup_steps: usize,
    /// The number of updates between two falls of a step schedule.
    pub lr_step_every: Option<usize>,
    /// What each of those falls multiplies the rate by.
    pub lr_gamma: Option<f64>,
    /// The rate that a cosine falls to.
    pub lr_min: Option<f64>,
    /// The length of a cosine, in updates. Without one, it lasts for the rest of the epochs.
    pub decay_steps: Option<usize>,
}

/// How the learning rate falls.
#[derive(Clone, Copy, Debug, PartialEq, Default, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum ScheduleChoice {
    /// It does not.
    #[default]
    Constant,
    /// By a factor, at even intervals.
    Step,
    /// Along half a period of a cosine.
    Cosine,
    /// It rises and falls five times, and each cycle is twice as long as the last. So a model that soon has learnt
    /// all that it can also gets a low rate to settle at.
    Cycles,
}

impl ScheduleOptions {
    /// Also refuses options that the chosen schedule would not use.
    pub(super) fn check(&self) -> Result<()> {
        use ScheduleChoice::{Cosine, Step};

        ranges::count("--lr-step-every", self.lr_step_every)?;
        ranges::factor("--lr-gamma", self.lr_gamma)?;
        ranges::non_negative("--lr-min", self.lr_min)?;
        ranges::count("--decay-steps", self.decay_steps)?;
        let belonging = [
            ("--lr-step-every", self.lr_step_every.is_some(), Step),
            ("--lr-gamma", self.lr_gamma.is_some(), Step),
            ("--lr-min", self.lr_min.is_some(), Cosine),
            ("--decay-steps", self.decay_steps.is_some(), Cosine),
        ];
        for (option, is_given, kind) in belonging {
            ensure_usage!(!is_given || self.lr_schedule == Some(kind), "{option} needs --lr-schedule {kind}");
        }
        ensure_usage!(
            self.lr_schedule != Some(Step) || self.lr_step_every.is_some(),
            "--lr-schedule step needs --lr-step-every"
        );
        Ok(())
    }

    /// Whether the schedule's length follows from the number of epochs.
    pub(crate) fn follows_epochs(&self) -> bool {
        self.lr_schedule == Some(ScheduleChoice::Cosine) && self.decay_steps.is_none()
    }
}
