//! Making nodes for a graph, under names that it does not have yet.

use std::collections::HashSet;

use oarlock_engine::DType;
use prost::bytes::Bytes;

use crate::graph::fresh;
use crate::proto::{Attribute, AttributeType, Graph, Node, Tensor};
use crate::tensor::code_of;

/// The operators for classical machine learning.
pub(crate) const ML_DOMAIN: &str = "ai.onnx.ml";

/// A list of new nodes. Each method adds one, and gives the name of its output.
pub struct Builder {
    pub(crate) nodes: Vec<Node>,
    taken: HashSet<String>,
    prefix: String,
}

impl Builder {
    /// Names what it makes after `prefix`, and unlike anything in `graph`.
    pub(crate) fn new(graph: &Graph, prefix: &str) -> Self {
        let mut taken = graph.names();
        taken.extend(graph.node.iter().map(|node| node.name.clone()));
        Self { nodes: Vec::new(), taken, prefix: prefix.to_owned() }
    }

    pub(crate) fn fresh_name(&mut self, stem: &str) -> String {
        fresh(&mut self.taken, &format!("{}/{stem}", self.prefix))
    }

    fn add(&mut self, op: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        let name = self.fresh_name(op);
        self.nodes.push(Node {
            op_type: op.to_owned(),
            input: inputs.iter().map(|&input| input.to_owned()).collect(),
            output: vec![name.clone()],
            name: name.clone(),
            attribute: attributes,
            ..Node::default()
        });
        name
    }

    /// An op without attributes.
    pub fn op(&mut self, op: &str, inputs: &[&str]) -> String {
        self.add(op, inputs, Vec::new())
    }

    /// An op with one attribute, which is a whole number.
    pub fn op_with(&mut self, op: &str, inputs: &[&str], attribute: &str, value: i64) -> String {
        self.add(op, inputs, vec![Attribute { i: Some(value), ..named(attribute, AttributeType::Int) }])
    }

    /// `value` as another dtype.
    pub fn cast(&mut self, value: &str, dtype: DType) -> String {
        self.op_with("Cast", &[value], "to", code_of(dtype).into())
    }

    /// A constant vector of `int64`.
    pub fn ints(&mut self, values: &[i64]) -> String {
        self.add(
            "Constant",
            &[],
            vec![Attribute { ints: values.to_vec(), ..named("value_ints", AttributeType::Ints) }],
        )
    }

    /// A constant of `float32`. It is a node, since an initializer would train if the model were imported.
    pub fn constant(&mut self, shape: &[usize], values: &[f32]) -> String {
        self.tensor(Tensor::floats("", shape, values))
    }

    /// A constant of `float64`.
    pub fn doubles(&mut self, shape: &[usize], values: &[f64]) -> String {
        let (data_type, raw_data) = (code_of(DType::F64), bytemuck::cast_slice(values).to_vec().into());
        self.tensor(Tensor { data_type, raw_data, ..Tensor::floats("", shape, &[]) })
    }

    /// A constant string.
    pub fn text(&mut self, text: &str) -> String {
        self.op_with_text("Constant", &[], "value_string", text)
    }

    /// An op with one attribute, which is a string.
    pub fn op_with_text(&mut self, op: &str, inputs: &[&str], attribute: &str, text: &str) -> String {
        self.add(
            op,
            inputs,
            vec![Attribute { s: Some(text.to_owned().into()), ..named(attribute, AttributeType::String) }],
        )
    }

    /// The parts of each string, along a new last axis. Without a `delimiter` they are split at blanks.
    pub fn split_text(&mut self, strings: &str, delimiter: Option<&str>) -> String {
        let parts = match delimiter {
            Some(delimiter) => self.op_with_text("StringSplit", &[strings], "delimiter", delimiter),
            None => self.op("StringSplit", &[strings]),
        };
        let counts = self.fresh_name("counts");
        self.nodes.last_mut().into_iter().for_each(|node| node.output.push(counts.clone()));
        parts
    }

    /// The code of each string, or 0. The texts must differ.
    pub fn look_up_text(&mut self, strings: &str, entries: Vec<(String, i64)>) -> String {
        let (strings_of, codes) = entries.into_iter().map(|(text, code)| (Bytes::from(text), code)).unzip();
        self.look_up(
            strings,
            Attribute { strings: strings_of, ..named("keys_strings", AttributeType::Strings) },
            codes,
        )
    }

    /// The position of each `float32` among `keys`, from 1, or 0.
    pub fn look_up_number(&mut self, numbers: &str, keys: Vec<f32>) -> String {
        let codes = (1..=keys.len() as i64).collect();
        self.look_up(
            numbers,
            Attribute { floats: keys, ..named("keys_floats", AttributeType::Floats) },
            codes,
        )
    }

    fn look_up(&mut self, values: &str, keys: Attribute, codes: Vec<i64>) -> String {
        let codes = Attribute { ints: codes, ..named("values_int64s", AttributeType::Ints) };
        let default = Attribute { i: Some(0), ..named("default_int64", AttributeType::Int) };
        let found = self.add("LabelEncoder", &[values], vec![keys, codes, default]);
        self.nodes.last_mut().into_iter().for_each(|node| node.domain = ML_DOMAIN.to_owned());
        found
    }

    fn tensor(&mut self, tensor: Tensor) -> String {
        let tensor = Some(Box::new(tensor));
        self.add("Constant", &[], vec![Attribute { t: tensor, ..named("value", AttributeType::Tensor) }])
    }
}

fn named(name: &str, kind: AttributeType) -> Attribute {
    Attribute { name: name.to_owned(), r#type: kind.into(), ..Attribute::default() }
}
