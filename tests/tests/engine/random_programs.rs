//! Seeded models, made of the kinds of ops that fusion looks for.

use anyhow::Result;
use oarlock_engine::{Activation, BatchNorm, DType, Init, Ops, Program, Var, VarType};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub const INPUT: [usize; 2] = [6, 16];
pub const IDS: usize = 50;

pub struct Model {
    pub loss: Var,
    /// The names of some values in between.
    pub named: Vec<String>,
}

struct Builder<'a> {
    program: &'a mut Program,
    random: ChaCha8Rng,
    /// All of them are `[rows, positions, width]`.
    values: Vec<Var>,
    parameters: usize,
}

/// With `mixes_rows`, the model may have batch norm.
pub fn build(program: &mut Program, seed: u64, mixes_rows: bool) -> Result<Model> {
    let x = program.input("x", VarType::rows(DType::F32, INPUT))?;
    let ids = program.input("ids", VarType::rows(DType::I64, [INPUT[0]]))?;
    let label = program.input("label", VarType::rows(DType::I64, []))?;
    let mut builder =
        Builder { program, random: ChaCha8Rng::seed_from_u64(seed), values: Vec::new(), parameters: 0 };
    let table = builder.parameter(&[IDS, INPUT[1]])?;
    let embedded = builder.program.embedding(table, ids)?;
    let mut last = builder.program.add(x, embedded)?;
    let mut named = Vec::new();
    for index in 0..builder.random.random_range(4..16) {
        builder.values.push(last);
        last = builder.layer(last, mixes_rows)?;
        named.push(format!("value{index}"));
        builder.program.name(last, &named[index])?;
    }
    let width = builder.dims(last)?.iter().product();
    let flat = builder.program.reshape(last, &[width])?;
    let logits = builder.linear(flat, 5)?;
    Ok(Model { loss: builder.program.cross_entropy(logits, label)?, named })
}

impl Builder<'_> {
    fn dims(&self, x: Var) -> Result<Vec<usize>> {
        Ok(self.program.var_type(x)?.dims().to_vec())
    }

    fn parameter(&mut self, dims: &[usize]) -> Result<Var> {
        self.parameters += 1;
        self.program.parameter(&format!("p{}", self.parameters), dims, Init::GlorotUniform)
    }

    fn linear(&mut self, x: Var, outputs: usize) -> Result<Var> {
        let (inputs, is_transposed) = (*self.dims(x)?.last().unwrap(), self.random.random());
        let weight = self.parameter(&if is_transposed { [outputs, inputs] } else { [inputs, outputs] })?;
        let (product, bias) =
            (self.program.matmul_transposed(x, weight, [false, is_transposed])?, self.parameter(&[outputs])?);
        if self.random.random_bool(0.8) { self.program.add(product, bias) } else { Ok(product) }
    }

    fn layer(&mut self, x: Var, mixes_rows: bool) -> Result<Var> {
        let [positions, width] = self.dims(x)?[..] else { unreachable!() };
        let alike: Vec<Var> = self
            .values
            .iter()
            .copied()
            .filter(|&other| self.dims(other).ok() == Some(vec![positions, width]))
            .collect();
        let other = *alike.choose(&mut self.random).unwrap();
        match self.random.random_range(0..14) {
            0..3 => {
                let outputs = *[1, 7, 16, 40, 96, 300].choose(&mut self.random).unwrap();
                let outputs = if positions > 16 { outputs.min(16) } else { outputs };
                let y = self.linear(x, outputs)?;
                if self.random.random() { self.program.relu(y) } else { Ok(y) }
            }
            3 => [Activation::Gelu, Activation::Tanh, Activation::Sigmoid, Activation::Relu]
                .choose(&mut self.random)
                .unwrap()
                .apply(self.program, x),
            4 => self.program.add(other, x),
            5 => self.program.tanh(other).and_then(|gate| self.program.mul(x, gate)),
            6 => {
                let (normal, scale) = (self.program.layer_norm(x, -1, 1e-3)?, self.parameter(&[width])?);
                // A softmax of a parameter is work that every place does alike.
                let scale = self.program.softmax(scale, 0)?;
                self.program.mul(normal, scale)
            }
            7 => self.program.dropout(x, 0.25),
            8 => self.attention(x, positions),
            9 => {
                let (start, step) = (
                    self.random.random_range(0..width as i64),
                    *[1, 1, 2, -1].choose(&mut self.random).unwrap(),
                );
                let part =
                    self.program.slice(x, 2, start, if step > 0 { i64::MAX } else { i64::MIN }, step)?;
                self.linear(part, 16)
            }
            10 => {
                let axes = [positions, 1, width];
                let mut order = [1, 2, 3];
                order.shuffle(&mut self.random);
                let spread = self.program.reshape(x, &axes)?;
                let turned = self.program.transpose(spread, &[&[0], &order[..]].concat())?;
                self.program
                    .reshape(turned, &if width <= 40 { [width, positions] } else { [positions, width] })
            }
            11 => {
                let (mean, is_less) =
                    (self.program.reduce_mean(x, &[1], true)?, self.program.less(x, other)?);
                self.program.select(is_less, x, mean)
            }
            12 if mixes_rows => {
                let (scale, shift) = (self.parameter(&[positions])?, self.parameter(&[positions])?);
                let mean =
                    self.program.buffer(&format!("mean{}", self.parameters), [positions], Init::Zeros)?;
                let variance = self.program.buffer(
                    &format!("variance{}", self.parameters),
                    [positions],
                    Init::Constant(1.0),
                )?;
                self.program.batch_norm(x, BatchNorm::new(scale, shift, mean, variance))
            }
            _ => self.program.concat(&[x, other], if width < 40 { 2 } else { 1 }),
        }
    }

    fn attention(&mut self, x: Var, positions: usize) -> Result<Var> {
        let (heads, width) = (2, 8);
        let all = self.linear(x, 3 * heads * width)?;
        let all = self.program.reshape(all, &[positions, 3, heads, width])?;
        let all = self.program.transpose(all, &[0, 2, 3, 1, 4])?;
        let parts = self.program.split(all, 1, &[1, 1, 1])?;
        let [queries, keys, values] =
            [0, 1, 2].map(|part| self.program.reshape(parts[part], &[heads, positions, width]));
        let keys = self.program.transpose(keys?, &[0, 1, 3, 2])?;
        let scores = self.program.matmul(queries?, keys)?;
        let weights = self.program.softmax(scores, -1)?;
        let mixed = self.program.matmul(weights, values?)?;
        let mixed = self.program.transpose(mixed, &[0, 2, 1, 3])?;
        self.program.reshape(mixed, &[positions, heads * width])
    }
}
