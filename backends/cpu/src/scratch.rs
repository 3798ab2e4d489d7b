//! Memory that a kernel gets when it is planned, so that running it allocates nothing.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use anyhow::{Context, Result};
use oarlock_backend::ALIGNMENT;

/// The floats of a cache line.
pub(crate) const LINE: usize = ALIGNMENT / size_of::<f32>();
/// All kernels that a thread runs use the same scratch memory, which therefore stays in its cache.
const SHARED_FLOATS: usize = 512 << 10;

thread_local! {
    static SHARED: RefCell<Vec<f32>> = RefCell::new(vec![0.0; SHARED_FLOATS + LINE]);
}

/// Allocates the calling thread's scratch memory now, and not in the middle of some later step.
pub fn prepare_thread() {
    SHARED.with(|_| {});
    oarlock_product::prepare_thread();
}

/// Floats that a kernel keeps from call to call. They start on a cache line.
pub(crate) struct Floats {
    values: Vec<f32>,
    start: usize,
}

impl Floats {
    pub fn zeroed(len: usize) -> Result<Self> {
        let mut values: Vec<f32> = Vec::new();
        let reserved = values.try_reserve_exact(len.saturating_add(LINE));
        reserved.with_context(|| format!("cannot allocate {len} floats of scratch memory"))?;
        let start = values.as_ptr().align_offset(ALIGNMENT);
        values.resize(start + len, 0.0);
        Ok(Self { values, start })
    }
}

impl Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.values[self.start..]
    }
}

impl DerefMut for Floats {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.values[self.start..]
    }
}

/// `N` buffers whose contents last for one call.
pub(crate) struct Scratch<const N: usize> {
    lens: [usize; N],
    /// For buffers that are too large for the thread's memory.
    own: Option<Floats>,
}

impl<const N: usize> Scratch<N> {
    pub fn new(lens: [usize; N]) -> Result<Self> {
        let total = lens.iter().fold(0, |total: usize, len| total.saturating_add(len.saturating_add(LINE)));
        Ok(Self { lens, own: (total > SHARED_FLOATS).then(|| Floats::zeroed(total)).transpose()? })
    }

    /// The buffers hold whatever was left in them. Calls must not be nested.
    pub fn with(&mut self, work: impl FnOnce([&mut [f32]; N])) {
        SHARED.with_borrow_mut(|shared| {
            let start = shared.as_ptr().align_offset(ALIGNMENT);
            let mut rest = self.own.as_deref_mut().unwrap_or(&mut shared[start..]);
            work(self.lens.map(|len| {
                let buffer;
                (buffer, rest) = std::mem::take(&mut rest).split_at_mut(len.next_multiple_of(LINE));
                &mut buffer[..len]
            }));
        });
    }
}
