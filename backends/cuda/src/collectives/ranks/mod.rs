//! NCCL between processes, for a graph's collectives and for calls that an embedder makes one by one.

mod communicator;
mod context;
mod control;
mod membership;
mod team;
mod value;

pub(crate) use self::communicator::RankCommunicator;
pub use self::context::{NcclBuilder, NcclContext};
pub(crate) use self::membership::join;
pub use self::value::DeviceValue;
