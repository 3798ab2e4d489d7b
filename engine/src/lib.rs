//! A dataflow execution engine for data-parallel training.
//!
//! Describe a model once, for one device, as a [`Program`]. A [`Runtime`] copies it to every place,
//! adds the backward pass, the communication and the update, and replays the result. Any number of
//! places gives one device's answer, up to rounding.
//!
//! ```
//! use oarlock_engine::{DType, Feed, Init, Ops, Optimizer, Runtime, Tensor, Training, VarType};
//!
//! let mut runtime = Runtime::builder().cpu_places(2).build()?;
//! let mut program = runtime.program();
//! let x = program.input("x", VarType::rows(DType::F32, []))?;
//! let y = program.input("y", VarType::rows(DType::F32, []))?;
//! let slope = program.parameter("slope", [], Init::Zeros)?;
//! let guess = program.mul(x, slope)?;
//! let loss = program.squared_error(guess, y)?;
//! let mut step = runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(0.1)))?;
//!
//! let (xs, ys) = (Tensor::vector(vec![1f32, 2., 3.]), Tensor::vector(vec![2f32, 4., 6.]));
//! for _ in 0..20 {
//!     step.run(&mut runtime, &Feed::new().with("x", &xs).with("y", &ys), &[])?;
//! }
//! assert!((runtime.parameter("slope")?.as_slice::<f32>()?[0] - 2.0).abs() < 1e-4);
//! # anyhow::Ok(())
//! ```
//!
//! A [`Graph`] of op handles can also be built by hand; see [`handles`] and [`testkit`]. New ops
//! and devices are written against [`extend`].

mod arena;
mod autodiff;
mod blocks;
mod builder;
mod cache;
mod error;
mod executable;
mod executor;
mod feed;
mod fetch;
mod init;
mod optimize;
mod passes;
mod pieces;
mod plan;
mod raw;
mod registry;
mod runtime;
mod scope;
mod snapshot;
mod storage;
pub mod testkit;
mod trace;
mod training;
mod working_set;

pub use builder::RuntimeBuilder;
pub use error::{NonFiniteGradient, OpFailure};
pub use executable::Executable;
pub use feed::{Feed, Resident};
pub use fetch::Fetched;
pub use oarlock_backend::{
    Devices, Element, Lod, PassKeys, SelectedRows, SparseRule, SparseTable, Tensor, Value, bf16, f16,
};
pub use oarlock_ir::{Attr, DType, Device, Graph, Init, Layout, Op, Place, Program, Var, VarType, World};
pub use oarlock_ops::BatchOps;
pub use oarlock_ops::{Activation, BatchNorm, Ops, Optimizer, PooledPull, Pooling, SparseOps};
pub use oarlock_ops::{Cell, Conv, Recurrent, States, Window};
pub use oarlock_ops::{IndexOps, NoiseOps, Order, Padding, Scatter};
pub use pieces::{AddPiece, Piecewise};
pub use plan::PlanInfo;
pub use registry::Registry;
pub use runtime::Runtime;
pub use scope::Scope;
pub use snapshot::Snapshot;
pub use trace::Trace;
pub use training::{
    Compression, LossScale, OnNonFinite, Outcome, Precision, Strategy, TrainStep, Training, Update,
};

/// The nodes of a [`Graph`], for building one by hand.
pub mod handles {
    pub use oarlock_backend::Reduction;
    pub use oarlock_ir::{
        DummyVarHandle, Edit, Fault, Invariant, Node, OpHandle, OpId, Rewriter, VarHandle, VarId,
    };
    pub use oarlock_ops::{
        AllGatherOpHandle, AllReduceOpHandle, BarrierOpHandle, BroadcastOpHandle, FeedOpHandle,
        FetchOpHandle, FusedAllReduceOpHandle, FusedBroadcastOpHandle, FusedGradMergeAllReduceOpHandle,
        FusedReduceOpHandle, GatherOpHandle, GradMergeAllReduceOpHandle, PrefetchOpHandle,
        PullSparseOpHandle, PushSparseOpHandle, RecvOpHandle, ReduceOpHandle, ReduceScatterOpHandle,
        ScaleLossGradOpHandle, SendOpHandle, Split,
    };
}

/// What a new op, device or communicator is written against.
pub mod extend {
    pub use oarlock_backend::{
        ALIGNMENT, Args, Block, BlockGradient, Buffer, Collective, Communicator, DeviceContext, Event,
        Growable, Kernel, KernelRequest, Kernels, Launch, Memory, Operand, ParameterClient, Part, Span,
        Stream, SyncMode, UpdateRule, UpdateStep,
    };
    pub use oarlock_cpu::{CpuContext, HostMemory, InProcessCommunicator, update_rule, vectorized};
    pub use oarlock_ir::{
        AttrValue, Attributes, CollectiveKind, GradContext, OpSchema, Output, Property, Schemas,
        ShapeContext, Statement, attributes,
    };
}
