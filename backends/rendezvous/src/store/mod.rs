//! Keys that are written once, and that every rank can read.
//!
//! There are two kinds of store: one that rank 0 serves over HTTP, and one in a shared folder.

mod client;
mod contract;
mod folder;
mod search;
mod server;

pub(crate) use client::HttpStore;
pub(crate) use contract::{MAX_VALUE_BYTES, Refused, Store, is_valid_key};
pub(crate) use folder::FolderStore;
pub(crate) use search::find_store;
pub(crate) use server::{Admission, Server};
