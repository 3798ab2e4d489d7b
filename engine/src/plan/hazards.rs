//! Finds what each call must wait for, from the bytes that it touches, and drops implied edges.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::lists::Lists;
use super::{Access, Call};

#[derive(Clone, Default)]
struct Users {
    end: usize,
    writer: Option<u32>,
    /// Since the last write.
    readers: SmallVec<[u32; 4]>,
}

/// The last writer and the readers of each stretch of one space, by the stretch's start.
#[derive(Default)]
struct History(BTreeMap<usize, Users>);

impl History {
    /// Records an access, and adds the calls that it conflicts with.
    fn record(&mut self, range: Range<usize>, call: u32, writes: bool, conflicts: &mut Vec<u32>) {
        if self.0.get(&range.start).is_none_or(|users| users.end != range.end) {
            self.cut(range.start);
            self.cut(range.end);
        }
        let (mut covered, mut stretches) = (0, 0);
        for (start, users) in self.0.range_mut(range.clone()) {
            conflicts.extend(users.writer);
            if writes {
                conflicts.extend(users.readers.drain(..));
                users.writer = Some(call);
            } else {
                users.readers.push(call);
            }
            (covered, stretches) = (covered + users.end - start, stretches + 1);
        }
        if writes && (stretches > 1 || covered < range.len()) {
            self.0.extract_if(range.clone(), |_, _| true).for_each(drop);
            self.0
                .insert(range.start, Users { end: range.end, writer: Some(call), readers: SmallVec::new() });
        } else if covered < range.len() {
            self.fill_gaps(range, call);
        }
    }

    /// Makes sure that no stretch crosses `position`.
    fn cut(&mut self, position: usize) {
        if let Some((_, users)) =
            self.0.range_mut(..position).next_back().filter(|(_, users)| users.end > position)
        {
            let tail = users.clone();
            users.end = position;
            self.0.insert(position, tail);
        }
    }

    fn fill_gaps(&mut self, range: Range<usize>, reader: u32) {
        let known = self.0.range(range.clone()).map(|(&start, users)| start..users.end);
        let known: SmallVec<[Range<usize>; 4]> = known.chain(std::iter::once(range.end..range.end)).collect();
        let mut start = range.start;
        for next in known {
            if start < next.start {
                self.0.insert(
                    start,
                    Users { end: next.start, writer: None, readers: SmallVec::from_elem(reader, 1) },
                );
            }
            start = next.end;
        }
    }
}

/// Which of the calls just before one are its ancestors: bit `k` is the call `k + 1` earlier.
/// Looking no further back keeps planning linear; a longer implied edge stays, and costs little.
#[derive(Clone, Copy, Default)]
struct Ancestors([u64; Self::WORDS]);

impl Ancestors {
    const WORDS: usize = 4;

    fn contains(&self, distance: usize) -> bool {
        self.0.get((distance - 1) / 64).is_some_and(|word| word >> ((distance - 1) % 64) & 1 == 1)
    }

    /// Adds the call `distance` earlier, with its own ancestors.
    fn add(&mut self, distance: usize, theirs: &Self) {
        if let Some(word) = self.0.get_mut((distance - 1) / 64) {
            *word |= 1 << ((distance - 1) % 64);
        }
        let mut carry = 0;
        for (word, &their) in self.0.iter_mut().skip(distance / 64).zip(&theirs.0) {
            let shifted = u128::from(their) << (distance % 64);
            *word |= shifted as u64 | carry;
            carry = (shifted >> 64) as u64;
        }
    }
}

/// Each call's direct predecessors, latest first.
pub(super) fn find(calls: &[Call], accesses: &[Access], ordering: &Lists, spaces: usize) -> Lists {
    let mut histories: Vec<History> = (0..spaces).map(|_| History::default()).collect();
    let mut ancestors: Vec<Ancestors> = Vec::with_capacity(calls.len());
    let mut has_successor = vec![false; calls.len()];
    let (mut predecessors, mut waits) = (Lists::default(), Vec::new());
    let (mut last_join, mut last_group) = (0, None);
    for (index, call) in (0u32..).zip(calls) {
        waits.clear();
        waits.extend(ordering.get(index));
        for (space, range, writes) in call.touched(accesses) {
            histories[space].record(range, index, writes, &mut waits);
        }
        if call.is_fence && (index == 0 || !calls[index as usize - 1].is_fence) {
            waits.extend((last_join..index).filter(|&earlier| !has_successor[earlier as usize]));
            last_join = index;
        } else if call.is_fence {
            waits.push(last_join);
        }
        // Calls that span places or ranks go out in one order, or these could wait for each other.
        if call.places.len() > 1 || call.is_remote {
            waits.extend(last_group.replace(index));
        }
        waits.sort_unstable_by(|a, b| b.cmp(a));
        waits.dedup();

        let mut own = Ancestors::default();
        waits.retain(|&earlier| {
            let distance = (index - earlier) as usize;
            let is_needed = distance > 0 && !own.contains(distance);
            if is_needed {
                own.add(distance, &ancestors[earlier as usize]);
                has_successor[earlier as usize] = true;
            }
            is_needed
        });
        ancestors.push(own);
        predecessors.push(waits.iter().copied());
    }
    predecessors
}
