//! What dropout's masks depend on, in new runs and in those that were stored in format 1.

use anyhow::Result;
use oarlock_engine::{
    DType, Feed, Init, Ops, Optimizer, Runtime, Snapshot, Tensor, TrainStep, Training, VarType,
};
use oarlock_tests::values::{floats, tensor};

const SHAPE: [usize; 2] = [3, 32];

/// Two dropouts of ones, the second of which is called `y`. `unused` other values come before them.
fn compile(runtime: &mut Runtime, unused: usize) -> Result<TrainStep> {
    let mut program = runtime.program();
    let x = program.input("x", VarType::rows(DType::F32, [SHAPE[1]]))?;
    let x = program.parameter("gain", [], Init::Constant(1.0)).and_then(|gain| program.mul(x, gain))?;
    (0..unused).try_for_each(|_| program.relu(x).map(drop))?;
    let (_, y) = (program.dropout(x, 0.5)?, program.dropout(x, 0.5)?);
    program.name(y, "y")?;
    let loss = program.sum_columns(y)?;
    runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(0.0)))
}

fn runtime() -> Result<Runtime> {
    Runtime::builder().cpu_places(2).seed(5).build()
}

fn next_mask(step: &mut TrainStep, runtime: &mut Runtime) -> Result<Vec<f32>> {
    let ones = tensor(&SHAPE, |_| 1.0);
    Ok(floats(step.run(runtime, &Feed::new().with("x", &ones), &["y"])?.fetched().tensor("y")?).to_vec())
}

/// The mask of one stream in one step, from the op alone.
fn mask(stream: usize, step: usize) -> Result<Vec<f32>> {
    let mut runtime = Runtime::builder().build()?;
    runtime.set_parameter("at", &Tensor::vector(vec![(step * SHAPE[0]) as i64, step as i64]))?;
    let text = format!(
        "oarlock-graph 1\nplaces 1\n_ = feed {{type = f32[rows, 32]}} () => (x#0/0)
         _ = dropout {{rate = 0.5, seed = 5, stream = {stream}}} (x#0/0, at#0/0) => (y#0/0)"
    );
    let (executable, ones) = (runtime.load(text.parse()?)?, tensor(&SHAPE, |_| 1.0));
    Ok(floats(runtime.run(&executable, &Feed::new().with("x", &ones), &["y"])?.tensor("y")?).to_vec())
}

fn saved(step: &mut TrainStep, runtime: &mut Runtime) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    step.save(runtime)?.write(&mut bytes).map(|()| bytes)
}

#[test]
fn masks_follow_which_dropout_it_is_and_no_other_op() -> Result<()> {
    for unused in [0, 3] {
        let mut runtime = runtime()?;
        assert_eq!(next_mask(&mut compile(&mut runtime, unused)?, &mut runtime)?, mask(1, 0)?);
    }
    Ok(())
}

#[test]
fn a_run_of_format_1_keeps_its_masks_through_later_snapshots() -> Result<()> {
    /// Where the format's version stands, and how many variables precede `y`.
    const VERSION: usize = 12;
    const OLD_STREAM: usize = 4;
    let mut first = runtime()?;
    let new = saved(&mut compile(&mut first, 0)?, &mut first)?;
    assert_eq!(new[VERSION], 2);
    let mut bytes = new.clone();
    bytes[VERSION] = 1;
    for turn in [0, 2] {
        let mut runtime = runtime()?;
        let (mut step, mut twin) = (compile(&mut runtime, 0)?, compile(&mut runtime, 0)?);
        step.restore(&mut runtime, &Snapshot::read(&bytes[..])?)?;
        assert_eq!(next_mask(&mut step, &mut runtime)?, mask(OLD_STREAM, turn)?);
        assert_eq!(
            next_mask(&mut twin, &mut runtime)?,
            mask(OLD_STREAM, turn + 1)?,
            "steps of one name agree"
        );
        bytes = saved(&mut twin, &mut runtime)?;

        step.restore(&mut runtime, &Snapshot::read(&new[..])?)?;
        assert_eq!(next_mask(&mut step, &mut runtime)?, mask(1, 0)?);
    }
    Ok(())
}
