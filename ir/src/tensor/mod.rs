//! Tensors in host memory, which are a program's constants and what a caller feeds and fetches.

mod dense;
mod element;
mod lod;

pub use dense::Tensor;
pub use element::Element;
pub use lod::Lod;
