//! One binary serves every processor: hot loops are compiled for each vector width, and one is chosen
//! when they run.

use pulp::{Arch, Simd, WithSimd};

/// Runs `work` compiled for the widest vector instructions that this processor has.
///
/// Only code that is inlined into the closure benefits, so mark the closure and what it calls
/// `#[inline(always)]`. Rust never reorders or fuses float operations, so the bits do not depend on
/// which instructions were chosen.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    struct Work<F>(F);

    impl<R, F: FnOnce() -> R> WithSimd for Work<F> {
        type Output = R;

        #[inline(always)]
        fn with_simd<S: Simd>(self, _: S) -> R {
            (self.0)()
        }
    }

    Arch::new().dispatch(Work(work))
}
