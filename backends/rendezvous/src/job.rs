//! A process's membership of a job.
//!
//! Ranks that have met exchange small values through the store: each writes its own key, and waits
//! for those of the others. Every wait has a deadline, and ends early if a rank has reported failure.

use std::fmt;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail, ensure};

use crate::alarm::Alarm;
use crate::inquiry::{self, Symptom, name_ranks};
use crate::member::Member;
use crate::store::{MAX_VALUE_BYTES, Server, is_valid_key, poll};

/// A rank that has met all the others. Rank 0 keeps the store until it drops this.
pub struct Job {
    pub(crate) member: Member,
    pub(crate) alarm: Alarm,
    pub(crate) address: IpAddr,
    names_given: AtomicUsize,
    _server: Option<Server>,
}

impl Job {
    pub(crate) fn new(member: Member, address: IpAddr, server: Option<Server>) -> Self {
        Self { member, alarm: Alarm::default(), address, names_given: AtomicUsize::new(0), _server: server }
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.member.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.member.size
    }

    /// How long to wait for another rank: the timeout, less the time that
    /// [`investigate`](Self::investigate) then needs.
    pub fn patience(&self) -> Duration {
        self.member.patience()
    }

    /// The address on which this rank should listen for the others.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// A prefix for keys that has not been used yet. Ranks that ask in the same order get the same.
    pub fn fresh_name(&self, topic: &str) -> String {
        format!("{topic}-{}", self.names_given.fetch_add(1, Ordering::Relaxed))
    }

    /// Sets a key, made of letters, digits, `-` and `_`, that has no value yet.
    pub fn publish(&self, key: &str, value: &[u8]) -> Result<()> {
        ensure!(is_valid_key(key), "{key:?} is not a key: use up to 200 letters, digits, - and _");
        ensure!(
            value.len() <= MAX_VALUE_BYTES,
            "the value for `{key}` has more than {MAX_VALUE_BYTES} bytes"
        );
        ensure!(self.member.store.create(key, value, self.patience())?, "`{key}` already has a value");
        Ok(())
    }

    /// Waits for a key's value; nothing if it does not come in time.
    pub fn wait_for(&self, key: &str) -> Result<Option<Vec<u8>>> {
        ensure!(is_valid_key(key), "{key:?} is not a key: use up to 200 letters, digits, - and _");
        self.wait_until(key, Instant::now() + self.patience())
    }

    /// Gives every rank's value, in rank order.
    pub fn all_gather(&self, topic: &str, value: &[u8]) -> Result<Vec<Vec<u8>>> {
        let name = self.fresh_name(topic);
        self.publish(&format!("{name}-{}", self.member.rank), value)?;
        self.collect(&name, &format!("come to the exchange of `{topic}`"))
    }

    /// Fails, on every rank, unless all have the same `settings`: names, and values of one line.
    pub fn agree(&self, settings: &[(&str, String)]) -> Result<()> {
        agree_by(settings, |own| self.all_gather("settings", own))
    }

    /// Tells the other ranks why this one stops. Call it before closing any connection.
    pub fn give_up(&self, reason: &str) {
        inquiry::pronounce(&self.member, &[], reason);
    }

    /// Works out with the other ranks what lies behind a symptom. `disconnect` is called as soon as
    /// closing this rank's connections cannot be taken for its death.
    pub fn investigate(&self, symptom: &Symptom, disconnect: impl FnOnce()) -> String {
        inquiry::investigate(&self.member, symptom, disconnect)
    }

    /// In a generation of an elastic job, has another thread call `interrupt` once the generation has broken up.
    #[doc(hidden)]
    pub fn on_break(&self, interrupt: impl FnOnce(&Error) + Send + 'static) {
        if self.member.is_elastic {
            self.alarm.add(Box::new(interrupt));
        }
    }

    /// Waits for `work`, which nothing can interrupt. If a generation of an elastic job breaks up first, the work
    /// is left to run into its own deadline.
    #[doc(hidden)]
    pub fn unless_broken<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.member.is_elastic { self.alarm.race(work) } else { work() }
    }

    fn wait_until(&self, key: &str, deadline: Instant) -> Result<Option<Vec<u8>>> {
        let limit = || deadline.saturating_duration_since(Instant::now()).max(self.member.inquiry_time());
        poll(deadline, || {
            let value = self.member.store.get(key, limit())?;
            if value.is_none()
                && let Some(verdict) = inquiry::verdict(&self.member, limit())?
            {
                bail!("{}", verdict.text);
            }
            Ok(value)
        })
    }

    /// Waits for the key `{name}-{rank}` of every rank.
    pub(crate) fn collect(&self, name: &str, deed: &str) -> Result<Vec<Vec<u8>>> {
        let deadline = Instant::now() + self.patience();
        let values = (0..self.member.size).map(|rank| self.wait_until(&format!("{name}-{rank}"), deadline));
        let values = values.collect::<Result<Vec<_>>>()?;
        let missing: Vec<usize> = (0..self.member.size).filter(|&rank| values[rank].is_none()).collect();
        if !missing.is_empty() {
            let verdict = format!("{} had not {deed} after {:?}", name_ranks(&missing), self.patience());
            bail!("{}", inquiry::pronounce(&self.member, &missing, &verdict));
        }
        Ok(values.into_iter().flatten().collect())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        inquiry::leave(&self.member);
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job(rank {} of {})", self.member.rank, self.member.size)
    }
}

/// [`Job::agree`], for ranks that exchange their bytes in another way.
pub fn agree_by(
    settings: &[(&str, String)],
    all_gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<()> {
    let lines: Vec<String> = settings.iter().map(|(name, value)| format!("{name} is {value}")).collect();
    let all = all_gather(lines.join("\n").as_bytes())?;
    let Some(other) = all.iter().position(|theirs| *theirs != all[0]) else { return Ok(()) };
    let [first, second] = [0, other].map(|rank| String::from_utf8_lossy(&all[rank]));
    let difference = first.lines().zip(second.lines()).find(|(first, second)| first != second);
    let (first, second) = difference.unwrap_or((&first, &second));
    bail!("the ranks disagree: on rank 0 {first}, but on rank {other} {second}")
}
