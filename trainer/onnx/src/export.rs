//! Trained models as ONNX files.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use oarlock_engine::{DType, Tensor};
use prost::Message;
use prost::bytes::Bytes;

use crate::builder::{Builder, ML_DOMAIN};
use crate::graph::fresh;
use crate::limits;
use crate::lower::Batch;
use crate::network::Network;
use crate::proto::{
    self, DataLocation, DataType, Dimension, Entry, Graph, Opset, Shape, Size, TensorType, Type, TypeKind,
    ValueInfo,
};
use crate::randomness;
use crate::tensor::{FLOAT32, code_of};

/// The name of an exported model's file.
pub const FILE: &str = "model.onnx";
/// The name of the file that holds the tensors of a model that is too large for one.
pub const DATA_FILE: &str = "model.onnx.data";
/// Smaller tensors stay in the model's file, as shapes must.
const LARGE_BYTES: usize = 1024;
/// Old enough for any runtime of the last years.
const OPSET: i64 = 13;
const IR_VERSION: i64 = 7;
/// The first that can split strings, with its version of the format.
const TEXT_OPSET: i64 = 20;
const TEXT_IR_VERSION: i64 = 9;
const ML_OPSET: i64 = 2;
/// The name of the size that a served model leaves open.
const BATCH: &str = "batch";

/// What a column of a table holds.
#[derive(Clone, Copy, PartialEq)]
pub enum ColumnKind {
    /// A `float64`.
    Number,
    /// A string.
    Text,
    /// Strings, padded with empty ones.
    List,
}

/// A model on its way to a file. Its weights are given by name, laid out as the file is to have them.
pub struct Export {
    model: proto::Model,
}

impl Export {
    /// A model of opset 13 that has these weights, and no nodes yet.
    pub fn new(weights: &[(String, Tensor)]) -> Result<Self> {
        let initializer = |(name, tensor): &(String, Tensor)| {
            Ok(proto::Tensor::floats(name, tensor.shape(), tensor.as_slice()?))
        };
        let initializers = weights.iter().map(initializer).collect::<Result<_>>()?;
        let model = proto::Model {
            ir_version: IR_VERSION,
            producer_name: "oarlock".to_owned(),
            producer_version: env!("CARGO_PKG_VERSION").to_owned(),
            opset_import: vec![Opset { domain: String::new(), version: OPSET }],
            graph: Graph { name: "oarlock".to_owned(), initializer: initializers, ..Graph::default() },
            ..proto::Model::default()
        };
        Ok(Self { model })
    }

    /// An imported model with these values for its weights, in evaluation mode.
    pub fn of(network: &Network, weights: &[(String, Tensor)]) -> Self {
        let mut model = network.model.clone();
        let graph = &mut model.graph;
        let values: HashMap<_, _> = weights.iter().map(|(name, tensor)| (name, tensor)).collect();
        for tensor in &mut graph.initializer {
            if let Some(values) = values.get(&tensor.name) {
                tensor.raw_data = Bytes::copy_from_slice(values.as_bytes());
            }
        }
        leave_training_mode(graph);
        if network.has_own_loss() {
            crate::outputs::drop_loss(graph);
        }
        if network.batch == Batch::Relaxed {
            graph.value_info.iter_mut().for_each(|value| value.r#type = None);
            let is_input = |name: &str| network.inputs().iter().any(|input| input.name == name);
            let inputs = graph.input.iter_mut().filter(|input| is_input(&input.name));
            for dim in inputs.chain(&mut graph.output).filter_map(|value| value.dims_mut().first_mut()) {
                dim.value = Some(Size::DimParam(BATCH.to_owned()));
            }
        }
        Self { model }
    }

    /// Whether the model has this input. One that only its loss read is gone.
    pub fn has_input(&self, name: &str) -> bool {
        self.model.graph.input.iter().any(|input| input.name == name)
    }

    /// A builder of nodes for this model, whose names start with `prefix`.
    pub fn builder(&self, prefix: &str) -> Builder {
        Builder::new(&self.model.graph, prefix)
    }

    /// Declares an input of `float32` that has these dimensions for each row.
    pub fn add_input(&mut self, name: &str, dims: &[usize]) {
        self.model.graph.input.push(rows(name, dims));
    }

    /// Declares an input for one column, under its name or, if that is taken, a like one, which it gives.
    /// A row has one value, or for a list any number.
    pub fn add_column(&mut self, name: &str, kind: ColumnKind, taken: &mut HashSet<String>) -> String {
        let name = fresh(taken, name);
        let mut input = rows(&name, &[1]);
        if let (ColumnKind::List, [_, length]) = (kind, &mut *input.dims_mut()) {
            length.value = Some(Size::DimParam(format!("{name} length")));
        }
        let dtype = if kind == ColumnKind::Number { DataType::Double } else { DataType::String };
        input.tensor_type_mut().into_iter().for_each(|ty| ty.elem_type = dtype.into());
        self.model.graph.input.push(input);
        name
    }

    /// Adds the builder's nodes. The last one's result becomes an output, declared as an input would be.
    pub fn add_output(&mut self, name: &str, dims: &[usize], mut builder: Builder) -> Result<()> {
        builder.nodes.last_mut().context("no node makes the output")?.output = vec![name.to_owned()];
        if builder.nodes.iter().any(|node| node.op_type == "StringSplit") {
            (self.model.opset_import[0].version, self.model.ir_version) = (TEXT_OPSET, TEXT_IR_VERSION);
        }
        if builder.nodes.iter().any(|node| node.domain == ML_DOMAIN) {
            self.model.opset_import.push(Opset { domain: ML_DOMAIN.to_owned(), version: ML_OPSET });
        }
        self.model.graph.node.append(&mut builder.nodes);
        self.model.graph.output.push(rows(name, dims));
        Ok(())
    }

    /// Puts the builder's nodes first, and has the model read their result `prepared` in place of `input`.
    pub fn prepare_input(&mut self, input: &str, prepared: &str, builder: Builder) {
        self.model.graph.visit_nodes(&mut |node| {
            node.input.iter_mut().filter(|name| *name == input).for_each(|name| prepared.clone_into(name));
        });
        self.model.graph.node.splice(..0, builder.nodes);
    }

    /// Passes the first output through the nodes that `finish` adds. It is given the value, and gives the new one.
    pub fn finish_output(&mut self, prefix: &str, finish: impl FnOnce(&mut Builder, &str) -> String) {
        let (output, mut builder) = (self.model.graph.first_output().to_owned(), self.builder(prefix));
        let unfinished = builder.fresh_name("input");
        self.model.graph.visit_nodes(&mut |node| {
            let names = node.input.iter_mut().chain(&mut node.output);
            names.filter(|name| **name == output).for_each(|name| name.clone_from(&unfinished));
        });
        let finished = finish(&mut builder, &unfinished);
        let made = builder.nodes.iter_mut().flat_map(|node| &mut node.output);
        made.filter(|name| **name == finished).for_each(|name| name.clone_from(&output));
        self.model.graph.node.append(&mut builder.nodes);
    }

    /// Changes the dtype with which an input or output is declared.
    pub fn declare(&mut self, name: &str, dtype: DType) {
        let Graph { input, output, value_info, .. } = &mut self.model.graph;
        for value in input.iter_mut().chain(output).chain(value_info).filter(|value| value.name == name) {
            value.tensor_type_mut().into_iter().for_each(|ty| ty.elem_type = code_of(dtype));
        }
    }

    /// Sets an entry of the model's metadata.
    pub fn annotate(&mut self, key: &str, value: String) {
        self.model.metadata_props.retain(|entry| entry.key != key);
        self.model.metadata_props.push(Entry { key: key.to_owned(), value });
    }

    /// The names and contents of its files: [`FILE`], after [`DATA_FILE`] if the model exceeds 2 GiB.
    pub fn into_files(self) -> Vec<(&'static str, Vec<u8>)> {
        into_files(self.model, limits::FILE_BYTES as usize)
    }
}

/// An `f32` value with these dimensions for each row.
fn rows(name: &str, dims: &[usize]) -> ValueInfo {
    let sizes = [Size::DimParam(BATCH.to_owned())]
        .into_iter()
        .chain(dims.iter().map(|&size| Size::DimValue(size as i64)));
    let dim = sizes.map(|size| Dimension { value: Some(size), ..Dimension::default() }).collect();
    let value = Some(TypeKind::TensorType(TensorType { elem_type: FLOAT32, shape: Some(Shape { dim }) }));
    ValueInfo {
        name: name.to_owned(),
        r#type: Some(Type { value, ..Type::default() }),
        ..ValueInfo::default()
    }
}

fn leave_training_mode(graph: &mut Graph) {
    randomness::take_means(graph);
    graph.visit_nodes(&mut |node| match node.op_type.as_str() {
        "Dropout" => node.input.truncate(2),
        "BatchNormalization" => {
            node.output.truncate(1);
            node.attribute.retain(|attribute| attribute.name != "training_mode");
        }
        _ => {}
    });
    let names = graph.names();
    graph.output.retain(|output| names.contains(&output.name));
    graph.value_info.retain(|value| names.contains(&value.name));
}

pub fn into_files(mut model: proto::Model, most_bytes: usize) -> Vec<(&'static str, Vec<u8>)> {
    if model.encoded_len() <= most_bytes {
        return vec![(FILE, model.encode_to_vec())];
    }
    let mut data = Vec::new();
    for tensor in model.graph.initializer.iter_mut().filter(|tensor| tensor.raw_data.len() >= LARGE_BYTES) {
        let (offset, length) = (data.len().to_string(), tensor.raw_data.len().to_string());
        let entries = [("location", DATA_FILE.to_owned()), ("offset", offset), ("length", length)];
        tensor.external_data =
            entries.into_iter().map(|(key, value)| Entry { key: key.to_owned(), value }).collect();
        tensor.set_data_location(DataLocation::External);
        data.extend_from_slice(&std::mem::take(&mut tensor.raw_data));
    }
    vec![(DATA_FILE, data), (FILE, model.encode_to_vec())]
}
