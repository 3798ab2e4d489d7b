//! Small classifiers with seeded data, for comparing ways to train.

use anyhow::Result;
use oarlock_engine::{
    DType, Feed, Init, Lod, Ops, Place, Pooling, Program, Runtime, RuntimeBuilder, Tensor, Training, Var,
    VarType,
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::values::{floats, tensor};

/// A classifier of the input `x`, whose classes are the input `label`.
#[derive(Clone, Copy, Debug)]
pub enum Model {
    /// Layers of these widths, from the inputs to the classes, with tanh between them.
    Mlp(&'static [usize]),
    /// The mean of each row's word vectors, and a layer on top.
    BagOfWords,
}

/// A [`Model`]'s inputs.
#[derive(Debug)]
pub struct Data {
    x: Tensor,
    labels: Tensor,
}

impl Data {
    /// All of the rows.
    pub fn feed(&self) -> Feed<'_> {
        Feed::new().with("x", &self.x).with("label", &self.labels)
    }
}

/// What a few steps of training gave.
#[derive(Debug, PartialEq)]
pub struct Trained {
    /// The loss of each update.
    pub losses: Vec<f64>,
    /// Every parameter's elements, one after another.
    pub weights: Vec<f32>,
}

impl Model {
    /// An MLP whose widths suit no vector size.
    pub const SMALL_MLP: Self = Self::Mlp(&[13, 37, 21, 5]);
    const WORDS: usize = 50;

    fn widths(self) -> &'static [usize] {
        match self {
            Self::Mlp(widths) => widths,
            Self::BagOfWords => &[9, 3],
        }
    }

    /// Adds the model, with `activation` between the layers, and returns its loss.
    pub fn build_with(
        self,
        program: &mut Program,
        activation: impl Fn(&mut Program, Var) -> Result<Var>,
    ) -> Result<Var> {
        let widths = self.widths();
        let mut x = if let Self::BagOfWords = self {
            let words = program.input("x", VarType::sequences(DType::I64, []))?;
            let table = program.parameter("table", [Self::WORDS, widths[0]], Init::Uniform(0.5))?;
            let vectors = program.embedding(table, words)?;
            program.sequence_pool(vectors, Pooling::Mean)?
        } else {
            program.input("x", VarType::rows(DType::F32, [widths[0]]))?
        };
        for (layer, shape) in widths.windows(2).enumerate() {
            let weight = program.parameter(&format!("w{layer}"), shape, Init::GlorotUniform)?;
            let bias = program.parameter(&format!("b{layer}"), [shape[1]], Init::Uniform(0.1))?;
            x = if layer > 0 { activation(program, x)? } else { x };
            x = program.linear(x, weight, bias)?;
        }
        program.name(x, "logits")?;
        let labels = program.input("label", VarType::rows(DType::I64, []))?;
        program.cross_entropy(x, labels)
    }

    /// Adds the model, and returns its loss.
    pub fn build(self, program: &mut Program) -> Result<Var> {
        self.build_with(program, Ops::tanh)
    }

    /// The same random rows every time. Some bags of words are empty.
    pub fn data(self, rows: usize) -> Result<Data> {
        let (mut random, widths) = (ChaCha8Rng::seed_from_u64(7), self.widths());
        let x = if let Self::BagOfWords = self {
            let lod = Lod::from_lengths((0..rows).map(|_| random.random_range(0..6)));
            let words = (0..lod.rows()).map(|_| random.random_range(0..Self::WORDS as i64));
            Tensor::vector(words.collect()).with_lod(lod)?
        } else {
            tensor(&[rows, widths[0]], |_| random.random_range(-1.0..1.0))
        };
        let labels = (0..rows).map(|_| random.random_range(0..widths[widths.len() - 1] as i64));
        Ok(Data { x, labels: Tensor::vector(labels.collect()) })
    }

    /// Trains on consecutive batches of these sizes, and flushes at the last.
    pub fn train(
        self,
        builder: RuntimeBuilder,
        batches: &[usize],
        training: impl FnOnce(Var) -> Training,
    ) -> Result<Trained> {
        self.train_with(builder, batches, |program| self.build(program).map(training))
    }

    /// Like [`train`](Self::train), for a variant of the model that `build` adds.
    pub fn train_with(
        self,
        builder: RuntimeBuilder,
        batches: &[usize],
        build: impl FnOnce(&mut Program) -> Result<Training>,
    ) -> Result<Trained> {
        let mut runtime = builder.build()?;
        let mut program = runtime.program();
        let training = build(&mut program)?;
        let mut step = runtime.compile_training(&program, &training)?;
        let (data, mut start, mut losses) = (self.data(batches.iter().sum())?, 0, Vec::new());
        for (index, rows) in batches.iter().enumerate() {
            let feed = data.feed().range(start..start + rows);
            let outcome = if index + 1 == batches.len() {
                step.run_and_flush(&mut runtime, &feed, &[])?
            } else {
                step.run(&mut runtime, &feed, &[])?
            };
            losses.extend(outcome.update().map(|update| update.loss));
            start += rows;
        }
        Ok(Trained { losses, weights: agreed_weights(&mut runtime, &program)? })
    }
}

/// Every parameter's elements, after asserting that all places hold the same bits.
pub fn agreed_weights(runtime: &mut Runtime, program: &Program) -> Result<Vec<f32>> {
    let mut weights = Vec::new();
    for name in program.parameters() {
        let first = runtime.parameter(name)?;
        for place in Place::all(runtime.places()) {
            let copy = runtime.local_scope(place)?.get(name)?;
            assert!(copy.tensor()?.as_bytes() == first.as_bytes(), "`{name}` differs on {place}");
        }
        weights.extend(floats(&first));
    }
    Ok(weights)
}
