//! The ops of the group `comm` on CUDA places: collectives within a process, and across ranks.

mod combine;
mod direct;
mod exchange;
mod local;
mod nccl;
mod ranks;

pub(crate) use self::local::CudaCommunicator;
pub(crate) use self::ranks::{Agreement, RankCommunicator, join};
pub use self::ranks::{DeviceValue, NcclBuilder, NcclContext, connect};
