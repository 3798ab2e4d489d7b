//! The store of an elastic job, and what this process has seen there of the others' lives.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::record::{Ending, Record};
use crate::store::{ENDED, Store};

/// A process is given up after this long without a heartbeat, or after half the timeout. A mistake costs only a
/// regrouping, so it can be short.
const LEASE: Duration = Duration::from_millis(1500);
const BEATS_IN_LEASE: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Life {
    /// Its heartbeat has changed since the last look.
    Beating,
    /// It has not, but may yet.
    Quiet,
    /// It has stood for the lease: the process is frozen, cut off or dead.
    Silent,
    /// The process is known to be gone.
    Ended,
}

impl Life {
    pub fn is_lost(self) -> bool {
        matches!(self, Self::Silent | Self::Ended)
    }
}

/// Counts time only while it is looked at, so that nobody is blamed for the time in which this process was frozen
/// itself, or the store was.
pub(super) struct Waking {
    last_look: Instant,
    total: Duration,
}

impl Waking {
    pub fn start() -> Self {
        Self { last_look: Instant::now(), total: Duration::ZERO }
    }

    /// Of the time since the last look, at most `longest_gap` counts.
    pub fn elapsed(&mut self, longest_gap: Duration) -> Duration {
        self.total += std::mem::replace(&mut self.last_look, Instant::now()).elapsed().min(longest_gap);
        self.total
    }
}

/// A ticket's last heartbeat, and for how long that has stood.
type Sighting = (Option<Vec<u8>>, Waking);

pub(super) struct Board {
    store: Box<dyn Store>,
    pub timeout: Duration,
    seen: Mutex<HashMap<usize, Sighting>>,
}

impl Board {
    pub fn new(store: Box<dyn Store>, timeout: Duration) -> Self {
        Self { store, timeout, seen: Mutex::default() }
    }

    pub fn lease(&self) -> Duration {
        LEASE.min(self.timeout / 2)
    }

    /// The time between two heartbeats, and between two looks at one.
    pub fn tick(&self) -> Duration {
        self.lease() / BEATS_IN_LEASE
    }

    pub fn leave(&self) {
        self.store.leave();
    }

    pub fn folder(&self) -> Option<&Path> {
        self.store.folder()
    }

    pub fn create(&self, key: &str, value: &[u8]) -> Result<bool> {
        self.store.create(key, value, self.timeout)
    }

    /// Sets a key without a value, unless the store takes longer than `limit`.
    pub fn create_within(&self, key: &str, limit: Duration) -> Result<bool> {
        self.store.create(key, &[], limit)
    }

    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.store.get(key, self.timeout)
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        Ok(self.get(key)?.map(String::from_utf8).transpose()?)
    }

    pub fn record(&self, generation: usize) -> Result<Option<Record>> {
        self.text(&format!("generation-{generation}"))?.map(|text| text.parse()).transpose()
    }

    /// Looks at the records that come `after` so many, and counts that number up as it finds generations.
    pub fn ending(&self, after: &mut usize) -> Result<Option<Ending>> {
        loop {
            match self.record(*after + 1)? {
                Some(Record::Group { .. }) => *after += 1,
                Some(Record::Over(ending)) => return Ok(Some(ending)),
                None => return Ok(None),
            }
        }
    }

    /// Says whether this is the record that stands.
    pub fn propose(&self, generation: usize, record: &Record) -> Result<bool> {
        let stands = self.create(&format!("generation-{generation}"), record.to_string().as_bytes())?;
        if stands && matches!(record, Record::Over(_)) {
            self.create(ENDED, &[])?;
        }
        Ok(stands)
    }

    /// The third word tells a whole heartbeat from one that is half written.
    pub fn beat(&self, ticket: usize, count: u64, position: u64) -> Result<()> {
        let words = [count, position, count ^ position].map(u64::to_le_bytes);
        self.store.overwrite(&format!("beat-{ticket}"), words.as_flattened(), self.timeout)
    }

    pub fn position(&self, ticket: usize) -> Result<Option<u64>> {
        let beat = self.get(&format!("beat-{ticket}"))?.unwrap_or_default();
        let [count, position, check] = *beat.as_chunks().0 else { return Ok(None) };
        let [count, position, check] = [count, position, check].map(u64::from_le_bytes);
        Ok((count ^ position == check && position != u64::MAX).then_some(position))
    }

    /// In a folder, each process keeps this file locked, so that its end is known at once.
    pub fn life_file(&self, ticket: usize) -> Option<PathBuf> {
        Some(self.folder()?.join(format!("life-{ticket}.lock")))
    }

    pub fn life(&self, ticket: usize) -> Result<Life> {
        let file = self.life_file(ticket).and_then(|path| File::open(path).ok());
        if file.is_some_and(|file| file.try_lock_shared().is_ok()) {
            return Ok(Life::Ended);
        }
        let beat = self.get(&format!("beat-{ticket}"))?;
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let (last, stood) = seen.entry(ticket).or_insert_with(|| (beat.clone(), Waking::start()));
        if *last != beat {
            (*last, *stood) = (beat, Waking::start());
            return Ok(Life::Beating);
        }
        Ok(if stood.elapsed(3 * self.tick()) < self.lease() { Life::Quiet } else { Life::Silent })
    }

    /// Watches a ticket until it is clear whether its process lives now.
    pub fn is_alive(&self, ticket: usize) -> Result<bool> {
        // A change may be an old one.
        let mut life = self.life(ticket).map(|life| if life.is_lost() { life } else { Life::Quiet })?;
        while life == Life::Quiet {
            std::thread::sleep(self.tick() / 4);
            life = self.life(ticket)?;
        }
        Ok(life == Life::Beating)
    }
}

/// The keys of one generation.
pub(super) struct Section(pub Arc<Board>, pub usize);

impl Store for Section {
    fn create(&self, key: &str, value: &[u8], limit: Duration) -> Result<bool> {
        self.0.store.create(&format!("g{}-{key}", self.1), value, limit)
    }

    fn get(&self, key: &str, limit: Duration) -> Result<Option<Vec<u8>>> {
        self.0.store.get(&format!("g{}-{key}", self.1), limit)
    }

    fn overwrite(&self, key: &str, value: &[u8], limit: Duration) -> Result<()> {
        self.0.store.overwrite(&format!("g{}-{key}", self.1), value, limit)
    }
}
