//! A way to run one op forward and backward.

use anyhow::Result;
use oarlock_engine::{DType, Feed, Init, LossScale, Ops, Optimizer, Program, Tensor, Training, Var, VarType};

use super::array::Array;
use crate::Backend;
use crate::values::floats;

/// The result of `op`, and each operand's gradient if the result's is `slopes`. The first operand is the batch,
/// on three places with uneven shares, one of them empty.
pub fn train_once(
    backend: Backend<'_>,
    operands: &[&Array],
    slopes: &Array,
    op: impl Fn(&mut Program, &[Var]) -> Result<Var>,
) -> Result<(Tensor, Vec<Tensor>)> {
    let mut runtime = backend(3).threads(1).build()?;
    let (mut program, rows) = (runtime.program(), slopes.shape[0]);
    let names: Vec<String> = (0..operands.len()).map(|index| format!("operand{index}")).collect();
    let mut vars = Vec::new();
    for (name, operand) in names.iter().zip(operands) {
        vars.push(program.parameter(name, &operand.shape, Init::Zeros)?);
    }
    vars[0] = program
        .input("ids", VarType::rows(DType::I64, []))
        .and_then(|ids| program.embedding(vars[0], ids))?;
    let result = op(&mut program, &vars)?;
    program.name(result, "result")?;
    let factors = program.input("slopes", VarType::rows(DType::F32, &slopes.shape[1..]))?;
    let loss = program.mul(result, factors).and_then(|terms| program.sum_columns(terms))?;
    // Without the mean's factor, sums of the samples stay exact.
    let training = Training::new(loss, Optimizer::sgd(1.0)).loss_scale(LossScale::Constant(1.0));
    let mut step = runtime.compile_training(&program, &training)?;

    let (ids, slopes) = (Tensor::vector((0..rows as i64).collect()), slopes.tensor());
    let shares = [rows - 2, 0, 2];
    let feed = Feed::new().with("ids", &ids).with("slopes", &slopes).split(&shares);
    // A kernel must not keep anything of a first step, which has other weights.
    step.run(&mut runtime, &feed, &["result"])?;
    for (name, operand) in names.iter().zip(operands) {
        runtime.set_parameter(name, &operand.tensor())?;
    }
    let result = step.run(&mut runtime, &feed, &["result"])?.fetched().tensor("result")?.clone();
    let gradient = |(name, operand): (&String, &&Array)| {
        let new = runtime.parameter(name)?;
        let changes = operand.values.iter().zip(floats(&new)).map(|(&old, new)| old as f32 - new);
        Tensor::new(&operand.shape, changes.collect())
    };
    Ok((result, names.iter().zip(operands).map(gradient).collect::<Result<_>>()?))
}
