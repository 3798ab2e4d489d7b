//! One network of the tabular model.
//!
//! Adam moves every parameter at about the same pace. Where one should move faster or slower, it is multiplied by a
//! constant gain before it is used.

use std::collections::HashMap;

use anyhow::Result;
use oarlock_engine::{Activation, Init, Ops, Program, Var};
use oarlock_onnx::{Role, Weight};

use super::expansion::{Expansion, Inputs};

/// The values in an embedding's row.
const EMBEDDING_WIDTH: usize = 8;

pub struct Member<'a> {
    pub number: usize,
    pub expansion: &'a Expansion,
    pub hidden: &'a [usize],
    pub outputs: usize,
    pub dropout: f32,
}

impl Member<'_> {
    /// The name of one of its parameters.
    pub fn name(&self, part: &str) -> String {
        format!("member{}.{part}", self.number)
    }

    /// An input is scaled by 1 plus this times its parameter.
    pub fn scale_gain(&self) -> f32 {
        20.0
    }

    /// All the values that a row takes from the embedding.
    pub fn embedded_width(&self) -> usize {
        self.expansion.embedded.sources.len() * EMBEDDING_WIDTH
    }

    fn parameters(&self) -> Vec<(String, Vec<usize>, Init)> {
        let (inputs, rows) = (self.expansion.width(), self.expansion.embedded.rows);
        let spread = |inputs: usize| Init::Uniform((3.0 / inputs as f32).sqrt());
        let mut all = vec![
            ("scale".to_owned(), vec![inputs, 1], Init::Zeros),
            ("direct".to_owned(), vec![inputs, self.outputs], Init::Zeros),
        ];
        if rows > 0 {
            // A level that was seldom seen then stays close to one that never was.
            all.push(("embedding".to_owned(), vec![rows, EMBEDDING_WIDTH], Init::Zeros));
            all.push((
                "embedded".to_owned(),
                vec![self.embedded_width(), self.hidden[0]],
                spread(EMBEDDING_WIDTH),
            ));
        }
        let widths = [&[inputs], self.hidden, &[self.outputs]].concat();
        for (layer, &[inputs, outputs]) in widths.array_windows().enumerate() {
            let (weights, biases) = match layer {
                _ if layer == self.hidden.len() => (Init::Zeros, Init::Zeros),
                // The expansion's gain allows for the number of inputs.
                0 => (Init::Uniform(0.18), Init::Uniform(1.0)),
                _ => (spread(inputs), Init::Zeros),
            };
            all.push((format!("{layer}.weight"), vec![inputs, outputs], weights));
            all.push((format!("{layer}.bias"), vec![outputs], biases));
        }
        all
    }

    pub fn weights(&self) -> Vec<Weight> {
        let weight = |(part, shape, _): (String, _, _)| Weight {
            name: self.name(&part),
            shape,
            role: Role::Trained,
            transposed: false,
        };
        self.parameters().into_iter().map(weight).collect()
    }

    /// Adds the way to its logits.
    pub fn add(&self, program: &mut Program, inputs: &Inputs, priors: Var) -> Result<Var> {
        let mut own = HashMap::new();
        for (part, shape, init) in self.parameters() {
            own.insert(part.clone(), program.parameter(&self.name(&part), &shape[..], init)?);
        }
        let layer = |layer: usize| (own[&format!("{layer}.weight")], own[&format!("{layer}.bias")]);
        // Scaling the weights and not the rows spares the backward pass a product.
        let change = program.scale(own["scale"], self.scale_gain())?;
        let change = program.mul(change, inputs.gains)?;
        let scales = program.add(change, inputs.gains)?;
        let (weight, bias) = layer(0);
        let weight = program.mul(weight, scales)?;
        let mut value = program.linear(inputs.dense, weight, bias)?;
        if let Some(ids) = inputs.ids {
            let rows = program.embedding(own["embedding"], ids)?;
            let rows = program.reshape(rows, &[self.embedded_width()])?;
            let rows = program.scale(rows, self.expansion.gain())?;
            let more = program.matmul(rows, own["embedded"])?;
            value = program.add(value, more)?;
        }
        for (weight, bias) in (1..=self.hidden.len()).map(layer) {
            value = Activation::Silu.apply(program, value)?;
            if self.dropout > 0.0 {
                value = program.dropout(value, self.dropout)?;
            }
            value = program.linear(value, weight, bias)?;
        }
        let direct = program.mul(own["direct"], inputs.direct_gains)?;
        let direct = program.linear(inputs.dense, direct, priors)?;
        program.add(value, direct)
    }
}
