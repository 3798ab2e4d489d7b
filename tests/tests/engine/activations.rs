//! Every entry of the table of activations: its gradient against finite differences, and its NaN.

use anyhow::Result;
use oarlock_engine::{Activation, Feed, Init, Ops, Optimizer, Place, Runtime, Tensor, Training};
use oarlock_engine::{DType, VarType};
use oarlock_tests::values::floats;

fn values(activation: Activation, arguments: &[f32]) -> Result<Vec<f32>> {
    let mut runtime = Runtime::builder().cpu_places(1).threads(1).build()?;
    let mut program = runtime.program();
    let x = program.input("x", VarType::rows(DType::F32, []))?;
    activation.apply(&mut program, x).and_then(|y| program.name(y, "y"))?;
    let (executable, x) = (runtime.compile(&program)?, Tensor::vector(arguments.to_vec()));
    Ok(floats(runtime.run(&executable, &Feed::new().with("x", &x), &["y"])?.tensor("y")?).to_vec())
}

/// As a training step finds them, from an output gradient other than 1.
fn slopes(activation: Activation, arguments: &[f32]) -> Result<Vec<f32>> {
    const FACTOR: f32 = -0.5;
    let mut runtime = Runtime::builder().cpu_places(1).threads(1).build()?;
    let mut program = runtime.program();
    let x = program.parameter("x", [arguments.len()], Init::Zeros)?;
    let factor = program.input("factor", VarType::rows(DType::F32, [1]))?;
    let y = activation.apply(&mut program, x)?;
    let loss = program.mul(y, factor).and_then(|terms| program.sum_columns(terms))?;
    let mut step = runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(0.0)))?;
    runtime.set_parameter("x", &Tensor::vector(arguments.to_vec()))?;
    let factor = Tensor::new([1, 1], vec![FACTOR])?;
    let fetched = step.run(&mut runtime, &Feed::new().with("factor", &factor), &["x@GRAD"])?.fetched();
    Ok(floats(fetched.on_place("x@GRAD", Place(0))?.tensor()?).iter().map(|grad| grad / FACTOR).collect())
}

#[test]
fn gradients_match_finite_differences() -> Result<()> {
    const STEP: f32 = 1.0 / 256.0;
    // None is within a step of a kink at 0, at an example's setting, or at a whole number.
    let candidates = [-3.3, -1.7, -0.9, -0.3, 0.3, 0.9, 1.7, 3.3];
    for &activation in Activation::EXAMPLES {
        let defined =
            candidates.into_iter().zip(values(activation, &candidates)?).filter(|(_, y)| y.is_finite());
        let arguments: Vec<f32> = defined.map(|(x, _)| x).collect();
        assert!(!arguments.is_empty(), "{activation:?} is not finite at any argument");
        let nudged = |change| values(activation, &arguments.iter().map(|x| x + change).collect::<Vec<_>>());
        let (above, below) = (nudged(STEP)?, nudged(-STEP)?);
        for (index, found) in slopes(activation, &arguments)?.into_iter().enumerate() {
            let (x, expected) = (arguments[index], (above[index] - below[index]) / (2.0 * STEP));
            let is_close = (found - expected).abs() < 5e-4 * (1.0 + expected.abs());
            assert!(is_close, "the slope of {activation:?} at {x} is {found}, not {expected}");
        }
    }
    Ok(())
}

#[test]
fn nan_passes_through() -> Result<()> {
    for &activation in Activation::EXAMPLES {
        assert!(values(activation, &[f32::NAN])?[0].is_nan(), "{activation:?} hides NaN");
    }
    Ok(())
}

#[test]
fn sin_cos_and_mish_agree_with_pytorch() -> Result<()> {
    // From PyTorch 2.14 in float32: x, sin(x), cos(x), mish(x), and the slope of mish.
    let table: [[f32; 5]; _] = [
        [-3e38, -0.874_904_9, -0.484_294_77, 0.0, 0.0],
        [-123_456.7, 0.999_415_93, -0.034_172_792, 0.0, 0.0],
        [-100.0, 0.506_365_66, 0.862_318_9, -3.924e-42, 3.9e-44],
        [-30.0, 0.988_031_6, 0.154_251_46, -2.807_287e-12, -2.713_711e-12],
        [-9.5, 0.075_151_12, -0.997_172_2, -0.000_711_065_8, -0.000_636_190_2],
        [-1.25, -0.948_984_6, 0.315_322_37, -0.308_413_95, -0.014_697_58],
        [-1e-4, -1e-4, 1.0, -5.999_68e-5, 0.599_936],
        [0.0, 0.0, 1.0, 0.0, 0.6],
        [0.5, 0.479_425_55, 0.877_582_55, 0.375_245_2, 0.886_424_36],
        [3.0, 0.141_12, -0.989_992_5, 2.986_535, 1.021_107],
        [19.5, 0.605_539_86, 0.795_815, 19.5, 1.0],
        [20.5, 0.996_829_8, -0.079_563_566, 20.5, 1.0],
        [1e10, -0.487_506_03, 0.873_119_65, 1e10, 1.0],
        [3e38, 0.874_904_9, -0.484_294_77, 3e38, 1.0],
    ];
    let [x, sin, cos, mish, mish_slope] = [0, 1, 2, 3, 4].map(|column| table.map(|row| row[column]));
    let cases = [
        (Activation::Sin, sin, cos),
        (Activation::Cos, cos, sin.map(|sine| -sine)),
        (Activation::Mish, mish, mish_slope),
    ];
    for (activation, expected_values, expected_slopes) in cases {
        let found = [values(activation, &x)?, slopes(activation, &x)?].concat();
        for (found, expected) in found.into_iter().zip([expected_values, expected_slopes].concat()) {
            let is_close = (found - expected).abs() <= 1e-30 + 1e-5 * expected.abs();
            assert!(is_close, "{activation:?} gives {found}, not {expected}");
        }
    }
    Ok(())
}
