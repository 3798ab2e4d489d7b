//! Generates the messages of an ONNX file from the ONNX project's schema.
//!
//! The schema is adapted first, so that only what the importer looks into is decoded, and so that a field
//! with its default value is the same as an absent one. A stored run holds a digest of its graph's encoding.
//! Whatever changes that encoding, here or in the schema, therefore keeps such runs from resuming.

use std::path::Path;
use std::{env, fs};

use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FieldDescriptorProto};

/// The messages that are decoded. Any other stays bytes, which an export writes back as they were.
const DECODED: [&str; 12] = [
    "ModelProto",
    "AttributeProto",
    "Dimension",
    "GraphProto",
    "NodeProto",
    "OperatorSetIdProto",
    "StringStringEntryProto",
    "Tensor",
    "TensorProto",
    "TensorShapeProto",
    "TypeProto",
    "ValueInfoProto",
];
/// The fields of attributes, tensors and types that no supported op can use. The decoder skips them.
const SKIPPED: &str = "ref_attr_name sparse_tensor tp tensors graphs sparse_tensors type_protos \
    string_data uint64_data map_type optional_type sparse_tensor_type opaque_type";

/// For each of the decoded messages, the tags of its fields that are such messages, with their numbers.
type Nesting = [Vec<(i32, usize)>; DECODED.len()];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let (mut schema, mut nesting) = (protox::compile(["onnx.proto"], ["proto"])?, Nesting::default());
    for file in &mut schema.file {
        (file.syntax, file.source_code_info) = (Some("proto3".to_owned()), None);
        file.enum_type.clear();
        adapt_messages(&mut file.message_type, &mut nesting);
    }
    let table = format!("{nesting:?}").replace('[', "&[");
    fs::write(Path::new(&env::var("OUT_DIR")?).join("nesting.rs"), table)?;
    // Every attribute would otherwise take the room of a tensor and a graph.
    let mut config = prost_build::Config::new();
    Ok(config.bytes(["."]).boxed("AttributeProto.t").boxed("AttributeProto.g").compile_fds(schema)?)
}

fn number_of(message: &str) -> Option<usize> {
    DECODED.iter().position(|&name| message.rsplit('.').next() == Some(name))
}

fn adapt_messages(messages: &mut Vec<DescriptorProto>, nesting: &mut Nesting) {
    messages.retain_mut(|message| {
        let Some(number) = number_of(message.name()) else { return false };
        message.field.retain(|field| SKIPPED.split_whitespace().all(|name| name != field.name()));
        for field in &mut message.field {
            adapt_field(DECODED[number], field);
            nesting[number].extend(number_of(field.type_name()).map(|inner| (field.number(), inner)));
        }
        adapt_messages(&mut message.nested_type, nesting);
        true
    });
}

fn adapt_field(message: &str, field: &mut FieldDescriptorProto) {
    // Lists are packed only where the schema says so, as in its own syntax.
    field.options.get_or_insert_default().packed.get_or_insert(false);
    match (message, field.name()) {
        ("ModelProto", "graph") => field.set_label(Label::Required),
        // Here it matters that the field is present, even if it is zero or empty.
        ("AttributeProto", "f" | "i" | "s") | ("TensorProto", "segment") => {
            field.proto3_optional = Some(true)
        }
        // Text that is only passed on need not be UTF-8.
        (_, "denotation" | "doc_string" | "overload") | ("ModelProto", "domain") => {
            field.set_type(Type::Bytes)
        }
        _ => {}
    }
    if field.r#type() == Type::Message && number_of(field.type_name()).is_none() {
        field.set_type(Type::Bytes);
    }
}
