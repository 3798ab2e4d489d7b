//! Losses of a whole batch, and rows that meet.

use anyhow::Result;
use oarlock_engine::{
    BatchOps, DType, Feed, Init, Ops, Optimizer, Program, Runtime, RuntimeBuilder, Tensor, Training, Var,
    VarType,
};

use crate::{Backend, Outcome, assert_fails};

const ROWS: usize = 7;
const TOKENS: usize = 2;
const CLASSES: usize = 3;
const PENALTY: f64 = 0.1;

/// Rows of three numbers, each with two labels of which some are -1. The first two rows have no others.
struct Data {
    x: Tensor,
    labels: Tensor,
}

impl Data {
    fn new() -> Result<Self> {
        let x = Tensor::new([ROWS, 3], (0..ROWS * 3).map(|at| ((at * at) as f32).sin()).collect())?;
        let labels = vec![-1i64, -1, -1, -1, 2, 0, -1, 1, 1, 1, 0, -1, 2, 2];
        Ok(Self { x, labels: Tensor::new([ROWS, TOKENS], labels)? })
    }

    fn feed(&self) -> Feed<'_> {
        Feed::new().with("x", &self.x).with("labels", &self.labels)
    }

    /// Each row times a matrix of `TOKENS * CLASSES` columns.
    fn projected(&self, weight: &[f64]) -> Result<Vec<Vec<f64>>> {
        let width = TOKENS * CLASSES;
        let project = |row: &[f32]| {
            let column =
                |at: usize| (0..3).map(|inner| f64::from(row[inner]) * weight[inner * width + at]).sum();
            (0..width).map(column).collect()
        };
        Ok(self.x.as_slice::<f32>()?.chunks(3).map(project).collect())
    }
}

fn cross_entropy(logits: &[f64], label: usize) -> f64 {
    logits.iter().map(|logit| logit.exp()).sum::<f64>().ln() - logits[label]
}

struct Model {
    program: Program,
    weight: Var,
    projected: Var,
    labels: Var,
}

impl Model {
    fn new(runtime: &Runtime) -> Result<Self> {
        let mut program = runtime.program();
        let x = program.input("x", VarType::rows(DType::F32, [3]))?;
        let labels = program.input("labels", VarType::rows(DType::I64, [TOKENS]))?;
        let weight = program.parameter("weight", [3, TOKENS * CLASSES], Init::GlorotUniform)?;
        let projected = program.matmul(x, weight)?;
        Ok(Self { program, weight, projected, labels })
    }

    /// The mean over the unmasked tokens, the mean of the projections, and a penalty.
    fn token_loss(&mut self) -> Result<Var> {
        let program = &mut self.program;
        let zero = program.constant(&Tensor::scalar(0i64))?;
        let mask =
            program.less_or_equal(zero, self.labels).and_then(|flags| program.cast(flags, DType::F32))?;
        let logits = program.reshape(self.projected, &[TOKENS, CLASSES])?;
        let each =
            program.maximum(self.labels, zero).and_then(|labels| program.cross_entropy(logits, labels))?;
        let total = program.mul(each, mask).and_then(|kept| program.reduce_sum(kept, &[0, 1], false))?;
        let mean = program.reduce_sum(mask, &[0, 1], false).and_then(|count| program.div(total, count))?;
        let level = program.reduce_mean(self.projected, &[0, 1], false)?;
        let squares = program.mul(self.weight, self.weight)?;
        let penalty =
            program.reduce_sum(squares, &[0, 1], false).and_then(|it| program.scale(it, PENALTY as f32))?;
        program.add(mean, level).and_then(|sum| program.add(sum, penalty))
    }

    /// Each row must pick its own second half from those of all `rows` rows.
    fn in_batch_loss(&mut self, rows: usize) -> Result<Var> {
        let program = &mut self.program;
        let halves = program.split(self.projected, 1, &[CLASSES; 2])?;
        let all = program.all_rows(halves[1], rows)?;
        let scores = program.matmul_transposed(halves[0], all, [false, true])?;
        let own = program
            .constant(&Tensor::vector((0..rows as i64).collect()))
            .and_then(|it| program.own_rows(it))?;
        program.cross_entropy(scores, own)
    }
}

fn token_loss(data: &Data, weight: &[f64]) -> Result<f64> {
    let (projected, labels) = (data.projected(weight)?.concat(), data.labels.as_slice::<i64>()?);
    let tokens = projected.chunks(CLASSES).zip(labels).filter(|token| *token.1 >= 0);
    let losses: Vec<f64> = tokens.map(|(logits, &label)| cross_entropy(logits, label as usize)).collect();
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    Ok(mean(&losses) + mean(&projected) + PENALTY * weight.iter().map(|it| it * it).sum::<f64>())
}

fn in_batch_loss(data: &Data, weight: &[f64]) -> Result<f64> {
    let rows = data.projected(weight)?;
    let score = |a: &[f64], b: &[f64]| a.iter().zip(&b[CLASSES..]).map(|(a, b)| a * b).sum();
    let scores = |own: usize| rows.iter().map(|other| score(&rows[own], other)).collect::<Vec<f64>>();
    Ok((0..ROWS).map(|own| cross_entropy(&scores(own), own)).sum::<f64>() / ROWS as f64)
}

fn weight_of(runtime: &Runtime) -> Result<Vec<f64>> {
    Ok(runtime.parameter("weight")?.as_slice::<f32>()?.iter().map(|&value| value.into()).collect())
}

/// Checks an update at a rate of 1, which `train` makes and gives the loss of, against finite differences.
fn check_update(
    runtime: &mut Runtime,
    oracle: fn(&Data, &[f64]) -> Result<f64>,
    train: impl FnOnce(&mut Runtime) -> Result<f64>,
) -> Outcome {
    const STEP: f64 = 1e-5;
    let (data, before) = (Data::new()?, weight_of(runtime)?);
    let (found, expected) = (train(runtime)?, oracle(&data, &before)?);
    assert!((found - expected).abs() < 1e-5, "the loss is {found}, not {expected}");
    for (at, after) in weight_of(runtime)?.into_iter().enumerate() {
        let moved = |by: f64| {
            let mut weight = before.clone();
            weight[at] += by;
            oracle(&data, &weight)
        };
        let (found, expected) = (before[at] - after, (moved(STEP)? - moved(-STEP)?) / (2.0 * STEP));
        assert!((found - expected).abs() < 1e-5, "gradient {at} is {found}, not {expected}");
    }
    Ok(())
}

const SHARES: [&[usize]; 3] = [&[7], &[2, 0, 5], &[0, 1, 0, 3, 1, 0, 2, 0]];

fn runtime_of(builder: RuntimeBuilder) -> Result<Runtime> {
    builder.threads(2).build()
}

/// Some places have no rows, and one has only masked tokens.
pub fn a_loss_of_the_batch_is_exact_on_uneven_places(backend: Backend<'_>) -> Outcome {
    let data = Data::new()?;
    for shares in SHARES {
        let mut runtime = runtime_of(backend(shares.len()))?;
        let mut model = Model::new(&runtime)?;
        let training = Training::of_batch(model.token_loss()?, Optimizer::sgd(1.0));
        let mut step = runtime.compile_training(&model.program, &training)?;
        check_update(&mut runtime, token_loss, |runtime| {
            Ok(step.run(runtime, &data.feed().split(shares), &[])?.update().unwrap().loss)
        })?;
    }
    Ok(())
}

/// One piece has no labels, and one has no rows.
pub fn a_loss_of_the_batch_is_exact_in_pieces(backend: Backend<'_>) -> Outcome {
    let (data, mut runtime) = (Data::new()?, runtime_of(backend(2))?);
    let mut model = Model::new(&runtime)?;
    let loss = model.token_loss()?;
    let merged = |loss| Training::of_batch(loss, Optimizer::sgd(1.0)).merge_steps(4);
    let mut step = runtime.compile_training(&model.program, &merged(loss))?;
    let pieces = [0..2, 2..2, 2..3, 3..7].map(|rows| data.feed().range(rows));
    for _ in 0..2 {
        assert_fails(step.run(&mut runtime, &pieces[0], &[]), &["must start with `preview`"]);
        check_update(&mut runtime, token_loss, |runtime| {
            step.preview(runtime, &pieces)?;
            let mut update = None;
            for piece in &pieces {
                update = step.run(runtime, piece, &[])?.update();
            }
            Ok(update.unwrap().loss)
        })?;
    }

    let square = model.program.mul(loss, loss)?;
    assert_fails(
        runtime.compile_training(&model.program, &merged(square)),
        &["not a sum over rows", "`mul`"],
    );
    let piecewise = runtime.compile_piecewise(&model.program, square)?;
    let found = piecewise
        .evaluate(&mut runtime, |runtime, add| pieces.iter().try_for_each(|piece| add(runtime, piece)))?;
    let expected = token_loss(&data, &weight_of(&runtime)?)?.powi(2);
    assert!((f64::from(found.as_slice::<f32>()?[0]) - expected).abs() < 1e-5, "{found:?}, not {expected}");
    Ok(())
}

/// The step has a variant for each of two sizes of batch.
pub fn rows_meet_as_on_one_device(backend: Backend<'_>) -> Outcome {
    let data = Data::new()?;
    for shares in SHARES {
        let mut runtime = runtime_of(backend(shares.len()))?;
        let [mut short, mut full] = [Model::new(&runtime)?, Model::new(&runtime)?];
        let training = |loss| Training::new(loss, Optimizer::sgd(1.0));
        let (short_loss, full_loss) = (short.in_batch_loss(4)?, full.in_batch_loss(ROWS)?);
        let mut step = runtime.compile_training(&short.program, &training(short_loss))?;
        let feed = data.feed().split(shares);
        assert_fails(step.run(&mut runtime, &feed, &[]), &["the batch has 7 rows", "exactly 4"]);

        let mut runtime = runtime_of(backend(shares.len()))?;
        let mut step = runtime.compile_training(&short.program, &training(short_loss))?;
        let variant = step.add_variant(&mut runtime, &full.program, &training(full_loss))?;
        step.run(&mut runtime, &data.feed().range(1..5), &[])?;
        step.use_variant(variant)?;
        check_update(&mut runtime, in_batch_loss, |runtime| {
            Ok(step.run(runtime, &feed, &[])?.update().unwrap().loss)
        })?;
        let merged = training(full_loss).merge_steps(2);
        assert_fails(runtime.compile_training(&full.program, &merged), &["other rows", "merged steps"]);
    }
    Ok(())
}
