//! Collectives between processes, on the [Gloo](https://github.com/pytorch/gloo) library. This crate
//! is empty unless its feature `gloo` is on, which needs Gloo installed: `libgloo-dev` on Debian.
//!
//! Hand [`GlooContext::communicator`] to a runtime to train across ranks, or use the context alone:
//!
//! ```
//! use oarlock_backend::{Tensor, Value};
//! use oarlock_gloo::{GlooContext, Lane, ParallelContext, Reduction};
//! use oarlock_rendezvous::{JobOptions, Rendezvous};
//!
//! let folder = tempfile::tempdir()?;
//! let sum_as = |rank| {
//!     let job = JobOptions::new(rank, 2, Rendezvous::Folder(folder.path().into())).join()?;
//!     let context = GlooContext::builder(job).connect()?;
//!     let mut value = Value::from(Tensor::vector(vec![1.0, rank as f32]));
//!     context.all_reduce(&mut value, Reduction::Sum, Lane::default())?;
//!     anyhow::Ok(value)
//! };
//! std::thread::scope(|scope| {
//!     scope.spawn(|| sum_as(1));
//!     assert_eq!(sum_as(0)?, Tensor::vector(vec![2f32, 1.0]).into());
//!     anyhow::Ok(())
//! })?;
//! # anyhow::Ok(())
//! ```

#![cfg(feature = "gloo")]

mod butterfly;
mod communicator;
mod context;
mod mesh;
mod ring;
mod shim;
mod values;

pub use context::{GlooBuilder, GlooContext};
pub use oarlock_backend::{Lane, ParallelContext, Reduction, Stream};
