//! The ranks of a job while each reads its share of the training data.
//!
//! Each rank writes numbered messages to the store, and follows those of the others. A rank that is still reading
//! says so now and then, so `--timeout` limits how long it may be stuck, and not how long its share may take.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result};
use oarlock_data::Peers;
use oarlock_rendezvous::Job;

/// A message's first byte.
const PROGRESS: u8 = 0;
const VALUE: u8 = 1;
const ALONE: u8 = 2;

/// The store takes values of up to 1 MiB, and 256 MiB in all.
const VALUE_BYTES: usize = 1000 << 10;
const ROUND_BYTES: usize = 64 << 20;

#[derive(Debug)]
pub struct Readers {
    job: Arc<Job>,
    name: String,
    log: Mutex<Log>,
}

#[derive(Debug)]
struct Log {
    sent: usize,
    last_sent: Instant,
    /// How many of each rank's messages have been read.
    heard: Vec<usize>,
}

impl Readers {
    pub fn new(job: &Arc<Job>) -> Self {
        let log = Log { sent: 0, last_sent: Instant::now(), heard: vec![0; job.size()] };
        Self { job: job.clone(), name: job.fresh_name("reading"), log: log.into() }
    }

    /// Tells the others that this rank reads alone, so that none waits for it.
    pub fn leave(&self) -> Result<()> {
        self.send(&mut self.log(), &[ALONE])
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn key(&self, rank: usize, number: usize) -> String {
        format!("{}-{rank}-{number}", self.name)
    }

    fn send(&self, log: &mut Log, message: &[u8]) -> Result<()> {
        self.job.publish(&self.key(self.job.rank(), log.sent), message)?;
        (log.sent, log.last_sent) = (log.sent + 1, Instant::now());
        Ok(())
    }

    fn next_value(&self, rank: usize, heard: &mut usize) -> Result<Vec<u8>> {
        let stuck = || {
            format!("rank {rank} has stopped reading the data: it is dead, frozen or slower than --timeout")
        };
        loop {
            let message = self.job.wait_for(&self.key(rank, *heard))?.with_context(stuck)?;
            let (&kind, value) = message.split_first().unwrap_or((&ALONE, &[]));
            *heard += usize::from(kind != ALONE);
            if kind != PROGRESS {
                return Ok(value.to_vec());
            }
        }
    }
}

impl Peers for Readers {
    fn rank(&self) -> usize {
        self.job.rank()
    }

    fn size(&self) -> usize {
        self.job.size()
    }

    fn most_bytes(&self) -> usize {
        VALUE_BYTES.min(ROUND_BYTES / self.job.size())
    }

    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut log = self.log();
        self.send(&mut log, &[&[VALUE], bytes].concat())?;
        log.heard.iter_mut().enumerate().map(|(rank, heard)| self.next_value(rank, heard)).collect()
    }

    fn report_progress(&self) -> Result<()> {
        let mut log = self.log();
        if log.last_sent.elapsed() < self.job.patience() / 4 {
            Ok(())
        } else {
            self.send(&mut log, &[PROGRESS])
        }
    }
}
