//! Matrix products on the CPU, for the shapes that training has: often small or skinny, with either
//! factor transposed, and with a bias or a ReLU to follow.
//!
//! A product is made of `tile`s, each a few rows by a few vectors, whose sums stay in registers. The
//! left factor is read an element at a time, through any strides. The right one is read a vector at a
//! time, so it is first `pack`ed into panels unless it is in that form already. `blocks` orders the
//! tiles for the caches, and a [`Method`] picks the instructions.
//!
//! In `f32`, each element is one chain of fused multiply-adds along the inner axis. So its bits depend
//! neither on the tiles, nor on how a caller cuts the product up, nor on the width of the vectors.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod amx;
mod blocks;
mod matrix;
mod method;
mod pack;
mod tile;
mod unit;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use blocks::{Product, Rectify, Right, prepare_thread};
pub use matrix::Matrix;
pub use method::{Method, Precision};
pub use tile::Start;
