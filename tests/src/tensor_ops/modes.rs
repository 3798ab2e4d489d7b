//! Batch norm, dropout and noise, in training and in evaluation.

use anyhow::Result;
use oarlock_engine::{
    BatchNorm, DType, Executable, Feed, Init, NoiseOps, OnNonFinite, Ops, Optimizer, Program, Runtime,
    RuntimeBuilder, Tensor, TrainStep, Training, Var, VarType,
};

use super::array::Array;
use super::values::mean_and_variance;
use crate::values::{assert_close, floats, tensor};
use crate::{Backend, Outcome, assert_fails};

/// Adds batch norm with a scale of 2, a bias of 0.5, a momentum of 0.25, and the buffers `mean` and
/// `variance`.
pub fn batch_norm(program: &mut Program, x: Var) -> Result<Var> {
    let channels = [program.var_type(x)?.dims()[0]];
    let scale = program.parameter("scale", channels, Init::Constant(2.0))?;
    let bias = program.parameter("bias", channels, Init::Constant(0.5))?;
    let mean = program.buffer("mean", channels, Init::Zeros)?;
    let variance = program.buffer("variance", channels, Init::Constant(1.0))?;
    program.batch_norm(x, BatchNorm::new(scale, bias, mean, variance).momentum(0.25))
}

/// Self-attention over rows as fields of three, with batch norm and dropout. Gives three logits.
pub fn attention(program: &mut Program, x: Var) -> Result<Var> {
    let count = program.var_type(x)?.width() / 3;
    let fields = program.reshape(x, &[count, 3]).and_then(|fields| batch_norm(program, fields))?;
    let keys = program
        .parameter("keys", [3, 3], Init::GlorotUniform)
        .and_then(|keys| program.matmul(fields, keys))?;
    let scores = program.matmul_transposed(fields, keys, [false, true])?;
    let shares = program.softmax(scores, 1).and_then(|shares| program.dropout(shares, 0.25))?;
    let mixed = program.matmul(shares, fields).and_then(|mixed| program.concat(&[mixed, fields], 1))?;
    program.layer_norm(mixed, 1, 0.1).and_then(|normal| program.reduce_mean(normal, &[1], false))
}

/// One layer between `x` and `y`, trained at a rate of 0.
struct Layer {
    runtime: Runtime,
    step: TrainStep,
    evaluation: Executable,
}

impl Layer {
    fn new(
        builder: RuntimeBuilder,
        dims: &[usize],
        merge_steps: usize,
        layer: impl Fn(&mut Program, Var) -> Result<Var>,
    ) -> Result<Self> {
        let mut runtime = builder.threads(1).build()?;
        let mut program = runtime.program();
        let (x, gain) = (
            program.input("x", VarType::rows(DType::F32, dims))?,
            program.parameter("gain", [], Init::Constant(1.0))?,
        );
        let y = program.mul(x, gain).and_then(|x| layer(&mut program, x))?;
        program.name(y, "y")?;
        let loss = program.sum_columns(y)?;
        let training = Training::new(loss, Optimizer::sgd(0.0)).merge_steps(merge_steps);
        let step = runtime.compile_training(&program, &training.on_non_finite(OnNonFinite::Skip))?;
        Ok(Self { evaluation: runtime.compile(&program)?, runtime, step })
    }

    fn train(&mut self, feed: &Feed<'_>) -> Result<Tensor> {
        self.step.run(&mut self.runtime, feed, &["y"])?.fetched().tensor("y").cloned()
    }

    fn evaluate(&mut self, x: &Tensor) -> Result<Tensor> {
        self.runtime.run(&self.evaluation, &Feed::new().with("x", x), &["y"])?.tensor("y").cloned()
    }

    fn running(&self) -> Result<[Tensor; 2]> {
        Ok([self.runtime.parameter("mean")?, self.runtime.parameter("variance")?])
    }
}

fn normalised(x: &Array, statistics: impl Fn(usize) -> (f64, f64)) -> Array {
    Array::from_fn(&x.shape, |at| {
        let (mean, variance) = statistics(at[1]);
        (x.at(at) - mean) / (variance + 1e-5).sqrt() * 2.0 + 0.5
    })
}

/// With uneven and empty shares. The running variance is the unbiased one.
pub fn batch_norm_uses_the_whole_batch(backend: Backend<'_>) -> Outcome {
    for (inner, shares) in [(1, &[7][..]), (1, &[6, 0, 1]), (4, &[0, 2, 5])] {
        let mut layer = Layer::new(backend(shares.len()), &[3, inner], 1, batch_norm)?;
        let (mut running, count) = ([(0.0, 1.0); 3], 7.0 * inner as f64);
        for x in (0..3).map(|seed| Array::sample(&[7, 3, inner], seed)) {
            let batch = |channel| mean_and_variance(&x.across(&[0, channel, 0], &[0, 2]));
            normalised(&x, batch)
                .assert_is(&layer.train(&Feed::new().with("x", &x.tensor()).split(shares))?, "training");
            for (channel, (mean, variance)) in running.iter_mut().enumerate() {
                *mean = 0.75 * *mean + 0.25 * batch(channel).0;
                *variance = 0.75 * *variance + 0.25 * batch(channel).1 * count / (count - 1.0);
            }
            normalised(&x, |channel| running[channel]).assert_is(&layer.evaluate(&x.tensor())?, "evaluation");
        }
    }
    assert_fails(Layer::new(backend(1), &[3], 2, batch_norm).map(drop), &["batch norm", "merged steps"]);
    Ok(())
}

/// A sum of squares in `f32` would leave no digit of this variance.
pub fn batch_norm_survives_a_large_mean_and_a_single_row(backend: Backend<'_>) -> Outcome {
    let (mut layer, small) = (Layer::new(backend(2), &[2], 1, batch_norm)?, Array::sample(&[9, 2], 0));
    let found = layer.train(&Feed::new().with("x", &small.map(|x| x + 3e4).tensor()))?;
    normalised(&small, |channel| mean_and_variance(&small.across(&[0, channel], &[0])))
        .assert_is(&found, "large mean");

    let [_, variance] = layer.running()?;
    assert_eq!(floats(&layer.train(&Feed::new().with("x", &tensor(&[1, 2], |_| 3.0)))?), [0.5; 2]);
    assert_eq!(layer.running()?[1], variance);
    Ok(())
}

/// Neither a skipped update nor an empty batch changes them.
pub fn running_statistics_wait_for_the_gate(backend: Backend<'_>) -> Outcome {
    let mut layer = Layer::new(backend(2), &[2], 1, batch_norm)?;
    let before = layer.running()?;
    for x in
        [tensor(&[4, 2], |index| if index == 7 { f32::NAN } else { index as f32 }), tensor(&[0, 2], |_| 0.0)]
    {
        layer.train(&Feed::new().with("x", &x))?;
        assert_eq!(layer.running()?, before);
    }
    assert_eq!(layer.step.skipped(), 1);
    Ok(())
}

/// Both for rows and for a value without any, and in a new step that finds the old one's state.
pub fn dropout_ignores_places_and_merges(backend: Backend<'_>) -> Outcome {
    let both = |program: &mut Program, x| {
        let offsets =
            program.constant(&tensor(&[11], |_| 5.0)).and_then(|fives| program.dropout(fives, 0.5))?;
        program.dropout(x, 0.5).and_then(|x| program.add(x, offsets))
    };
    let ones = tensor(&[12, 11], |_| 1.0);
    let outputs = |builder, batches: &[&[usize]], updates| {
        let (mut layer, mut all) = (Layer::new(builder, &[11], batches.len(), both)?, Vec::new());
        for shares in batches.repeat(updates) {
            let feed = Feed::new().with("x", &ones).range(0..shares.iter().sum()).split(shares);
            all.extend_from_slice(floats(&layer.train(&feed)?));
        }
        anyhow::Ok((all, layer))
    };
    let (expected, _) = outputs(Runtime::builder(), &[&[12]], 3)?;
    assert_eq!(outputs(backend(3), &[&[7, 0, 5]], 3)?.0, expected);
    assert_eq!(outputs(backend(2), &[&[1, 4], &[0, 0], &[7, 0]], 3)?.0, expected);
    assert_ne!(outputs(backend(1).seed(1), &[&[12]], 3)?.0, expected);
    let offsets =
        |update: usize| expected[update * 132..][..11].iter().map(|&y| y >= 10.0).collect::<Vec<_>>();
    assert_ne!(offsets(0), offsets(1));

    let mut resumed = Layer::new(backend(2), &[11], 1, both)?;
    let position = outputs(backend(3), &[&[4, 4, 4]], 2)?.1.runtime.parameter("train@RANDOM")?;
    resumed.runtime.set_parameter("train@RANDOM", &position)?;
    assert_eq!(floats(&resumed.evaluate(&ones)?), [6.0; 132]);
    assert_eq!(floats(&resumed.train(&Feed::new().with("x", &ones))?), &expected[2 * 132..]);
    Ok(())
}

/// Two ops, two rows and two columns agree no more often than chance has them.
pub fn dropout_keeps_its_share_and_never_repeats(backend: Backend<'_>) -> Outcome {
    let mut layer = Layer::new(backend(2), &[100], 1, |program, x| {
        let parts = [program.dropout(x, 0.25)?, program.dropout(x, 0.25)?, program.dropout(x, 1.0)?];
        program.concat(&parts, 1)
    })?;
    let y = layer.train(&Feed::new().with("x", &tensor(&[200, 100], |_| 3.0)))?;
    let at = |row: usize, column: usize| floats(&y)[row % 200 * 300 + column];
    let cells = || (0..200).flat_map(|row| (0..100).map(move |column| (row, column)));
    assert!(
        cells().all(|(row, column)| [0.0, 4.0].contains(&at(row, column)) && at(row, column + 200) == 0.0)
    );
    let both_dropped = |(down, right)| {
        cells().filter(|&(row, column)| at(row, column) + at(row + down, column + right) == 0.0).count()
            as f64
            / 2e4
    };
    assert_close(
        &[(0, 0), (1, 0), (0, 1), (0, 100)].map(both_dropped),
        &[0.25, 0.0625, 0.0625, 0.0625],
        0.01,
        "shares",
    );
    Ok(())
}

/// Uniform, normal and Bernoulli numbers of 50 columns each, around `x`.
fn three_noises(program: &mut Program, x: Var) -> Result<Var> {
    let parts = [program.add_uniform_noise(x)?, program.add_normal_noise(x)?, program.bernoulli(x)?];
    program.concat(&parts, 1)
}

/// The numbers are the CPU's, whatever the places and merged steps, and evaluation gives their mean.
pub fn noise_ignores_places_and_has_its_moments(backend: Backend<'_>) -> Outcome {
    let x = tensor(&[200, 50], |_| 0.25);
    let expected =
        Layer::new(Runtime::builder(), &[50], 1, three_noises)?.train(&Feed::new().with("x", &x))?;
    let (mut layer, mut found) = (Layer::new(backend(3), &[50], 2, three_noises)?, Vec::new());
    for shares in [[70, 0, 9], [1, 100, 20]] {
        let feed = Feed::new().with("x", &x).range(0..shares.iter().sum()).split(&shares);
        found.extend_from_slice(floats(&layer.train(&feed)?));
    }
    assert_eq!(found.len(), 200 * 150);
    assert!(found.iter().zip(floats(&expected)).all(|(found, expected)| (found - expected).abs() < 1e-5));
    assert!(floats(&layer.evaluate(&x)?).iter().all(|&mean| mean == 0.25));

    // Each distribution's variance and fourth moment about its mean.
    for (part, moments) in [[1.0 / 12.0, 1.0 / 80.0], [1.0, 3.0], [0.1875, 0.082]].into_iter().enumerate() {
        let numbers = || found.chunks(50).skip(part).step_by(3).flatten().map(|&y| f64::from(y) - 0.25);
        let moment = |power| numbers().map(|y| y.powi(power)).sum::<f64>() / 1e4;
        assert!(moment(1).abs() < 0.04 * f64::sqrt(moments[0]), "part {part}: {}", moment(1));
        for (power, expected) in [2, 4].into_iter().zip(moments) {
            assert!((moment(power) / expected - 1.0).abs() < 0.1, "part {part}: {}", moment(power));
        }
    }
    Ok(())
}
