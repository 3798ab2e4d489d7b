//! What the communicators on Gloo, NCCL and parameter servers share. Each of them moves bytes in its own
//! way, but they find a collective's operands, check that ranks agree, and deliver results alike.

mod exchange;
mod header;
mod host;

pub use exchange::Exchange;
pub use header::Header;
pub use host::lower_on_host;
