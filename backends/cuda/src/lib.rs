//! Oarlock's CUDA device. It loads NVIDIA's libraries when first asked, so it builds without them.
//!
//! ```no_run
//! use oarlock_cuda::Cuda;
//! use oarlock_engine::Runtime;
//!
//! let runtime = Runtime::builder().devices(Cuda::places([0, 1]).open()?).build()?;
//! # anyhow::Ok(())
//! ```
//!
//! The crate calls C libraries throughout, but safe code cannot make it reach memory that is not its own.
//! A kernel runs only for the op that it was made for, and touches only that op's operands and its own
//! scratch. Events order conflicting calls, and nothing is released while a stream is busy.
#![allow(unsafe_code)]

mod accelerator;
mod collectives;
mod context;
mod custom;
mod driver;
mod faults;
mod formulas;
mod fused;
mod gemm;
mod generated;
mod gpus;
mod guard;
mod handle;
mod inbox;
mod launch;
mod memory;
mod nvidia;
mod open;
mod ops;
mod queue;
mod rehearsal;
#[doc(hidden)]
pub mod seam;
mod settings;
mod shelf;
mod shortage;
mod source;
mod survey;
mod workspace;

pub use collectives::{DeviceValue, NcclBuilder, NcclContext};
pub use custom::CudaKernel;
pub use settings::Cuda;
pub use survey::{Finding, Survey};

/// The device kind of CUDA places.
pub const KIND: &str = "cuda";
