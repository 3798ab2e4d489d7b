//! Oarlock's CPU device: its context and memory, the in-process communicator, and a kernel for each
//! standard op. The kernels are grouped as their ops are in `oarlock-ops`.

mod bitmap;
mod comm;
mod context;
mod define;
mod nn;
mod pieces;
pub mod prefetch;
mod scratch;
mod simd;
mod sparse;
mod standard;
mod step;
mod strided;
mod tensor;

pub use comm::communicator::InProcessCommunicator;
pub use comm::rpc::server_kernels;
pub use comm::wire;
pub use context::{CpuContext, HostMemory};
pub use scratch::prepare_thread;
pub use simd::vectorized;
pub use standard::kernels;
pub use step::update::update_rule;
pub use tensor::joint_product::MOST_JOINT_ROWS;
