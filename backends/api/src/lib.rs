//! Oarlock's values, and the traits that a device implements.

mod accelerator;
mod args;
mod communicator;
mod context;
mod element;
mod growable;
mod kernel;
mod lod;
mod memory;
mod parallel;
mod servers;
mod sparse;
mod tensor;
mod value;
#[doc(hidden)]
pub mod walk;

pub use accelerator::{Accelerator, Devices, FeedBuffer, FetchBuffer, Recording};
pub use args::{Args, RawOperand};
pub use communicator::{Collective, Communicator, Reduction};
pub use context::{DeviceContext, Event, Launch, LaunchTarget, Stream};
pub use element::Element;
pub use growable::Growable;
pub use half::{bf16, f16};
pub use kernel::{Kernel, KernelFn, KernelRequest, Kernels, Operand, Part, Region, Span};
pub use lod::Lod;
pub use memory::{ALIGNMENT, Buffer, Memory};
pub use parallel::{Lane, ParallelContext};
pub use servers::{Block, BlockGradient, ParameterClient, SyncMode, UpdateRule, UpdateStep};
#[doc(hidden)]
pub use sparse::operands as sparse_operands;
#[doc(hidden)]
pub use sparse::scattered;
pub use sparse::{PassKeys, SparseRule, SparseTable};
pub use tensor::Tensor;
pub use value::{SelectedRows, Value};
