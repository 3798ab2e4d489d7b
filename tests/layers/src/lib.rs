//! Checks that the workspace's crates and modules depend one way. Each check gives its faults as sentences.

pub mod crates;
pub mod modules;
