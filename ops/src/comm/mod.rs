//! Ops that move values: between places, to and from parameter servers, and to and from the caller.

pub(crate) mod collective;
pub(crate) mod reduction;
pub(crate) mod rows;
pub(crate) mod rpc;
pub(crate) mod rpc_handles;
pub(crate) mod split;
pub(crate) mod transfer;

pub use collective::Exchange;
pub use reduction::Reduction;
pub use rows::WholeBatch;
pub use rpc::{Barrier, Prefetch, Receiving, Sending, Served, ServerUpdate};
pub use rpc_handles::{BarrierOpHandle, PrefetchOpHandle, RecvOpHandle, SendOpHandle};
pub use split::{Block, Split};
pub use transfer::FeedType;

pub(crate) const FAMILIES: &[fn(&mut oarlock_ir::Schemas) -> anyhow::Result<()>] =
    &[collective::register, rows::register, rpc::register, transfer::register];
