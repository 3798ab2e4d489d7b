//! How a kernel reports bad data without making the host wait.
//!
//! The first thread of a place to take its claim, a word in device memory, writes the place's record
//! and sets `raised`. Those two are in pinned memory, so the gates of all places see a fault, and
//! the host reads it without a copy.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Error, anyhow};
use oarlock_backend::internal::Fault;

use crate::driver::Address;

/// The kind, the call, the bad value and its limit.
type Record = [i64; 4];

pub(crate) const CLAIM_BYTES: usize = size_of::<u32>();

#[derive(Default)]
pub(crate) struct Faults {
    /// The word `raised`, in a record's room, and then each place's record.
    pinned: Address,
    claims: Vec<Address>,
    pub call: AtomicUsize,
}

impl Faults {
    /// The pinned memory that this many places need.
    pub fn pinned_bytes(places: usize) -> usize {
        size_of::<Record>() * (1 + places)
    }

    /// `pinned` has that size, and there is a claim for each place. They must be cleared before use.
    pub fn new(pinned: Address, claims: Vec<Address>) -> Self {
        Self { pinned, claims, call: AtomicUsize::new(0) }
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

    /// The fault of the earliest call.
    ///
    /// # Safety
    ///
    /// The pinned block is live, and no kernel is running.
    pub unsafe fn first(&self) -> Option<Fault> {
        // SAFETY: the caller's promise.
        let records = unsafe {
            if (self.pinned as *const i64).read_volatile() == 0 {
                return None;
            }
            (0..self.claims.len()).map(|place| self.record(place).read_volatile())
        };
        let first = records.filter(|record| record[0] != 0).min_by_key(|record| record[1])?;
        Some(Fault { call: first[1] as usize, error: describe(first) })
    }

    /// Clears `raised` and the records, but not the claims.
    ///
    /// # Safety
    ///
    /// As for `first`.
    pub unsafe fn clear_records(&self) {
        // SAFETY: the caller's promise; the block has this size.
        unsafe { (self.pinned as *mut u8).write_bytes(0, Self::pinned_bytes(self.claims.len())) }
    }

    fn record(&self, place: usize) -> *mut Record {
        (self.pinned as *mut Record).wrapping_add(1 + place)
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
        21 => {
            anyhow!("the count of updates has gone back, so {value} elements are due where {limit} have room")
        }
        6 => anyhow!("an integer is divided by zero"),
        40 => anyhow!("the batch has {value} rows, but the program lets exactly {limit} meet"),
        _ => anyhow!("a kernel raised the unknown fault {kind}"),
    }
}
