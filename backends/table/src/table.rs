//! The table itself: its two tiers, the locks on them, and the life of a pass.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard};

use anyhow::{Result, ensure};
use oarlock_backend::{PassKeys, SparseRule, SparseTable};

use crate::clock::Clock;
use crate::disk::Disk;
use crate::held::Held;
use crate::lookups::Lookups;
use crate::memory::{MOST_ROWS, Memory, PINS, STORED};
use crate::record;
use crate::state::{FedPass, State, TURN, check_size};

/// The choices that a [`TableBuilder`](crate::TableBuilder) has gathered. Its methods explain them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The rows' layout and update rule.
    pub rule: SparseRule,
    /// What show and click are multiplied by for each day that passes.
    pub decay: f32,
    /// The score below which shrinking evicts a key.
    pub shrink_score: f32,
    /// The most days that a key may go unseen and still survive shrinking.
    pub shrink_unseen_days: u32,
    /// The most keys that the table holds.
    pub max_keys: Option<u64>,
    /// The bytes past which rows move to disk.
    pub memory_budget: Option<u64>,
}

/// A pass-based sparse table. Threads share it by reference.
///
/// The engine drives it through [`SparseTable`]. Without the engine, feed a pass, call
/// [`begin_held`](Self::begin_held), [`pull`](Self::pull) and [`push`](Self::push) by key, and then
/// [`end_held`](Self::end_held). The manual's `sparse-table.md` has an example.
pub struct Table {
    pub(crate) settings: Settings,
    /// The rows that fit in the budget.
    pub(crate) capacity: usize,
    // Locks are taken in the order of the fields.
    pub(crate) held: RwLock<Held>,
    /// Held throughout whatever may move rows between the tiers, or look at both.
    disk: Mutex<Option<Disk>>,
    /// A thread that waits for `state` holds this, so a feed cannot take turn after turn ahead of it.
    turnstile: Mutex<()>,
    state: Mutex<State>,
}

impl Table {
    pub(crate) fn new(settings: Settings, scratch_folder: Option<PathBuf>) -> Result<Self> {
        let (rule, mut capacity, mut disk) = (settings.rule, MOST_ROWS, None);
        if let Some(budget) = settings.memory_budget {
            let for_rows = budget - Disk::share_of(budget);
            capacity = (for_rows / Memory::bytes_per_row(&rule) as u64).min(MOST_ROWS as u64) as usize;
            let parent = scratch_folder.unwrap_or_else(std::env::temp_dir);
            disk = Some(Disk::new(&parent, budget, record::words(&rule))?);
        }
        let (memory, clock) = (Memory::new(rule, capacity), Clock::new(settings.decay));
        let state = State { rule, memory, clock, len: 0, evicted: 0, fed: None, open: None };
        Ok(Self {
            settings,
            capacity,
            held: RwLock::default(),
            disk: Mutex::new(disk),
            turnstile: Mutex::new(()),
            state: Mutex::new(state),
        })
    }

    // Only a caller's reader or writer can panic under these locks, and never amid a change.
    pub(crate) fn disk(&self) -> MutexGuard<'_, Option<Disk>> {
        self.disk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn held_mut(&self) -> RwLockWriteGuard<'_, Held> {
        self.held.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        let _next = self.turnstile.lock().unwrap_or_else(PoisonError::into_inner);
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The keys of both tiers, as of the last pass that ended.
    pub fn len(&self) -> u64 {
        self.state().len
    }

    /// Whether the table holds no key.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many keys the [size limit](crate::TableBuilder::max_keys) has evicted.
    pub fn evicted(&self) -> u64 {
        self.state().evicted
    }

    /// The bytes that the rows in memory take, with their index.
    pub fn memory_bytes(&self) -> u64 {
        self.state().memory.bytes() as u64
    }

    /// The bytes that the rows on disk take.
    pub fn disk_bytes(&self) -> u64 {
        self.disk().as_ref().map_or(0, Disk::bytes)
    }

    /// The date in days from 1970. A pass's date becomes the table's when the pass ends.
    pub fn date(&self) -> Option<u32> {
        self.state().clock.date
    }

    /// Advances the date between passes, as an empty pass would. It cannot overtake the fed pass's.
    pub fn set_date(&self, date: u32) -> Result<()> {
        let (_no_feed, mut state) = (self.disk(), self.state());
        state.ensure_closed("set the date")?;
        let clock = state.clock.advanced(Some(date))?;
        clock.advanced(state.fed.as_ref().and_then(|fed| fed.date))?;
        state.clock = clock;
        Ok(())
    }

    /// Forgets the pass that was fed, and says whether there was one. It waits for a feed under way.
    pub fn drop_fed_pass(&self) -> bool {
        let (_no_feed, mut state) = (self.disk(), self.state());
        state.fed.take().map(|fed| state.release(&fed.rows)).is_some()
    }

    /// Closes the open pass without its updates or its date, and says whether there was one.
    pub fn drop_open_pass(&self) -> bool {
        let (mut held, mut state) = (self.held_mut(), self.state());
        held.keys = None;
        state.open.take().map(|open| state.release(&open.rows)).is_some()
    }

    pub(crate) fn end(&self, working_set: &[f32], is_held: bool) -> Result<()> {
        let limit = self.settings.max_keys.unwrap_or(u64::MAX);
        let mut state = self.state();
        if state.len_above(limit, state.ending_pass(working_set, is_held)?, working_set).is_some() {
            // Only an end that evicts waits for a feed.
            drop(state);
            let mut disk = self.disk();
            state = self.state();
            let open = state.ending_pass(working_set, is_held)?;
            if let Some(len) = state.len_above(limit, open, working_set) {
                let (clock, spared) = (open.clock, open.rows.pin);
                state.evict_lowest(disk.as_mut(), len - (limit - limit / 10), &clock, spared)?;
            }
        }
        state.end(working_set);
        Ok(())
    }
}

impl SparseTable for Table {
    fn rule(&self) -> SparseRule {
        self.settings.rule
    }

    fn feed_pass(&self, keys: &PassKeys, date: Option<u32>) -> Result<()> {
        let mut disk = self.disk();
        let pin = {
            let state = self.state();
            ensure!(state.fed.is_none(), "cannot feed a pass: the one fed before it has not begun");
            state.open.as_ref().map_or(state.clock, |open| open.clock).advanced(date)?;
            PINS[usize::from(state.open.as_ref().is_some_and(|open| open.rows.pin == PINS[0]))]
        };
        let (count, limit) = (keys.keys().len() as u64, self.settings.max_keys.unwrap_or(u64::MAX));
        ensure!(count <= limit, "a pass of {count} keys does not fit in a table limited to {limit}");
        let rows = self.stage(disk.as_mut(), keys.keys(), pin)?;
        self.state().fed = Some(FedPass { rows, keys: keys.clone(), date });
        Ok(())
    }

    fn begin_pass(&self, working_set: &mut [f32]) -> Result<()> {
        self.state().begin(working_set, false)
    }

    fn end_pass(&self, working_set: &[f32]) -> Result<()> {
        self.end(working_set, false)
    }

    fn read(&self, keys: &PassKeys, working_set: &mut [f32]) -> Result<()> {
        let (rule, keys) = (self.rule(), keys.keys());
        check_size(&rule, keys.len(), working_set)?;
        let (disk, state) = (self.disk(), self.state());
        let used_disk = disk.as_ref().filter(|disk| disk.is_used());
        let (clock, row_len) = (state.clock, rule.row_len());
        let (mut lookups, mut elsewhere) = (Lookups::new(&state.memory, keys), Vec::new());
        for (index, row) in working_set.chunks_exact_mut(row_len).enumerate() {
            match lookups.next(&state.memory).map(|slot| state.memory.get(slot)) {
                Some((flags, record)) if flags & STORED != 0 => record::to_row(record, &clock, row),
                found => {
                    rule.fresh_row(keys[index], row);
                    if found.is_none() && used_disk.is_some() {
                        elsewhere.push((keys[index], index));
                    }
                }
            }
        }
        drop(state);
        let Some(disk) = used_disk else { return Ok(()) };
        elsewhere.sort_unstable();
        for turn in elsewhere.chunks(TURN) {
            disk.get(turn.iter().map(|&(key, _)| key), |index, record| {
                record::to_row(record, &clock, &mut working_set[turn[index].1 * row_len..][..row_len]);
            })?;
        }
        Ok(())
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Table").field("settings", &self.settings).finish_non_exhaustive()
    }
}
