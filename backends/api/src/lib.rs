//! Oarlock's values, and the traits that a device implements.

mod accelerator;
mod args;
mod bound;
mod communicator;
mod context;
mod crew;
mod devices;
mod growable;
pub mod host;
mod kernel;
mod memory;
mod parallel;
mod part;
mod servers;
mod sparse;
mod stripe;
mod ticket;
mod value;

pub use args::Args;
pub use communicator::{Collective, Communicator};
pub use context::{DeviceContext, Event, Launch, Stream};
pub use crew::Crew;
pub use devices::Devices;
pub use growable::Growable;
pub use half::{bf16, f16};
pub use kernel::{Kernel, KernelRequest, Kernels};
pub use memory::{ALIGNMENT, Buffer, Memory};
pub use oarlock_ir::{Element, Lod, Tensor};
pub use oarlock_ops::comm::{Block, Reduction};
pub use oarlock_ops::sparse::SparseRule;
pub use parallel::{Lane, ParallelContext};
pub use part::{Operand, Part, Span};
pub use servers::{BlockGradient, ParameterClient, SyncMode, UpdateRule, UpdateStep};
pub use sparse::{PassKeys, SparseTable};
pub use stripe::Stripe;
pub use value::{SelectedRows, Value};

/// What joins the engine to the backends of this project. It is not API, and changes with them. Even so,
/// nothing here lets safe code cause undefined behaviour.
#[doc(hidden)]
pub mod internal {
    pub use crate::accelerator::{
        Accelerator, AcceleratorHandle, Fault, FeedBuffer, FetchBuffer, Picked, Recording, Rehearsal, Way,
    };
    pub use crate::args::RawOperand;
    pub use crate::bound::Bound;
    pub use crate::communicator::CollectiveFields;
    pub use crate::context::LaunchTarget;
    pub use crate::devices::claim_accelerator;
    pub use crate::growable::{PADDING, Size};
    pub use crate::kernel::RequestFields;
    pub use crate::part::{KernelFn, PartFields, Region, Regions};
    pub use crate::ticket::Ticket;
}
