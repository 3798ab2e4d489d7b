//! Every activation and its gradient, element by element, at ordinary and at extreme arguments.

use anyhow::{Result, ensure};
use oarlock_engine::{Activation, DType, Feed, Runtime, Tensor, VarType};

use super::{Report, Rig};

/// As a share of the expected value plus 1. Each device has its own `exp` and `erf`, and a GPU rounds
/// a product and the sum after it only once.
const TOLERANCE: f32 = 1e-5;

/// Steps of an eighth from -12 to 12, and a few values far outside.
fn arguments() -> Vec<f32> {
    let extremes = [1e-20, 30.0, 100.0, 123_456.7, 1e10, f32::INFINITY].into_iter().flat_map(|x| [x, -x]);
    (-96..=96).map(|step| step as f32 / 8.0).chain(extremes).chain([f32::NAN]).collect()
}

/// The values, and then the gradients.
fn evaluate(runtime: &mut Runtime, activation: Activation, arguments: &Tensor) -> Result<Vec<f32>> {
    let mut program = runtime.program();
    let [x, grad] = ["x", "grad"].map(|name| program.input(name, VarType::rows(DType::F32, [])));
    let (x, grad) = (x?, grad?);
    let value = activation.apply(&mut program, x)?;
    let gradient = program.apply(activation.gradient_op(), &[grad, x])?;
    program.name(value, "value")?;
    program.name(gradient, "gradient")?;
    let grads = Tensor::vector(vec![-1.5f32; arguments.shape()[0]]);
    let (executable, feed) =
        (runtime.compile(&program)?, Feed::new().with("x", arguments).with("grad", &grads));
    // One at a time, they are not fused into a kernel that would have to be compiled first.
    let mut fetch =
        |name| anyhow::Ok(runtime.run(&executable, &feed, &[name])?.tensor(name)?.as_slice()?.to_vec());
    Ok([fetch("value")?, fetch("gradient")?].concat())
}

fn compare(rig: &mut Rig, activation: Activation) -> Result<()> {
    let arguments = arguments();
    let tensor = Tensor::vector(arguments.clone());
    let found = evaluate(&mut rig.tested, activation, &tensor)?;
    let expected = evaluate(&mut rig.reference, activation, &tensor)?;
    let cases = ["value", "gradient"].into_iter().flat_map(|what| arguments.iter().map(move |x| (what, x)));
    for ((what, x), (found, expected)) in cases.zip(found.into_iter().zip(expected)) {
        let agrees = match expected.is_finite() {
            true => (found - expected).abs() <= TOLERANCE * (1.0 + expected.abs()),
            false => found == expected || (found.is_nan() && expected.is_nan()),
        };
        ensure!(agrees, "the {what} of {activation:?} at {x} is {found}, not {expected}");
    }
    Ok(())
}

pub(super) fn verify(rig: &mut Rig, report: Report<'_>) -> Result<()> {
    let outcome = Activation::EXAMPLES.iter().try_for_each(|&activation| compare(rig, activation));
    report("activations and their gradients", outcome)
}
