//! Removing keys: those that are no longer worth keeping, or the least valuable when there are too many.

use anyhow::Result;

use crate::Table;
use crate::clock::Clock;
use crate::disk::Disk;
use crate::record::{self, STAMP};
use crate::scan::Change;
use crate::state::State;

impl Table {
    /// Evicts the keys whose [score is low](crate::TableBuilder::shrink_score) or that have been
    /// [unseen for long](crate::TableBuilder::shrink_unseen_days), and says how many. The others do not
    /// change: decay comes with the date. A pass may be fed, but not open.
    pub fn shrink(&self) -> Result<u64> {
        let (mut disk, mut state) = (self.disk(), self.state());
        state.ensure_closed("shrink the table")?;
        let (clock, settings) = (state.clock, &self.settings);
        state.change(disk.as_mut(), Change::Evict, |_, record| {
            clock.unseen_days(record[STAMP]) > settings.shrink_unseen_days
                || record::score(record, &clock) < settings.shrink_score
        })
    }
}

impl State {
    /// Evicts the `count` rows of lowest [`rank`] among those without the pin `spared`, or all of them.
    pub fn evict_lowest(
        &mut self,
        disk: Option<&mut Disk>,
        count: u64,
        clock: &Clock,
        spared: u32,
    ) -> Result<()> {
        let count = count as usize;
        let room = count + count / 2 + 1;
        let (mut lowest, mut bar) = (Vec::with_capacity(room), u128::MAX);
        let cut = |lowest: &mut Vec<u128>| {
            let last = count.min(lowest.len()).checked_sub(1)?;
            let bar = *lowest.select_nth_unstable(last).1;
            lowest.truncate(count);
            Some(bar)
        };
        self.scan(disk.as_deref(), |flags, record| {
            let rank = rank(record, clock);
            if flags & spared == 0 && rank <= bar {
                lowest.push(rank);
                if lowest.len() == room {
                    bar = cut(&mut lowest).unwrap_or(bar);
                }
            }
        })?;
        let Some(bar) = cut(&mut lowest) else { return Ok(()) };
        drop(lowest);
        let chosen = |flags, record: &[u32]| flags & spared == 0 && rank(record, clock) <= bar;
        self.evicted += self.change(disk, Change::Evict, chosen)?;
        Ok(())
    }
}

/// Orders rows by score, then by how recently they were seen, then by key.
fn rank(record: &[u32], clock: &Clock) -> u128 {
    let bits = record::score(record, clock).to_bits();
    let score = if bits >> 31 == 0 { bits | 1 << 31 } else { !bits };
    let recency = !clock.unseen_days(record[STAMP]);
    u128::from(score) << 96 | u128::from(recency) << 64 | u128::from(record::key(record))
}
