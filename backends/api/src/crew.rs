//! How many workers an op has, and which of them should take each of its parts.

use std::ops::Range;

use oarlock_ir::Place;

use crate::part::Part;

/// The workers that an op can count on.
///
/// An op that every place runs has its place's share of the threads. One that runs once for all places
/// has them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Crew {
    workers: usize,
    /// The places whose workers these are; 1 for the op's own.
    places: usize,
}

impl Crew {
    /// One worker.
    pub const ALONE: Self = Self { workers: 1, places: 1 };

    /// The crew of an op that each of `places` runs.
    pub fn of_each_place(threads: usize, places: usize) -> Self {
        Self { workers: threads.div_ceil(places), places: 1 }
    }

    /// The crew of an op that runs once for all `places`.
    pub fn of_all_places(threads: usize, places: usize) -> Self {
        Self { workers: threads, places }
    }

    /// How many parts to make of some work, if one is worth a task from `least` on.
    pub fn parts(self, work: usize, least: usize) -> usize {
        (work / least).clamp(1, self.workers)
    }

    /// Cuts `0..len` into at most `parts` near-equal runs, all but the last of which are multiples of `multiple`.
    pub fn cut(len: usize, parts: usize, multiple: usize) -> impl Iterator<Item = Range<usize>> {
        let edge = move |part: usize| (len.div_ceil(multiple) * part / parts * multiple).min(len);
        (0..parts).map(move |part| edge(part)..edge(part + 1)).filter(|run| !run.is_empty())
    }

    /// Sends part number `index` of an op to the same worker in every run, whose cache then has its data.
    #[must_use]
    pub fn assign(self, part: Part, index: usize) -> Part {
        if self.places > 1 { part.on(Place(index % self.places)) } else { part }
    }
}
