//! What the general tensor ops refuse, and how programs with them are stored and planned.

use anyhow::Result;
use oarlock_engine::{
    BatchNorm, DType, Feed, Init, Ops, Optimizer, Runtime, Strategy, Tensor, Training, VarType,
};
use oarlock_tests::assert_fails;
use oarlock_tests::ranks::train_layers;
use oarlock_tests::values::{assert_close, floats, tensor};

#[test]
fn ops_that_would_mix_rows_are_refused() -> Result<()> {
    let mut program = Runtime::builder().build()?.program();
    let x = program.input("x", VarType::rows(DType::F32, [3]))?;
    let ids = program.input("ids", VarType::rows(DType::I64, []))?;
    let (stack, first) =
        (program.parameter("stack", [2, 3, 3], Init::Zeros)?, program.constant(&Tensor::scalar(0i64))?);
    let results = [
        program.softmax(x, 0),
        program.layer_norm(x, -2, 1e-5),
        program.transpose(x, &[1, 0]),
        program.slice(x, 0, 0, 1, 1),
        program.split(x, 0, &[1, 1]).map(|parts| parts[0]),
        program.concat(&[x, x], 0),
        program.gather(x, first, 0),
        program.gather(x, ids, 1),
        program.gather(stack, ids, 1),
        program.matmul(x, stack),
        program.matmul_transposed(x, x, [false, true]),
    ];
    results.into_iter().for_each(|result| _ = assert_fails(result, &["mixes rows of the batch"]));
    let (column, tall) = (program.sum_columns(x)?, program.parameter("tall", [4, 3], Init::Zeros)?);
    for other in [column, tall, stack] {
        assert_fails(program.add(x, other), &["add(x, ", "must stay alone on axis 0"]);
    }
    Ok(())
}

#[test]
fn bad_shapes_dtypes_and_settings_are_named() -> Result<()> {
    let mut program = Runtime::builder().build()?.program();
    let x = program.input("x", VarType::rows(DType::F32, [2, 3]))?;
    let ids = program.input("ids", VarType::rows(DType::I64, [2, 3]))?;
    let words = program.input("words", VarType::sequences(DType::F32, [2]))?;
    let pair = program.parameter("pair", [2], Init::Zeros)?;
    let (mean, variance) =
        (program.buffer("mean", [2], Init::Zeros)?, program.buffer("variance", [2], Init::Zeros)?);
    let norm = BatchNorm::new(pair, pair, mean, variance);
    let cases = [
        (program.div(x, pair), "f32[rows, 2, 3] and f32[2] do not broadcast"),
        (program.add(x, ids), "dtypes differ"),
        (program.pow(ids, ids), "must be f32"),
        (program.and(x, x), "takes bool"),
        (program.not(x), "cannot compare"),
        (program.select(x, x, x), "the condition must be bool[rows, 2, 3]"),
        (program.matmul(x, x), "inner dimensions differ"),
        (program.softmax(x, 3), "has no axis 3"),
        (program.softmax(x, isize::MIN), "has no axis"),
        (program.reshape(x, &[5]), "cannot become f32[rows, 5]"),
        (program.reshape(x, &[usize::MAX, 2]), "more than 2^40"),
        (program.expand(x, &[1 << 39, 2, 3]), "does not broadcast"),
        (program.expand(pair, &[1 << 40, 2]), "more than 2^40"),
        (program.expand_rows(x, x), "a fixed value"),
        (program.transpose(x, &[0, 1, 1]), "no order of the axes"),
        (program.slice(x, 1, 0, 1, 0), "must not be 0"),
        (program.split(x, 1, &[usize::MAX, 3]).map(|parts| parts[0]), "do not add up"),
        (program.concat(&[], 0), "at least one"),
        (program.concat(&[x, ids], 1), "differ off the joined axis"),
        (program.gather(pair, x, 0), "must be i32 or i64"),
        (program.reduce_sum(x, &[1, -2], false), "given twice"),
        (program.reduce_mean(ids, &[1], false), "expected dense f32"),
        (program.clip(x, f32::NAN, 1.0), "`min` must be a number"),
        (program.layer_norm(x, 1, -1.0), "epsilon"),
        (program.dropout(x, 1.5), "between 0 and 1"),
        (program.dropout(words, 0.5), "no sequences"),
        (program.batch_norm(pair, norm), "channels on axis 1"),
        (program.batch_norm(x, norm.momentum(2.0)), "momentum"),
        (program.batch_norm(x, BatchNorm::new(pair, pair, pair, variance)), "two buffers"),
        (program.batch_norm(x, BatchNorm::new(pair, x, mean, variance)), "needs f32[2], but x is"),
    ];
    cases.into_iter().for_each(|(result, message)| _ = assert_fails(result, &[message]));
    Ok(())
}

#[test]
fn buffers_are_set_by_name_and_never_trained() -> Result<()> {
    let mut runtime = Runtime::builder().cpu_places(2).build()?;
    let mut program = runtime.program();
    let x = program.input("x", VarType::rows(DType::F32, [2]))?;
    let (frozen, free) =
        (program.buffer("frozen", [2], Init::Zeros)?, program.parameter("free", [2], Init::Zeros)?);
    let loss = program.mul(frozen, free).and_then(|weights| program.matmul(x, weights))?;
    let mut step =
        runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(1.0).weight_decay(0.5)))?;
    runtime.set_parameter("frozen", &Tensor::vector(vec![2f32, 3.0]))?;
    step.run(&mut runtime, &Feed::new().with("x", &tensor(&[4, 2], |_| 1.0)), &[])?;
    assert_eq!(floats(&runtime.parameter("frozen")?), [2.0, 3.0]);
    assert_eq!(floats(&runtime.parameter("free")?), [-2.0, -3.0]);
    assert!(program.buffers().eq(["frozen"]) && program.parameters().eq(["free"]));
    Ok(())
}

#[test]
fn programs_of_one_runtime_keep_their_constants_apart() -> Result<()> {
    let mut runtime = Runtime::builder().build()?;
    let values = [
        Tensor::vector(vec![1f32, 2.0]),
        Tensor::vector(vec![1f32, 3.0]),
        Tensor::new([2, 1], vec![1f32, 2.0])?,
    ];
    let mut executables = Vec::new();
    for value in &values {
        let mut program = runtime.program();
        let constant = program.constant(value)?;
        program.name(constant, "value")?;
        executables.push(runtime.compile(&program)?);
    }
    for (executable, value) in executables.iter().zip(&values) {
        assert_eq!(runtime.run(executable, &Feed::new(), &["value"])?.tensor("value")?, value);
    }
    Ok(())
}

#[test]
fn a_reshape_costs_no_call_and_no_memory() -> Result<()> {
    let plan = |dims: &[usize]| {
        let mut runtime = Runtime::builder().build()?;
        let mut program = runtime.program();
        let x = program.input("x", VarType::rows(DType::F32, [600]))?;
        let y = program.reshape(x, dims).and_then(|x| program.relu(x))?;
        program.name(y, "y")?;
        let executable = runtime.compile(&program)?;
        let info =
            runtime.prepare(&executable, &Feed::new().with("x", &tensor(&[9, 600], |_| 1.0)), &["y"])?;
        anyhow::Ok((info.calls, info.temporary_bytes))
    };
    assert_eq!(plan(&[20, 30])?, plan(&[600])?);
    Ok(())
}

#[test]
fn attention_with_batch_norm_and_dropout_trains_alike_on_any_places_and_threads() -> Result<()> {
    let alone = train_layers(Runtime::builder(), |training| training)?;
    for strategy in [Strategy::AllReduce, Strategy::Reduce] {
        let on = |threads| {
            train_layers(
                Runtime::builder().cpu_places(3).threads(threads).always_parallel(true),
                |training| training.strategy(strategy),
            )
        };
        let one_thread = on(1)?;
        assert_close(&one_thread, &alone, 1e-4, "three places");
        assert_eq!(on(4)?, one_thread);
    }
    Ok(())
}
