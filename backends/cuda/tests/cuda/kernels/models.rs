//! Models as people write or export them, and a way to train any for a few steps.

use anyhow::{Result, ensure};
use oarlock_engine::{
    DType, Feed, Init, Ops, Optimizer, Precision, Program, Runtime, RuntimeBuilder, Tensor, TrainStep,
    Training, Var, VarType,
};
use oarlock_tests::values::{floats, tensor};

/// Makes the logits of some classes from `x`.
pub type Model<'a> = &'a dyn Fn(&mut Program, Var) -> Result<Var>;

fn parameter(program: &mut Program, dims: &[usize]) -> Result<Var> {
    program.parameter(&format!("p{}", program.parameters().count()), dims, Init::GlorotUniform)
}

fn last_dimension(program: &Program, x: Var) -> Result<usize> {
    Ok(program.var_type(x)?.dims().last().copied().unwrap_or(1))
}

pub fn linear(program: &mut Program, x: Var, outputs: usize) -> Result<Var> {
    let inputs = last_dimension(program, x)?;
    let (weight, bias) = (parameter(program, &[outputs, inputs])?, parameter(program, &[outputs])?);
    program.matmul_transposed(x, weight, [false, true]).and_then(|y| program.add(y, bias))
}

pub fn mlp(program: &mut Program, mut x: Var, hidden: &[usize], outputs: usize) -> Result<Var> {
    for &width in hidden {
        x = linear(program, x, width).and_then(|x| program.relu(x))?;
    }
    linear(program, x, outputs)
}

/// So that what follows has a gradient to find.
pub fn scaled(program: &mut Program, x: Var) -> Result<Var> {
    let scale = last_dimension(program, x).and_then(|width| parameter(program, &[width]))?;
    program.mul(x, scale)
}

pub fn layer_norm(program: &mut Program, x: Var) -> Result<Var> {
    let shift = last_dimension(program, x).and_then(|width| parameter(program, &[width]))?;
    program.layer_norm(x, -1, 1e-5).and_then(|x| scaled(program, x)).and_then(|x| program.add(x, shift))
}

/// PyTorch's, from the packed projections `[positions, 3 * width]` on. With `is_masked` it hides later positions,
/// and those whose first number is small, and has dropout.
pub fn attention(program: &mut Program, packed: Var, heads: usize, is_masked: bool) -> Result<Var> {
    let dims = program.var_type(packed)?.dims().to_vec();
    let (positions, width) = (dims[0], dims[1] / 3);
    let apart =
        program.reshape(packed, &[positions, 3, width]).and_then(|x| program.transpose(x, &[0, 2, 1, 3]))?;
    let mut parts = program.split(apart, 1, &[1; 3])?;
    for part in &mut parts {
        *part = program.reshape(*part, &[positions, heads, width / heads])?;
        *part = program.transpose(*part, &[0, 2, 1, 3])?;
    }
    let factor = ((width / heads) as f32).powf(-0.25);
    let keys = program.transpose(parts[1], &[0, 1, 3, 2]).and_then(|keys| program.scale(keys, factor))?;
    let mut scores = program.scale(parts[0], factor).and_then(|queries| program.matmul(queries, keys))?;
    if is_masked {
        let later = |index| if index % positions > index / positions { f32::NEG_INFINITY } else { 0.0 };
        let later = program.constant(&tensor(&[positions, positions], later))?;
        let [limit, hidden] = [-0.01f32, -30.0].map(|value| program.constant(&Tensor::scalar(value)));
        let firsts =
            program.slice(packed, 2, 0, 1, 1).and_then(|x| program.reshape(x, &[1, 1, positions]))?;
        let is_padding = program.less(firsts, limit?)?;
        scores = program.select(is_padding, hidden?, scores).and_then(|scores| program.add(scores, later))?;
    }
    let shares = program.softmax(scores, -1)?;
    let shares = program.dropout(shares, if is_masked { 0.1 } else { 0.0 })?;
    let mixed = program.matmul(shares, parts[2]).and_then(|x| program.transpose(x, &[0, 2, 1, 3]))?;
    program.reshape(mixed, &[positions, width])
}

/// PyTorch's `TransformerEncoderLayer`.
pub fn encoder(program: &mut Program, x: Var, heads: usize) -> Result<Var> {
    let width = last_dimension(program, x)?;
    let mixed = linear(program, x, 3 * width).and_then(|packed| attention(program, packed, heads, false))?;
    let x =
        linear(program, mixed, width).and_then(|y| program.add(x, y)).and_then(|x| layer_norm(program, x))?;
    mlp(program, x, &[4 * width], width).and_then(|y| program.add(x, y)).and_then(|x| layer_norm(program, x))
}

pub struct Trainer {
    pub runtime: Runtime,
    pub step: TrainStep,
    dims: Vec<usize>,
    parameters: Vec<(String, Tensor)>,
}

impl Trainer {
    /// `dims` are those of a row of `x`.
    pub fn new(
        builder: RuntimeBuilder,
        dims: &[usize],
        model: Model<'_>,
        precision: Precision,
    ) -> Result<Self> {
        let mut runtime = builder.build()?;
        let mut program = runtime.program();
        let x = program.input("x", VarType::rows(DType::F32, dims))?;
        let label = program.input("label", VarType::rows(DType::I64, []))?;
        let logits = model(&mut program, x)?;
        let logits = program.reshape(logits, &[program.var_type(logits)?.width()])?;
        let training = Training::new(program.cross_entropy(logits, label)?, Optimizer::sgd(0.5));
        let step = runtime.compile_training(&program, &training.precision(precision))?;
        let parameters = program.parameters().map(|name| Ok((name.into(), runtime.parameter(name)?)));
        Ok(Self { parameters: parameters.collect::<Result<_>>()?, runtime, step, dims: dims.into() })
    }

    pub fn with_feed<T>(
        &mut self,
        rows: usize,
        act: impl FnOnce(&mut Self, &Feed<'_>) -> Result<T>,
    ) -> Result<T> {
        let x =
            tensor(&[&[rows], &self.dims[..]].concat(), |index| (index * index % 1009) as f32 / 252.0 - 2.0);
        let labels = Tensor::vector((0..rows as i64).map(|row| row % 2).collect());
        act(self, &Feed::new().with("x", &x).with("label", &labels))
    }

    pub fn train(&mut self, rows: usize) -> Result<()> {
        self.with_feed(rows, |own, feed| own.step.run(&mut own.runtime, feed, &[]).map(drop))
    }

    /// `tolerance` is a share of how far each parameter has moved.
    pub fn compare(&self, expected: &Self, tolerance: f32) -> Result<()> {
        for (name, start) in &self.parameters {
            let (found, expected) = (self.runtime.parameter(name)?, expected.runtime.parameter(name)?);
            let (error, movement) = (distance(&found, &expected), distance(start, &expected));
            ensure!(
                movement > 0.0 && error <= tolerance * movement,
                "`{name}` is off by {error} of {movement}"
            );
        }
        Ok(())
    }
}

pub fn distance(a: &Tensor, b: &Tensor) -> f32 {
    floats(a).iter().zip(floats(b)).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt()
}
