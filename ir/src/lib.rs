//! What an Oarlock program is.
//!
//! A [`Program`] is a model written for one device. The engine copies it into a [`Graph`] over all
//! places, which passes change with a [`Rewriter`] and [`Graph::verify`] checks. An [`OpSchema`] says
//! what a kind of op takes and gives. Nothing here computes a value.

mod attributes;
mod dot;
mod dtype;
mod graph;
mod handle;
mod op;
mod place;
mod program;
mod property;
mod rewrite;
mod tensor;
#[cfg(test)]
mod tests;
mod text;
mod types;
mod typing;
mod verify;

pub use attributes::{AttrValue, Attributes};
pub use dtype::DType;
pub use graph::{Graph, Node};
pub use handle::{DummyVarHandle, OpHandle, OpId, VarHandle, VarId};
pub use op::{Attr, Op};
pub use place::{Device, Place, World};
pub use program::{
    CollectiveKind, ForwardOp, GradContext, Init, OpSchema, Output, Program, Role, Schemas, ShapeContext,
    Statement, Var,
};
pub use property::Property;
pub use rewrite::{Edit, Rewriter};
pub use tensor::{Element, Lod, Tensor};
pub use types::{Layout, VarType};
pub use typing::Typing;
pub use verify::{Fault, Invariant};
