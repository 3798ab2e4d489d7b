//! What a rule is given: a node with the values of its inputs, and ways to read those and its attributes.

use std::collections::HashSet;

use anyhow::{Context, Result};

use super::number::Number;
use super::value::Value;
use crate::proto::Node;

pub struct Call<'a> {
    pub node: &'a Node,
    pub inputs: Vec<Option<Value>>,
    /// The names of the values that lead to the outputs that are being lowered.
    pub needed: &'a HashSet<&'a str>,
}

impl Call<'_> {
    /// The name of its first output, by which the reading knows a node.
    pub fn name(&self) -> &str {
        &self.node.output[0]
    }

    pub fn optional(&self, index: usize) -> Option<&Value> {
        self.inputs.get(index)?.as_ref()
    }

    pub fn input(&self, index: usize) -> Result<&Value> {
        self.optional(index).with_context(|| format!("its input {} is missing", index + 1))
    }

    /// All its inputs, of which there must be at least one.
    pub fn all_inputs(&self) -> Result<Vec<&Value>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// The elements of a constant input.
    pub fn numbers(&self, index: usize) -> Result<&[Number]> {
        Ok(&self.input(index)?.known()?.values)
    }

    /// A constant input of one element.
    pub fn number(&self, index: usize) -> Result<Option<Number>> {
        let single = |value: &Value| value.known().and(value.single().context("expected a single number"));
        self.optional(index).map(single).transpose()
    }

    /// Whole numbers that are an attribute in some opsets, and an input in others.
    pub fn list(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        match self.optional(index) {
            Some(value) => value.known()?.read(Number::int).map(Some),
            None => Ok(self.node.attribute(name).map(|attribute| attribute.ints.clone())),
        }
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.node.attribute(name).map(|attribute| attribute.i())
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.int(name).map_or(default, |value| value != 0)
    }

    pub fn float(&self, name: &str, default: f32) -> f32 {
        self.node.attribute(name).map_or(default, |attribute| attribute.f())
    }

    pub fn text(&self, name: &str) -> &[u8] {
        self.node.attribute(name).map_or(&[], |attribute| attribute.s())
    }

    /// Whether anything reads this output.
    pub fn wants(&self, output: usize) -> bool {
        self.node.output.get(output).is_some_and(|name| self.needed.contains(name.as_str()))
    }
}
