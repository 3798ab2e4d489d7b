//! Unit tests, on a few made-up ops.

mod program;
mod rewrite;
mod toys;
mod verify;
