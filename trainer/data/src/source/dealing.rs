//! Dealing rows to parts. Where one goes depends on the seed, and on its class and position.

use std::ops::Range;

use crate::rows::lots::Lots;
use crate::rows::raw::RawRows;

/// How rows are drawn.
#[derive(Clone, Copy)]
pub struct Draw {
    /// Another seed draws other rows.
    pub seed: u64,
    /// Whether the targets are classes, of which each part then gets its share.
    pub by_class: bool,
}

/// What is done to the rows as they are read.
#[derive(Clone)]
pub(crate) enum Dealing {
    /// Only those with a lot in this range stay.
    Keep(Draw, Range<f64>),
    /// Each gets its fold as its one unscaled value.
    Mark(Draw, Folds),
}

/// Each fold has this `share` of the rows. Any that are left get `count` in place of a fold's number.
#[derive(Clone, Copy)]
pub(crate) struct Folds {
    pub count: usize,
    pub share: f64,
}

impl Folds {
    pub fn of(self, lot: f64) -> u64 {
        ((lot / self.share) as u64).min(self.count as u64)
    }
}

impl Draw {
    /// Gives what draws the lots of one block after another.
    pub(super) fn lots(self) -> impl FnMut(&RawRows) -> Vec<f64> + Send {
        let mut lots = Lots::new(self.seed);
        let class = move |target: f32| if self.by_class { target as usize } else { 0 };
        move |block| block.labels.targets().iter().map(|&target| lots.draw(class(target))).collect()
    }
}

pub(super) fn within(block: &RawRows, lots: &[f64], range: &Range<f64>) -> RawRows {
    block.chosen(&Vec::from_iter(lots.iter().map(|lot| range.contains(lot))))
}

pub(super) fn with_folds(block: RawRows, lots: &[f64], folds: Folds) -> RawRows {
    RawRows { unscaled: lots.iter().map(|&lot| folds.of(lot)).collect(), ..block }
}

impl Dealing {
    /// Gives what deals one block after another.
    pub fn dealer(&self) -> impl FnMut(RawRows) -> RawRows + Send + '_ {
        let (Self::Keep(draw, _) | Self::Mark(draw, _)) = self;
        let mut lots = draw.lots();
        move |block| match (self, lots(&block)) {
            (Self::Keep(_, range), lots) => within(&block, &lots, range),
            (Self::Mark(_, folds), lots) => with_folds(block, &lots, *folds),
        }
    }
}
