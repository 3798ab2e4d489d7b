//! Small models of odd sizes, which between them use every compute op, forwards and backwards.

use anyhow::{Result, ensure};
use oarlock_engine::{
    Compression, DType, Feed, Init, Lod, Ops, Optimizer, Pooling, Program, Runtime, Strategy, Tensor,
    Training, Var, VarType,
};
use rand::Rng;

use super::{Report, Rig};

/// Enough for a CUDA graph to be captured and replayed, with merged steps too.
const STEPS: usize = 6;
pub(super) const FEATURES: usize = 13;
/// A program whose rows meet is built for one size of batch.
pub(super) const MEETING_ROWS: usize = 13;
const TABLE_ROWS: usize = 301;
const LOSS_TOLERANCE: f64 = 1e-4;
/// As a share of how far a parameter has moved.
const PARAMETER_TOLERANCE: f64 = 2e-3;
/// Large, so that a gradient near 0 does not make a whole step of a rounding error.
const EPSILON: f64 = 1e-3;

pub(super) struct Case {
    pub name: &'static str,
    pub rows: usize,
    pub loss: fn(&mut Net) -> Result<Var>,
    pub training: fn(Var) -> Training,
}

pub(super) const CASES: &[Case] = &[
    Case {
        name: "products, relu, cross-entropy, SGD",
        rows: 37,
        loss: |net| net.classifier(&[67, 5], Program::relu),
        training: |loss| Training::new(loss, Optimizer::sgd(0.5).weight_decay(0.01)),
    },
    Case {
        name: "tanh, many rows, momentum, the reduce strategy",
        rows: 1237,
        loss: |net| net.classifier(&[7, 3], Program::tanh),
        training: |loss| Training::new(loss, Optimizer::sgd(0.5).momentum(0.9)).strategy(Strategy::Reduce),
    },
    Case {
        name: "sigmoid, many classes, a single row, AdamW, clipping",
        rows: 1,
        loss: |net| net.classifier(&[9, 1031], Program::sigmoid),
        training: |loss| Training::new(loss, Optimizer::adamw(0.05).epsilon(EPSILON)).clip_norm(0.1),
    },
    Case {
        name: "many parameters, Adam, merged steps",
        rows: 5,
        loss: |net| net.classifier(&[3; 26], Program::tanh),
        training: |loss| {
            Training::new(loss, Optimizer::adam(0.01).epsilon(EPSILON).weight_decay(0.1))
                .merge_steps(2)
                .clip_norm(9.0)
        },
    },
    Case {
        name: "arithmetic, sums, transposes, squared error, Adagrad",
        rows: 19,
        loss: Net::arithmetic,
        training: |loss| Training::new(loss, Optimizer::adagrad(0.05).epsilon(EPSILON)).fuse(false),
    },
    Case {
        name: "embeddings, pooling, binary cross-entropy, sparse Adam",
        rows: 211,
        loss: Net::bag_of_words,
        training: |loss| Training::new(loss, Optimizer::adam(0.05).epsilon(EPSILON)).clip_norm(1.0),
    },
    Case {
        name: "lazy sparse momentum, merged steps, the reduce strategy",
        rows: 7,
        loss: Net::bag_of_words,
        training: |loss| {
            Training::new(loss, Optimizer::sgd(0.5).momentum(0.9).lazy(true))
                .merge_steps(2)
                .strategy(Strategy::Reduce)
        },
    },
    Case {
        name: "sparse gradients made dense",
        rows: 23,
        loss: Net::tied_table,
        training: |loss| Training::new(loss, Optimizer::sgd(0.5)),
    },
    Case {
        name: "attention, normalisation, dropout, moving data",
        rows: 43,
        loss: Net::attention,
        training: |loss| Training::new(loss, Optimizer::sgd(0.1)),
    },
    Case {
        name: "convolution, transposed convolution, pooling",
        rows: 11,
        loss: Net::convolutions,
        training: |loss| Training::new(loss, Optimizer::sgd(0.05)),
    },
    Case {
        name: "recurrent layers",
        rows: 29,
        loss: Net::recurrences,
        training: |loss| Training::new(loss, Optimizer::sgd(0.3)),
    },
    Case {
        name: "broadcasting, functions, masks, integers",
        rows: 31,
        loss: Net::functions,
        training: |loss| Training::new(loss, Optimizer::sgd(0.1)),
    },
    Case {
        name: "rows that meet",
        rows: MEETING_ROWS,
        loss: Net::in_batch_negatives,
        training: |loss| Training::new(loss, Optimizer::sgd(0.1)),
    },
    Case {
        name: "gathers and scatters by data, sorting, running sums, noise",
        rows: 17,
        loss: Net::positions,
        training: |loss| Training::new(loss, Optimizer::sgd(0.1)),
    },
    Case {
        name: "top-k gradient compression",
        rows: 29,
        loss: |net| net.classifier(&[41, 3], Program::tanh),
        training: |loss| {
            let compression = Compression::top_k(0.9).dense_updates(1).ramp_updates(4).min_elements(100);
            Training::new(loss, Optimizer::sgd(0.1).momentum(0.9).weight_decay(0.01)).compress(compression)
        },
    },
];

/// A program being built, with an input of every kind.
pub(super) struct Net {
    pub program: Program,
    /// Keeps the cases' parameters apart.
    prefix: String,
    parameters: Vec<String>,
    pub x: Var,
    pub class: Var,
    fraction: Var,
    words: Var,
}

impl Net {
    /// A name for a value that training changes.
    pub fn next_name(&mut self) -> String {
        let name = format!("{}.{}", self.prefix, self.parameters.len());
        self.parameters.push(name.clone());
        name
    }

    pub fn parameter(&mut self, shape: &[usize]) -> Result<Var> {
        let name = self.next_name();
        self.program.parameter(&name, shape, Init::Uniform(0.7))
    }

    pub fn classifier(
        &mut self,
        widths: &[usize],
        activate: fn(&mut Program, Var) -> Result<Var>,
    ) -> Result<Var> {
        let (mut value, mut inputs) = (self.x, FEATURES);
        for &outputs in widths {
            if value != self.x {
                value = activate(&mut self.program, value)?;
            }
            let (weight, bias) = (self.parameter(&[inputs, outputs])?, self.parameter(&[outputs])?);
            (value, inputs) = (self.program.linear(value, weight, bias)?, outputs);
        }
        self.program.cross_entropy(value, self.class)
    }

    fn arithmetic(&mut self) -> Result<Var> {
        let (left, right) = (self.parameter(&[5, FEATURES])?, self.parameter(&[FEATURES, 5])?);
        let (gains, program) = (self.parameter(&[FEATURES])?, &mut self.program);
        let square = program.matmul_transposed(left, right, [true, true])?;
        let offsets = program.sum_rows(square)?;
        let mixed = program.matmul_transposed(self.x, square, [false, true])?;
        let gained = program.mul(mixed, gains)?;
        let shifted = program.sub(gained, offsets)?;
        let sums = program.sum_columns(shifted)?;
        let factors = program.scale(sums, 0.05)?;
        let scaled = program.scale_rows(gained, factors)?;
        program.squared_error(scaled, self.x)
    }

    fn pooled(&mut self, table: Var, pooling: Pooling) -> Result<Var> {
        let entries = self.program.embedding(table, self.words)?;
        self.program.sequence_pool(entries, pooling)
    }

    fn bag_of_words(&mut self) -> Result<Var> {
        let (table, weight) = (self.parameter(&[TABLE_ROWS, 7])?, self.parameter(&[7, 1])?);
        let (sums, means) = (self.pooled(table, Pooling::Sum)?, self.pooled(table, Pooling::Mean)?);
        let both = self.program.add(sums, means)?;
        let logits = self.program.matmul(both, weight)?;
        self.program.binary_cross_entropy(logits, self.fraction)
    }

    fn tied_table(&mut self) -> Result<Var> {
        let table = self.parameter(&[TABLE_ROWS, 3])?;
        let squashed = self.program.tanh(table)?;
        let (first, second) = (self.pooled(table, Pooling::Sum)?, self.pooled(squashed, Pooling::Mean)?);
        let both = self.program.add(first, second)?;
        let logits = self.program.matmul_transposed(both, table, [false, true])?;
        self.program.cross_entropy(logits, self.class)
    }
}

type Batch = [(&'static str, Tensor); 5];

fn random_batch(random: &mut impl Rng, rows: usize) -> Result<Batch> {
    let mut floats =
        |count: usize, low: f32| (0..count).map(|_| random.random_range(low..1.0)).collect::<Vec<_>>();
    let (x, fractions) = (Tensor::new([rows, FEATURES], floats(rows * FEATURES, -1.0))?, floats(rows, 0.0));
    // Some rows are masked, but never the first.
    let weights =
        floats(rows, -0.2).into_iter().enumerate().map(|(row, x)| if row == 0 { 1.0 } else { x.max(0.0) });
    let weights = Tensor::vector::<f32>(weights.collect());
    let lod = Lod::from_lengths((0..rows).map(|_| random.random_range(0..6)));
    let mut ids = |count: usize, end: usize| {
        Tensor::vector((0..count).map(|_| random.random_range(0..end as i64)).collect())
    };
    let (classes, words) = (ids(rows, 3), ids(lod.rows(), TABLE_ROWS).with_lod(lod)?);
    Ok([
        ("x", x),
        ("class", classes),
        ("fraction", Tensor::vector(fractions)),
        ("words", words),
        ("weight", weights),
    ])
}

struct Trained {
    losses: Vec<f64>,
    /// Each parameter's name, and its values before and after.
    parameters: Vec<(String, Tensor, Tensor)>,
}

fn train(runtime: &mut Runtime, case: &Case, number: usize, batches: &[Batch]) -> Result<Trained> {
    let mut program = runtime.program();
    let weights = program.input("weight", VarType::rows(DType::F32, []))?;
    let mut net = Net {
        x: program.input("x", VarType::rows(DType::F32, [FEATURES]))?,
        class: program.input("class", VarType::rows(DType::I64, []))?,
        fraction: program.input("fraction", VarType::rows(DType::F32, []))?,
        words: program.input("words", VarType::sequences(DType::I64, []))?,
        program,
        prefix: format!("case{number}"),
        parameters: Vec::new(),
    };
    let training = (case.training)((case.loss)(&mut net)?).name(&net.prefix);
    let training = if number.is_multiple_of(2) { training } else { training.row_weights(weights) };
    let mut step = runtime.compile_training(&net.program, &training)?;
    let before = net.parameters.iter().map(|name| runtime.parameter(name)).collect::<Result<Vec<_>>>()?;
    let mut losses = Vec::new();
    for batch in batches {
        let feed = batch.iter().fold(Feed::new(), |feed, (name, tensor)| feed.with(name, tensor));
        losses.extend(step.run(runtime, &feed, &[])?.update().map(|update| update.loss));
    }
    let changes = net
        .parameters
        .into_iter()
        .zip(before)
        .map(|(name, before)| Ok((name.clone(), before, runtime.parameter(&name)?)));
    Ok(Trained { losses, parameters: changes.collect::<Result<_>>()? })
}

fn distance(a: &Tensor, b: &Tensor) -> Result<f64> {
    let pairs = a.as_slice::<f32>()?.iter().zip(b.as_slice::<f32>()?);
    Ok(pairs.map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>().sqrt())
}

/// `number` is the case's own among all, and `slack` multiplies the tolerances.
pub(super) fn compare(rig: &mut Rig, case: &Case, number: usize, slack: f64) -> Result<()> {
    let batches = (0..STEPS).map(|_| random_batch(&mut rig.random, case.rows)).collect::<Result<Vec<_>>>()?;
    let (found, expected) =
        (train(&mut rig.tested, case, number, &batches)?, train(&mut rig.reference, case, number, &batches)?);
    for ((found, expected), update) in found.losses.iter().zip(&expected.losses).zip(1..) {
        ensure!(
            (found - expected).abs() <= slack * LOSS_TOLERANCE * expected,
            "update {update} has loss {found}, not {expected}"
        );
    }
    for ((name, _, found), (_, before, expected)) in found.parameters.iter().zip(&expected.parameters) {
        let (error, movement) = (distance(found, expected)?, distance(before, expected)?);
        ensure!(
            error <= slack * PARAMETER_TOLERANCE * movement,
            "`{name}` is off by {error:e} after moving {movement:e}"
        );
    }
    Ok(())
}

/// Each op runs on its own, since fusion would leave many kernels unused.
pub(super) fn verify(rig: &mut Rig, report: Report<'_>) -> Result<()> {
    let fuses = rig.tested.replace_op_fusion(false);
    let verified = CASES
        .iter()
        .zip(0..)
        .try_for_each(|(case, number)| report(case.name, compare(rig, case, number, 1.0)));
    rig.tested.replace_op_fusion(fuses);
    verified
}
