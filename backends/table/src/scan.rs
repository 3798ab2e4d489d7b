//! Walks over every stored row, of both tiers.

use anyhow::Result;

use crate::disk::Disk;
use crate::memory::{AHEAD, DIRTY, Located, STORED};
use crate::record;
use crate::state::State;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    ResetDeltaScore,
    Evict,
}

impl State {
    fn stored_slots(&self) -> impl Iterator<Item = u32> {
        (0..self.memory.slots()).filter(|&slot| self.memory.get(slot).0 & STORED != 0)
    }

    /// Visits the flags, 0 on disk, and the record of each row, in any order.
    pub fn scan(&self, disk: Option<&Disk>, mut visit: impl FnMut(u32, &[u32])) -> Result<()> {
        self.stored_slots()
            .map(|slot| self.memory.get(slot))
            .for_each(|(flags, record)| visit(flags, record));
        let Some(disk) = disk else { return Ok(()) };
        disk.scan(|record| {
            if self.memory.find(record::key(record)).is_none() {
                visit(0, record);
            }
            Ok(())
        })
    }

    /// Visits the records that are `wanted`, in key order.
    pub fn scan_sorted(
        &self,
        disk: Option<&Disk>,
        wanted: impl Fn(&[u32]) -> bool,
        mut visit: impl FnMut(&[u32]) -> Result<()>,
    ) -> Result<()> {
        let mut sorted = Vec::with_capacity(self.memory.rows());
        let locate = |slot| Located { key: record::key(self.memory.get(slot).1), slot };
        sorted.extend(self.stored_slots().map(locate));
        sorted.sort_unstable_by_key(|row| row.key);
        let mut offer = |record: &[u32]| if wanted(record) { visit(record) } else { Ok(()) };
        let in_memory = |index: usize| {
            if let Some(ahead) = sorted.get(index + AHEAD) {
                self.memory.prefetch(&[ahead.slot], 0);
            }
            self.memory.get(sorted[index].slot).1
        };
        let mut next = 0;
        if let Some(disk) = disk {
            disk.scan(|record| {
                let key = record::key(record);
                while sorted.get(next).is_some_and(|row| row.key < key) {
                    offer(in_memory(next))?;
                    next += 1;
                }
                if sorted.get(next).is_some_and(|row| row.key == key) { Ok(()) } else { offer(record) }
            })?;
        }
        (next..sorted.len()).try_for_each(|index| offer(in_memory(index)))
    }

    /// Makes a change to the rows that are `chosen`, and counts them. After an error nothing has changed.
    pub fn change(
        &mut self,
        disk: Option<&mut Disk>,
        change: Change,
        chosen: impl Fn(u32, &[u32]) -> bool,
    ) -> Result<u64> {
        let mut count = 0;
        if let Some(disk) = disk {
            disk.rewrite(|record| {
                let newer = self.memory.find(record::key(record)).map(|slot| self.memory.get(slot));
                let (flags, current) = newer.unwrap_or((0, record));
                if !chosen(flags, current) {
                    return true;
                }
                count += u64::from(newer.is_none());
                if change == Change::ResetDeltaScore {
                    record::reset_delta_score(record);
                }
                change != Change::Evict
            })?;
        }
        for slot in 0..self.memory.slots() {
            let (flags, record) = self.memory.get_mut(slot);
            if *flags & STORED == 0 || !chosen(*flags, record) {
                continue;
            }
            count += 1;
            match change {
                Change::Evict => self.memory.remove(slot),
                Change::ResetDeltaScore => {
                    record::reset_delta_score(record);
                    *flags |= DIRTY;
                }
            }
        }
        if change == Change::Evict {
            self.len -= count;
        }
        Ok(count)
    }
}
