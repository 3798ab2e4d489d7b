//! Brings a pass's rows into memory, and moves others to disk to make room.
//!
//! All of this runs beside training, so it locks the state for short turns, and never while it uses
//! the disk. Between turns a pass may end, which touches only rows that it had pinned.

use anyhow::Result;

use crate::disk::Disk;
use crate::lookups::Lookups;
use crate::memory::{ABSENT, AHEAD, DIRTY, LEAVING, Located, STORED};
use crate::state::{Pinned, TURN};
use crate::{Table, record};

/// A move to disk frees at least this fraction of the budget's rows, so that files are few and large.
const SPILL_SHARE: usize = 8;

impl Table {
    /// Pins a row for each of these distinct keys: the stored one, or else a fresh one.
    pub(crate) fn stage(&self, disk: Option<&mut Disk>, keys: &[u64], pin: u32) -> Result<Pinned> {
        let mut rows = Pinned { slots: vec![ABSENT; keys.len()], pin };
        let outcome = match disk {
            Some(disk) if disk.is_used() || self.state().memory.rows() + keys.len() > self.capacity => {
                self.stage_with_disk(disk, keys, &mut rows)
            }
            _ => self.stage_in_memory(keys, &mut rows),
        };
        outcome.inspect_err(|_| self.state().release(&rows))?;
        Ok(rows)
    }

    fn stage_in_memory(&self, keys: &[u64], rows: &mut Pinned) -> Result<()> {
        for (keys, slots) in keys.chunks(TURN).zip(rows.slots.chunks_mut(TURN)) {
            let memory = &mut self.state().memory;
            memory.reserve(keys.len())?;
            let mut lookups = Lookups::new(memory, keys);
            for (&key, slot) in keys.iter().zip(slots) {
                *slot = match lookups.next(memory) {
                    Some(found) => memory.pin(found, rows.pin),
                    None => memory.insert(key, rows.pin),
                };
            }
        }
        Ok(())
    }

    fn stage_with_disk(&self, disk: &mut Disk, keys: &[u64], rows: &mut Pinned) -> Result<()> {
        for (keys, slots) in keys.chunks(TURN).zip(rows.slots.chunks_mut(TURN)) {
            let memory = &mut self.state().memory;
            let mut lookups = Lookups::new(memory, keys);
            for slot in slots {
                *slot = lookups.next(memory).map_or(ABSENT, |found| memory.pin(found, rows.pin));
            }
        }
        let absent = (0..keys.len()).filter(|&position| rows.slots[position] == ABSENT);
        let mut absent: Vec<_> = absent.map(|position| (keys[position], position)).collect();
        absent.sort_unstable_by_key(|&(key, _)| key);
        self.make_room(disk, absent.len())?;
        disk.merge_some(absent.len())?;

        let words = record::words(&self.settings.rule);
        let (mut records, mut found) = (vec![0; words * records_per_turn(words)], [false; TURN]);
        for turn in absent.chunks(records_per_turn(words)) {
            found.fill(false);
            disk.get(turn.iter().map(|&(key, _)| key), |index, record| {
                records[index * words..][..words].copy_from_slice(record);
                found[index] = true;
            })?;
            let memory = &mut self.state().memory;
            memory.reserve(turn.len())?;
            for (index, (&(key, position), stored)) in turn.iter().zip(records.chunks(words)).enumerate() {
                turn.get(index + AHEAD).inspect(|(ahead, _)| memory.prefetch_key(*ahead));
                let slot = memory.insert(key, rows.pin);
                rows.slots[position] = slot;
                if found[index] {
                    let (flags, record) = memory.get_mut(slot);
                    *flags |= STORED;
                    record.copy_from_slice(stored);
                }
            }
        }
        Ok(())
    }

    /// Moves cold rows to disk until `more` rows fit in the budget, or only pinned ones are left.
    fn make_room(&self, disk: &mut Disk, more: usize) -> Result<()> {
        loop {
            let excess = (self.state().memory.rows() + more).saturating_sub(self.capacity);
            if excess == 0 {
                return Ok(());
            }
            let cold = self.cold_rows(excess.max(self.capacity / SPILL_SHARE));
            if cold.is_empty() {
                return Ok(());
            }
            self.spill(disk, &cold)?;
        }
    }

    /// Up to `count` of the coldest rows that are not pinned, in key order.
    fn cold_rows(&self, count: usize) -> Vec<Located> {
        let slots = self.state().memory.slots() as usize;
        let mut cold = Vec::with_capacity(count.min(slots));
        // The hottest row is taken in the fourth round.
        let mut steps = 4 * slots;
        while steps > 0 && cold.len() < count {
            let (memory, turn) = (&mut self.state().memory, steps.min(TURN));
            cold.extend((0..turn).filter_map(|_| memory.sweep()).take(count - cold.len()));
            steps -= turn;
        }
        cold.sort_unstable_by_key(|row| row.key);
        cold
    }

    fn spill(&self, disk: &mut Disk, cold: &[Located]) -> Result<()> {
        let words = record::words(&self.settings.rule);
        let written = disk.write(|write| {
            let mut records = Vec::new();
            for turn in cold.chunks(records_per_turn(words)) {
                let state = self.state();
                turn.iter().for_each(|row| state.memory.prefetch(&[row.slot], 0));
                let rows = turn.iter().map(|row| state.memory.get(row.slot));
                rows.filter(|(flags, _)| flags & DIRTY != 0).for_each(|(_, record)| records.extend(record));
                drop(state);
                write(&records)?;
                records.clear();
            }
            Ok(())
        });
        for turn in cold.chunks(TURN) {
            let memory = &mut self.state().memory;
            match written {
                Ok(()) => memory.remove_all(turn),
                Err(_) => turn.iter().for_each(|row| *memory.get_mut(row.slot).0 &= !LEAVING),
            }
        }
        written
    }
}

/// Fewer than [`TURN`] where rows are wide, to keep buffers of records within a mebibyte.
pub(crate) fn records_per_turn(words: usize) -> usize {
    ((1 << 18) / words).clamp(1, TURN)
}
