//! How much the readers accept. `docs/data.md` lists these.

use anyhow::{Result, ensure};

/// A line, with the further lines of its quoted cells.
pub const LINE_BYTES: usize = 16 << 20;
pub const FIELD_BYTES: usize = 1 << 20;
pub const COLUMNS: usize = 1 << 20;
pub const SLOTS: usize = 10_000;
pub const SLOT_NAME_BYTES: usize = 256;
pub const VALUES_PER_SLOT: usize = u16::MAX as usize;
pub const CLASSES: usize = 65_536;
pub const IDX_VALUES: usize = 1 << 31;

pub fn check_line(bytes: usize, line: usize) -> Result<()> {
    ensure!(
        bytes <= LINE_BYTES,
        "line {line}: longer than the limit of {} MiB (is a quote left open, or is this not text?)",
        LINE_BYTES >> 20
    );
    Ok(())
}

pub fn check_field(bytes: usize) -> Result<()> {
    ensure!(bytes <= FIELD_BYTES, "longer than the limit of {} MiB for a field", FIELD_BYTES >> 20);
    Ok(())
}

pub fn check_slot_count(slots: usize) -> Result<()> {
    ensure!(slots <= SLOTS, "past the limit of {SLOTS} slots (is --format right?)");
    Ok(())
}

#[inline]
pub fn check_value_count(count: usize) -> Result<()> {
    ensure!(count <= VALUES_PER_SLOT, "{count} values are past the limit of {VALUES_PER_SLOT} in one slot");
    Ok(())
}
