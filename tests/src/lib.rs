//! Tests across Oarlock's crates.
