//! How the processes of an Oarlock job find each other.
//!
//! The ranks meet in a store: one that rank 0 serves over HTTP, or a shared folder. They use it to
//! swap addresses, to compare settings and, after a failure, to work out whose it was. Tensors never
//! pass through it.
//!
//! ```
//! use oarlock_rendezvous::{JobOptions, Rendezvous};
//!
//! let folder = tempfile::tempdir()?;
//! let join = |rank| JobOptions::new(rank, 2, Rendezvous::Folder(folder.path().into())).join();
//! std::thread::scope(|scope| {
//!     scope.spawn(|| join(1)?.all_gather("greeting", b"one"));
//!     assert_eq!(join(0)?.all_gather("greeting", b"zero")?, [&b"zero"[..], b"one"]);
//!     anyhow::Ok(())
//! })?;
//! # anyhow::Ok(())
//! ```

mod alarm;
mod elastic;
mod endpoint;
mod environment;
mod inquiry;
mod job;
mod joining;
mod member;
mod options;
mod store;
pub mod token;

#[doc(hidden)]
pub use elastic::{ElasticJob, Ending, Generation, Membership, Peer, Regrouped};
pub use endpoint::Endpoint;
pub use environment::Environment;
pub use inquiry::Symptom;
pub use job::{Job, agree_by};
pub use options::{JobOptions, Rendezvous};
