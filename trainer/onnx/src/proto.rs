//! The messages of an ONNX file, which `build.rs` generates from `onnx.proto`.
//!
//! Fields have the schema's names, and that file describes them. The types get shorter names here.

#[allow(dead_code, clippy::enum_variant_names)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

pub use generated::attribute_proto::AttributeType;
pub use generated::tensor_proto::{DataLocation, DataType};
pub use generated::tensor_shape_proto::Dimension;
pub use generated::tensor_shape_proto::dimension::Value as Size;
pub use generated::type_proto::{Tensor as TensorType, Value as TypeKind};
pub use generated::{
    AttributeProto as Attribute, GraphProto as Graph, ModelProto as Model, NodeProto as Node,
    OperatorSetIdProto as Opset, StringStringEntryProto as Entry, TensorProto as Tensor,
    TensorShapeProto as Shape, TypeProto as Type, ValueInfoProto as ValueInfo,
};

/// Which messages hold which. Kinds of message are numbered, from 0 for the model. Each kind has a list of
/// its fields that are messages: the field's tag, and the number of its kind.
pub const NESTING: &[&[(usize, usize)]] = include!(concat!(env!("OUT_DIR"), "/nesting.rs"));
