//! What a driver reports when a GPU has no room for an allocation.

use std::fmt;

/// A GPU had too little free memory. All sizes are in bytes.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct OutOfMemory {
    pub needed: usize,
    pub free: usize,
    pub total: usize,
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [needed, free, total] = [self.needed, self.free, self.total].map(size);
        write!(f, "out of memory: {needed} needed")?;
        if self.needed <= self.free {
            write!(f, " in one piece")?;
        }
        write!(
            f,
            ", with {free} of the GPU's {total} free. Use a smaller batch or model, or end other programs on it"
        )
    }
}

impl std::error::Error for OutOfMemory {}

fn size(bytes: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => format!("{:.2} {unit}", bytes as f64 / f64::from(1 << shift)),
        None => format!("{bytes} B"),
    }
}
