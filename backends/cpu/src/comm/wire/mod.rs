//! Values as bytes, for the communicators that carry them between processes.

mod arithmetic;
mod rows;

pub use arithmetic::{Arithmetic, Fold, Order, Scratch};
pub use rows::{Joined, Packed, retype};
