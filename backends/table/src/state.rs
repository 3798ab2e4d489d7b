//! What a table keeps in memory, and the steps of a pass that need nothing else.

use anyhow::{Context, Result, ensure};
use oarlock_backend::{PassKeys, SparseRule};

use crate::clock::Clock;
use crate::memory::{ABSENT, AHEAD, DIRTY, Memory, STORED};
use crate::record;

/// The keys handled in one turn at the lock.
pub(crate) const TURN: usize = 1024;

pub(crate) struct State {
    pub rule: SparseRule,
    pub memory: Memory,
    /// As of the last pass that ended.
    pub clock: Clock,
    /// The stored keys, of both tiers.
    pub len: u64,
    pub evicted: u64,
    pub fed: Option<FedPass>,
    pub open: Option<OpenPass>,
}

/// The slots of a pass's rows, which `pin` holds in memory.
pub(crate) struct Pinned {
    pub slots: Vec<u32>,
    pub pin: u32,
}

pub(crate) struct FedPass {
    pub rows: Pinned,
    pub keys: PassKeys,
    pub date: Option<u32>,
}

pub(crate) struct OpenPass {
    pub rows: Pinned,
    pub clock: Clock,
    /// Whether the table holds the working set.
    pub is_held: bool,
}

impl State {
    pub fn ensure_closed(&self, action: &str) -> Result<()> {
        ensure!(self.open.is_none(), "cannot {action} while a pass is open: end it first");
        Ok(())
    }

    /// The pass that can begin now.
    pub fn next_pass(&self) -> Result<&FedPass> {
        self.ensure_closed("begin a pass")?;
        self.fed.as_ref().context("cannot begin a pass: none has been fed")
    }

    pub fn begin(&mut self, working_set: &mut [f32], is_held: bool) -> Result<()> {
        let fed = self.next_pass()?;
        let (slots, clock) = (&fed.rows.slots, self.clock.advanced(fed.date)?);
        check_size(&self.rule, slots.len(), working_set)?;
        for (index, row) in working_set.chunks_exact_mut(self.rule.row_len()).enumerate() {
            self.memory.prefetch(slots, index + AHEAD);
            record::to_row(self.memory.get(slots[index]).1, &clock, row);
        }
        self.open = self.fed.take().map(|fed| OpenPass { rows: fed.rows, clock, is_held });
        Ok(())
    }

    /// The open pass, if this working set can end it.
    pub fn ending_pass(&self, working_set: &[f32], is_held: bool) -> Result<&OpenPass> {
        let open = self.open.as_ref().context("cannot end a pass: none is open")?;
        ensure!(open.is_held == is_held, "`end_held` ends what `begin_held` began, and `end_pass` the rest");
        check_size(&self.rule, open.rows.slots.len(), working_set)?;
        Ok(open)
    }

    /// How many keys the table would hold after ending `open`, if that is above `limit`.
    pub fn len_above(&self, limit: u64, open: &OpenPass, working_set: &[f32]) -> Option<u64> {
        if self.len + open.rows.slots.len() as u64 <= limit {
            return None;
        }
        let rows = open.rows.slots.iter().zip(working_set.chunks_exact(self.rule.row_len()));
        let new =
            rows.filter(|&(&slot, row)| self.rule.was_pushed(row) && self.memory.get(slot).0 & STORED == 0);
        Some(self.len + new.count() as u64).filter(|&len| len > limit)
    }

    /// Ends the pass that [`ending_pass`](Self::ending_pass) gave.
    pub fn end(&mut self, working_set: &[f32]) {
        let Some(OpenPass { rows: Pinned { slots, pin }, clock, .. }) = self.open.take() else { return };
        let today = clock.today();
        for (index, row) in working_set.chunks_exact(self.rule.row_len()).enumerate() {
            self.memory.prefetch(&slots, index + AHEAD);
            if self.rule.was_pushed(row) {
                let (flags, record) = self.memory.get_mut(slots[index]);
                self.len += u64::from(*flags & STORED == 0);
                *flags = *flags & !pin | STORED | DIRTY;
                record::set_row(record, row, today);
            } else {
                self.memory.unpin(slots[index], pin);
            }
        }
        self.clock = clock;
    }

    pub fn release(&mut self, rows: &Pinned) {
        for (index, &slot) in rows.slots.iter().enumerate() {
            self.memory.prefetch(&rows.slots, index + AHEAD);
            if slot != ABSENT {
                self.memory.unpin(slot, rows.pin);
            }
        }
    }
}

pub(crate) fn check_size(rule: &SparseRule, keys: usize, working_set: &[f32]) -> Result<()> {
    let (wanted, given) = (keys * rule.row_len(), working_set.len());
    ensure!(given == wanted, "the working set of {keys} keys has {wanted} values, not {given}");
    Ok(())
}
