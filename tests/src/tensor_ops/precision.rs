//! bf16 rounds the factors of products, and nothing else.

use oarlock_engine::{DType, Feed, Init, Ops, Optimizer, Precision, Training, VarType, bf16};

use crate::values::{assert_close, floats, tensor};
use crate::{Backend, Outcome};

/// The sizes are on both sides of those at which the CPU turns to its bf16 instructions.
pub fn bf16_rounds_the_factors_of_products(backend: Backend<'_>) -> Outcome {
    let round = |x: f32| f64::from(bf16::from_f32(x));
    for (places, rows, width) in [(1, 5, 7), (2, 80, 48)] {
        let mut runtime = backend(places).build()?;
        let mut program = runtime.program();
        let [x, slopes] = ["x", "slopes"].map(|name| program.input(name, VarType::rows(DType::F32, [width])));
        let w = program.parameter("w", [width, width], Init::GlorotUniform)?;
        let y = program.matmul(x?, w)?;
        program.name(y, "y")?;
        let loss = program.mul(y, slopes?).and_then(|terms| program.sum_columns(terms))?;
        let training = Training::new(loss, Optimizer::sgd(1.0)).precision(Precision::Bf16);
        let mut step = runtime.compile_training(&program, &training)?;

        let (x, slopes) = (
            tensor(&[rows, width], |at| (at as f32).sin()),
            tensor(&[rows, width], |at| (0.7 * at as f32).cos()),
        );
        let old = runtime.parameter("w")?;
        let feed = Feed::new().with("x", &x).with("slopes", &slopes);
        let (x, slopes, old) = (floats(&x), floats(&slopes), floats(&old));
        let forward = |at: usize| {
            (0..width)
                .map(|k| round(x[at / width * width + k]) * round(old[k * width + at % width]))
                .sum::<f64>() as f32
        };
        let expected: Vec<f32> = (0..rows * width).map(forward).collect();
        assert_close(
            floats(step.run(&mut runtime, &feed, &["y"])?.fetched().tensor("y")?),
            &expected,
            2e-6,
            "the product",
        );

        let term = |at: usize, row: usize| {
            round(x[row * width + at / width])
                * round(slopes[row * width + at % width] * (rows as f32).recip())
        };
        let updated = |at: usize| old[at] - (0..rows).map(|row| term(at, row)).sum::<f64>() as f32;
        let expected: Vec<f32> = (0..width * width).map(updated).collect();
        assert_close(floats(&runtime.parameter("w")?), &expected, 1e-6, "the weights");
    }
    Ok(())
}
