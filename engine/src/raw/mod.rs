//! Runs a checked plan, by turning its accesses into the slices and addresses that kernels see.
//!
//! All of the engine's `unsafe` is here and in [`storage`](crate::storage), and three facts carry it.
//!
//! 1. A run borrows the runtime exclusively and returns only when every call is over, on every
//!    stream. So calls touch storage only during a run, and scopes touch it only outside one.
//!    An accelerator's work may outlast the borrow, but it orders the scopes' copies after itself,
//!    and the next run waits for it.
//! 2. A [`CheckedPlan`](crate::plan::CheckedPlan) orders any two calls whose accesses conflict, and
//!    the executor and the contexts keep that order.
//! 3. A kernel that trusts its operands was made for the very op whose operands its call has, and the
//!    standard shape rule gave their types. Planning infers types from the runtime's own schemas, and
//!    takes such a kernel only against the ticket of its request.
#![allow(unsafe_code)]

mod accelerated;
mod bound;
mod calls;
mod mirrors;
mod recordings;
mod sizes;
mod staging;
mod survey;

pub(crate) use bound::BoundPlan;
