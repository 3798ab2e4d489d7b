//! The host keeps the sizes of sequences and selected rows, and a call changes them when it is made, not
//! when its work runs. Those of a scope's values are therefore noted, and set back, around calls whose work
//! does not take effect.

use anyhow::Result;
use oarlock_backend::Growable;
use oarlock_backend::internal::Size;

/// The sizes that some values had at one moment.
pub(super) struct Sizes(Vec<(*mut Growable, Size)>);

// SAFETY: the pointers lead into a plan's storage, which is `Send` and `Sync`.
unsafe impl Send for Sizes {}
// SAFETY: as for `Send`.
unsafe impl Sync for Sizes {}

impl Sizes {
    /// # Safety
    ///
    /// The values outlive this, and its methods are called only by their plan, between its calls.
    pub unsafe fn of(values: &[*mut Growable]) -> Self {
        Self(values.iter().map(|&value| (value, Size::default())).collect())
    }

    pub fn note(&mut self) {
        // SAFETY: by `of` and fact 1, the value is live and nothing else uses it.
        self.0.iter_mut().for_each(|(value, size)| size.take_from(unsafe { &**value }));
    }

    /// Allocates nothing, since a value keeps the room that it once had.
    pub fn impose(&self) -> Result<()> {
        // SAFETY: as in `note`.
        self.0.iter().try_for_each(|(value, size)| size.impose_on(unsafe { &mut **value }))
    }
}
