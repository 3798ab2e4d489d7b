//! Gradient compression, against its definition.

use anyhow::Result;
use oarlock_engine::{
    Compression, DType, Feed, Init, OnNonFinite, Ops, Optimizer, Runtime, Strategy, Tensor, TrainStep,
    Training, VarType,
};

const WIDTH: usize = 16;
const PLACES: usize = 2;
const RATE: f32 = 0.5;
const MOMENTUM: f32 = 0.75;
const DECAY: f32 = 0.125;

/// A row's loss is `x . w`, so a place's gradient is its one row over the number of places.
fn compile(optimizer: Optimizer, configure: impl Fn(Training) -> Training) -> Result<(Runtime, TrainStep)> {
    let mut runtime = Runtime::builder().cpu_places(PLACES).build()?;
    let mut program = runtime.program();
    let x = program.input("x", VarType::rows(DType::F32, [WIDTH]))?;
    let w = program.parameter("w", [WIDTH], Init::Zeros)?;
    let products = program.mul(x, w)?;
    let training = Training::new(program.sum_columns(products)?, optimizer).on_non_finite(OnNonFinite::Skip);
    let step = runtime.compile_training(&program, &configure(training))?;
    Ok((runtime, step))
}

fn sgd() -> Optimizer {
    Optimizer::sgd(RATE.into()).momentum(MOMENTUM.into()).weight_decay(DECAY.into())
}

/// With many equal magnitudes, so that ties occur.
fn batch(step: usize) -> Vec<f32> {
    (0..PLACES * WIDTH).map(|index| ((index * 7 + step * 5) % 9) as f32 - 4.0).collect()
}

fn train(
    configure: impl Fn(Training) -> Training,
    batches: impl Iterator<Item = Vec<f32>>,
) -> Result<Vec<f32>> {
    let (mut runtime, mut step) = compile(sgd(), configure)?;
    for batch in batches {
        step.run(&mut runtime, &Feed::new().with("x", &Tensor::new([PLACES, WIDTH], batch)?), &[])?;
    }
    Ok(runtime.parameter("w")?.as_slice()?.to_vec())
}

/// Each step sends so many elements; `None` is a dense step.
fn by_definition(counts: &[Option<usize>]) -> Vec<f32> {
    let (mut w, mut u, mut v) = (vec![0f32; WIDTH], [[0f32; WIDTH]; PLACES], [[0f32; WIDTH]; PLACES]);
    for (step, count) in counts.iter().enumerate() {
        let mut sum = [0f32; WIDTH];
        for ((x, u), v) in batch(step).chunks(WIDTH).zip(&mut u).zip(&mut v) {
            for i in 0..WIDTH {
                u[i] = MOMENTUM * u[i] + (x[i] + DECAY * w[i]) / PLACES as f32;
                v[i] += u[i];
            }
            let mut order: Vec<usize> = (0..WIDTH).collect();
            order.sort_by(|&a, &b| v[b].abs().total_cmp(&v[a].abs()));
            for &i in &order[..count.unwrap_or(WIDTH)] {
                sum[i] += std::mem::take(&mut v[i]);
                u[i] = if count.is_some() { 0.0 } else { u[i] };
            }
        }
        w.iter_mut().zip(sum).for_each(|(w, sum)| *w -= RATE * sum);
    }
    w
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4), "{found:?}\n{expected:?}");
}

#[test]
fn it_follows_the_definition_through_dense_steps_and_the_ramp() -> Result<()> {
    let compression = Compression::top_k(0.875).dense_updates(2).ramp_updates(8).min_elements(WIDTH);
    let counts = [[None; 2], [Some(4); 2], [Some(2); 2], [Some(2); 2], [Some(2); 2], [Some(2); 2]].concat();
    let found = train(|training| training.compress(compression), (0..counts.len()).map(batch))?;
    assert_close(&found, &by_definition(&counts));
    Ok(())
}

#[test]
fn dense_steps_and_small_gradients_are_plain_sgd() -> Result<()> {
    let plain = train(|training| training, (0..5).map(batch))?;
    let dense = Compression::top_k(0.9).dense_updates(5).min_elements(1);
    assert_close(&train(|training| training.compress(dense), (0..5).map(batch))?, &plain);
    assert_eq!(train(|training| training.compress(Compression::top_k(0.9)), (0..5).map(batch))?, plain);
    Ok(())
}

#[test]
fn a_skipped_step_leaves_no_trace() -> Result<()> {
    let compress = |training: Training| training.compress(Compression::top_k(0.999).min_elements(1));
    let batches = [batch(0), vec![f32::NAN; PLACES * WIDTH], batch(1), batch(2)];
    assert_close(&train(compress, batches.into_iter())?, &by_definition(&[Some(1); 3]));
    Ok(())
}

#[test]
fn settings_that_do_not_go_with_it_are_refused() {
    type Configure = fn(Training) -> Training;
    let cases: [(Optimizer, Configure, &str); 5] = [
        (Optimizer::adam(0.1), |training| training, "needs SGD"),
        (sgd(), |training| training.strategy(Strategy::Reduce), "all-reduce"),
        (sgd(), |training| training.merge_steps(2), "merged steps"),
        (sgd(), |training| training.clip_norm(1.0), "cannot clip"),
        (sgd(), |training| training.compress(Compression::top_k(1.0)), "below 1"),
    ];
    for (optimizer, configure, expected) in cases {
        let error =
            compile(optimizer, |training| configure(training.compress(Compression::top_k(0.9)))).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
