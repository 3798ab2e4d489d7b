//! How a kernel reports bad data without making the host wait.
//!
//! The first thread of a place to take its claim, a word in device memory, writes the place's record
//! and sets `raised`. Those two are in pinned memory, so the gates of all places see a fault, and
//! the host reads it without a copy.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Error, Result, anyhow};

use crate::gpus::Gpus;
use crate::seam::{Address, Command, Resource};

/// The kind, the call, the bad value and its limit.
type Record = [i64; 4];

const CLAIM_BYTES: usize = size_of::<u32>();

#[derive(Default)]
pub(crate) struct Faults {
    /// The word `raised`, in a record's room, and then each place's record.
    pinned: Address,
    claims: Vec<Address>,
    pub call: AtomicUsize,
}

impl Faults {
    pub fn new(gpus: &Gpus) -> Result<Self> {
        let bytes = size_of::<Record>() * (1 + gpus.places.len());
        let pinned = gpus.keep(Resource::Pinned, gpus.allocate_pinned(gpus.places[0].gpu, bytes)?).raw;
        let claim = |gpu| Ok(gpus.keep(Resource::Memory, gpus.allocate(gpu, CLAIM_BYTES)?).raw);
        let claims = gpus.places.iter().map(|place| claim(place.gpu)).collect::<Result<_>>()?;
        let faults = Self { pinned, claims, call: AtomicUsize::new(0) };
        faults.clear(gpus).map(|()| faults)
    }

    /// A kernel's `Fault`.
    pub fn words(&self, place: usize) -> [u64; 4] {
        [
            self.claims[place],
            self.record(place) as Address,
            self.pinned,
            self.call.load(Ordering::Relaxed) as u64,
        ]
    }

    pub fn claim(&self, place: usize) -> Address {
        self.claims[place]
    }

    pub fn raised(&self) -> Address {
        self.pinned
    }

    /// Only while no kernel is running.
    pub fn take(&self, gpus: &Gpus) -> Option<(usize, Error)> {
        // SAFETY: the pinned block is live, and no kernel is writing it.
        let records = unsafe {
            if (self.pinned as *const i64).read_volatile() == 0 {
                return None;
            }
            (0..self.claims.len()).map(|place| self.record(place).read_volatile())
        };
        let first = records.filter(|record| record[0] != 0).min_by_key(|record| record[1])?;
        Some((first[1] as usize, self.clear(gpus).err().unwrap_or_else(|| describe(first))))
    }

    fn record(&self, place: usize) -> *mut Record {
        (self.pinned as *mut Record).wrapping_add(1 + place)
    }

    fn clear(&self, gpus: &Gpus) -> Result<()> {
        // SAFETY: the pinned block and the claims are live and of these sizes; no kernel is running.
        unsafe {
            (self.pinned as *mut Record).write_bytes(0, 1 + self.claims.len());
            for (place, &to) in gpus.places.iter().zip(&self.claims) {
                gpus.driver.enqueue(place.compute.stream, Command::Zero { to, bytes: CLAIM_BYTES })?;
            }
        }
        gpus.drain_all()
    }
}

/// The kinds are those of `FaultKind` in `kernels/common.cu`, and the words those of the CPU's kernels.
fn describe([kind, _, value, limit]: Record) -> Error {
    let float = f32::from_bits(value as u32);
    match kind {
        1 => anyhow!("label {value} is out of range: there are {limit} classes, 0 to {}", limit - 1),
        2 => anyhow!("label {float} is out of range: binary labels lie between 0 and 1"),
        3 => anyhow!("a row's weight must be finite and not negative, but is {}", f64::from(float)),
        4 => anyhow!("id {value} is out of range: the table has {limit} rows"),
        5 => anyhow!("a sparse gradient must come through `merge_rows`"),
        20 => anyhow!("position {value} is of a key that was not fed: the pass has {limit} keys"),
        6 => anyhow!("an integer is divided by zero"),
        _ => anyhow!("a kernel raised the unknown fault {kind}"),
    }
}
