//! Values as bytes, for the communicators that carry them between processes.

#![allow(missing_docs)]

mod arithmetic;
mod rows;

pub use arithmetic::{Arithmetic, Fold, Order, Scratch};
pub use rows::{Joined, Packed, retype, row_dims};
