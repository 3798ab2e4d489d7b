//! Oarlock's parameter server and its client. They speak gRPC, by the protocol in
//! `proto/pserver.proto`.
//!
//! Hand a [`Client`] to a runtime to train against the servers:
//!
//! ```
//! use oarlock_engine::{DType, Feed, Init, Ops, Optimizer, Runtime, Tensor, Training, VarType};
//! use oarlock_pserver::{ClientOptions, ServerOptions};
//!
//! let server = ServerOptions::new(0, 1, "secret", oarlock_engine::extend::update_rule).start()?;
//! let client = ClientOptions::new(&[server.address().to_string()], "secret").connect()?;
//! let mut runtime = Runtime::builder().parameter_servers(client).build()?;
//!
//! let mut program = runtime.program();
//! let x = program.input("x", VarType::rows(DType::F32, []))?;
//! let w = program.parameter("w", [], Init::Zeros)?;
//! let loss = program.mul(x, w)?;
//! let mut step = runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(1.0)))?;
//! step.run(&mut runtime, &Feed::new().with("x", &Tensor::vector(vec![2f32, 4.0])), &[])?;
//! assert_eq!(runtime.parameter("w")?, Tensor::scalar(-3f32));
//! # anyhow::Ok(())
//! ```

mod client;
mod geo;
mod server;
mod wire;

pub use client::{Client, ClientOptions, RemoteTable};
pub use oarlock_backend::{Block, BlockGradient, ParameterClient, SyncMode, UpdateStep};
pub use server::{Server, ServerOptions};
