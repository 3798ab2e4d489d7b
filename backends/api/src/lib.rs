//! Oarlock's values, and the traits that a device implements.

mod accelerator;
mod args;
mod communicator;
mod context;
mod growable;
pub mod host;
mod kernel;

mod memory;
mod parallel;
mod servers;
mod sparse;

mod value;

pub use accelerator::{Accelerator, Devices, FeedBuffer, FetchBuffer, Recording};
pub use args::{Args, RawOperand};
pub use communicator::{Collective, Communicator};
pub use context::{DeviceContext, Event, Launch, LaunchTarget, Stream};

pub use growable::Growable;
pub use half::{bf16, f16};
pub use kernel::{Kernel, KernelFn, KernelRequest, Kernels, Operand, Part, Region, Span};
pub use memory::{ALIGNMENT, Buffer, Memory};
pub use oarlock_ir::{Element, Lod, Tensor};
pub use oarlock_ops::comm::{Block, Reduction};
pub use oarlock_ops::sparse::SparseRule;
#[doc(hidden)]
pub use oarlock_ops::tensor as walk;
pub use parallel::{Lane, ParallelContext};
pub use servers::{BlockGradient, ParameterClient, SyncMode, UpdateRule, UpdateStep};
#[doc(hidden)]
pub use sparse::operands as sparse_operands;

pub use sparse::{PassKeys, SparseTable};

pub use value::{SelectedRows, Value};
