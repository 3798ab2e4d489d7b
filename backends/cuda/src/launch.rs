//! What a driver is told of a kernel: the module that holds it, and the shape of a launch.

use crate::handle::Handle;

/// The most threads that a block may have.
pub const MAX_THREADS: usize = 1024;

/// The shared memory that a block can have on every GPU, without asking for more.
pub const MAX_SHARED_BYTES: usize = 48 << 10;

/// CUDA C that is compiled as one unit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    /// All of the text.
    pub source: String,
    /// The kernels that it defines.
    pub kernels: Vec<String>,
}

/// A kernel that is ready to run.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Function {
    /// One of those that every open GPU has.
    Standard(&'static str),
    /// One that the driver has loaded from a [`Module`].
    Loaded(Handle),
}

/// One run of a kernel, in blocks along one axis.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Launch<'a> {
    /// What runs.
    pub function: Function,
    /// At least 1.
    pub blocks: u32,
    /// Of each block.
    pub threads: u32,
    /// What each block gets for its `SHARED_ARRAY`.
    pub shared_bytes: u32,
    /// The kernel's parameters.
    pub words: &'a [u64],
}
