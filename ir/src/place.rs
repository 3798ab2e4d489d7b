//! Where work is done: a job has ranks, a rank has places, and each place is on a device.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::Op;

/// A replica's index. The runtime maps each place to a [`Device`]; several places may share one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(pub usize);

impl Place {
    /// The most places that one graph or runtime may have.
    pub const LIMIT: usize = 1024;

    /// The places `0..count`.
    pub fn all(count: usize) -> impl ExactSizeIterator<Item = Self> + Clone {
        (0..count).map(Self)
    }

    /// This place's part of `rows`, which are dealt out in runs of `ceil(rows / places)` as long as
    /// they last.
    #[inline]
    pub fn dealt_rows(self, rows: usize, places: usize) -> Range<usize> {
        let start_of = |place: usize| (place * rows.div_ceil(places)).min(rows);
        start_of(self.0)..start_of(self.0 + 1)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "place {}", self.0)
    }
}

/// A piece of hardware: an open-ended kind, such as `cpu` or `cuda`, and an ordinal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    kind: Arc<str>,
    ordinal: usize,
}

impl Device {
    /// The kind of the host's processors.
    pub const CPU: &str = "cpu";

    /// Device number `ordinal` of a kind.
    pub fn new(kind: &str, ordinal: usize) -> Self {
        Self { kind: kind.into(), ordinal }
    }

    /// What kind of hardware this is.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Which device of its kind this is.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind, self.ordinal)
    }
}

/// This process's position among those that run one job. Every rank runs the same graph on the
/// same number of places.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct World {
    rank: usize,
    size: usize,
}

impl World {
    /// A process on its own.
    pub const ALONE: Self = Self { rank: 0, size: 1 };

    /// Rank number `rank` of `size`.
    pub fn new(rank: usize, size: usize) -> Result<Self> {
        ensure!(rank < size, "there is no rank {rank} among {size}");
        Ok(Self { rank, size })
    }

    /// This process's number, from 0.
    pub fn rank(self) -> usize {
        self.rank
    }

    /// The number of processes.
    pub fn size(self) -> usize {
        self.size
    }

    /// The ranks that a collective spans: all, unless its attribute `within_rank` is true.
    pub fn spanned_by(self, op: &Op) -> Result<Self> {
        Ok(if op.flag("within_rank")? { Self::ALONE } else { self })
    }
}
