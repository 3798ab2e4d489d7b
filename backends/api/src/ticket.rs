//! Tickets keep a device's kernels from meeting operands that they were not made for.
//!
//! A CPU kernel sees slices, so wrong operands can only make it panic. A GPU kernel is handed addresses,
//! and trusts the types that it was built from. Safe code stands between its making and its use: a
//! communicator that wraps another could keep the kernel of one collective, and return it for the next.
//!
//! So every request for a kernel, and every collective, has a ticket of its own. A backend marks the parts
//! that it makes with that ticket, and the engine takes a marked part only for the request that it has
//! just made. Safe code can make up requests, but none with the ticket of one of the engine's.

use std::sync::atomic::{AtomicU64, Ordering};

/// Tells one request for a kernel from all others in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u64);

impl Ticket {
    pub(crate) fn fresh() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Self(ISSUED.fetch_add(1, Ordering::Relaxed))
    }
}
