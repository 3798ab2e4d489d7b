//! What an Oarlock program is: types, op schemas, the one-device [`Program`] and the SSA [`Graph`].

mod attributes;
mod dot;
mod dtype;
mod gradient;
mod graph;
mod handle;
mod op;
mod place;
mod program;
mod property;
mod schema;
mod tensor;
mod text;
mod types;
mod verify;

pub use attributes::{AttrValue, Attributes};
pub use dtype::DType;
pub use gradient::GradContext;
pub use graph::Graph;
pub use handle::{DummyVarHandle, OpHandle, OpId, VarHandle, VarId};
pub use op::{Attr, Op};
pub use place::{Device, Place, World};
pub use program::{Init, Program, Statement, Var};
pub use property::Property;
pub use schema::{CollectiveKind, OpSchema, Output, Role, Schemas, ShapeContext};
pub use tensor::{Element, Lod, Tensor};
pub use types::{Layout, VarType};
pub use verify::Typing;
