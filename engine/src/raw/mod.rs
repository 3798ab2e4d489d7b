//! All of the engine's `unsafe`: shared storage, and turning a checked plan into slices.
//!
//! Two facts carry every block here.
//!
//! 1. A run borrows the runtime exclusively and returns only when every call is over, on every
//!    stream. So calls touch storage only during a run, and scopes touch it only outside one.
//!    An accelerator's work may outlast the borrow, but it orders the scopes' copies after itself,
//!    and the next run waits for it.
//! 2. A [`CheckedPlan`](crate::plan::CheckedPlan) orders any two calls whose accesses conflict, and
//!    the executor and the contexts keep that order.
#![allow(unsafe_code)]

mod accelerated;
mod bound;
mod staging;
mod storage;

pub(crate) use bound::BoundPlan;
pub(crate) use storage::{Health, Storage};
