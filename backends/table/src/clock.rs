//! Counts decay as days pass. A row is not rewritten for that: it is decayed when it is next read.

use anyhow::{Result, ensure};

/// The table's date, and the decay that follows from it.
///
/// Rows carry *stamps*: days since the table's first date. Those from before it had one carry 0, and
/// so take that date without being rewritten.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    pub decay: f32,
    pub date: Option<u32>,
    origin: u32,
}

impl Clock {
    pub fn new(decay: f32) -> Self {
        Self { decay, date: None, origin: 0 }
    }

    /// This clock on `date`, or as it is for `None`.
    pub fn advanced(self, date: Option<u32>) -> Result<Self> {
        let Some(new) = date else { return Ok(self) };
        let Some(old) = self.date else { return Ok(Self { date, origin: new, ..self }) };
        ensure!(new >= old, "the date cannot go back, from day {old} to day {new} (counted from 1970)");
        Ok(Self { date, ..self })
    }

    #[inline]
    pub fn today(&self) -> u32 {
        self.stamp(self.date.unwrap_or(0))
    }

    /// A loaded row may be older than the first date, so stamps wrap.
    #[inline]
    pub fn stamp(&self, day: u32) -> u32 {
        day.wrapping_sub(self.origin)
    }

    pub fn day(&self, stamp: u32) -> u32 {
        stamp.wrapping_add(self.origin)
    }

    #[inline]
    pub fn unseen_days(&self, stamp: u32) -> u32 {
        self.today().wrapping_sub(stamp)
    }

    /// What is left today of a count. Squares by hand, since `powi` may round differently elsewhere.
    #[inline]
    pub fn decayed(&self, count: f32, stamp: u32) -> f32 {
        let (mut left, mut factor, mut days) =
            (f64::from(count), f64::from(self.decay), self.unseen_days(stamp));
        while days > 0 {
            if days & 1 == 1 {
                left *= factor;
            }
            factor *= factor;
            days >>= 1;
        }
        left as f32
    }
}
