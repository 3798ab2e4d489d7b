//! The names that a driver gives to memory and to what it makes.

/// A location in the address space that the host and all GPUs share.
pub type Address = u64;

/// Something that a driver made on one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle {
    /// The GPU's ordinal.
    pub gpu: usize,
    /// The driver's own name for it; for memory, the address.
    pub raw: u64,
}
