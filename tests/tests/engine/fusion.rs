//! Fusion, sharing and the cutting of ops for threads change no bit.

use anyhow::Result;
use oarlock_engine::{
    DType, Feed, Graph, Init, Op, Ops, Optimizer, Place, Precision, Program, Runtime, RuntimeBuilder,
    Strategy, Tensor, TrainStep, Training, Value, Var, VarType,
};
use oarlock_tests::assert_fails;
use oarlock_tests::values::{floats, tensor};

use crate::random_programs::{self, IDS, INPUT};

const ROWS: usize = 150;

/// All that three steps and an evaluation let a caller see. `is_plain` gives each place its own parameters.
fn observe(builder: RuntimeBuilder, seed: u64, is_plain: bool) -> Result<Vec<Value>> {
    let mut runtime = builder.seed(seed).always_parallel(true).build()?;
    let (mut program, merges) = (runtime.program(), seed % 5 == 4);
    let model = random_programs::build(&mut program, seed, !merges)?;
    let optimizer = [Optimizer::adam(0.01), Optimizer::sgd(0.05).momentum(0.9), Optimizer::adagrad(0.01)]
        [seed as usize % 3]
        .clone();
    let mut training = Training::new(model.loss, optimizer)
        .merge_steps(1 + usize::from(merges))
        .fuse(!seed.is_multiple_of(7));
    training = training.strategy(if seed % 4 == 3 { Strategy::Reduce } else { Strategy::AllReduce });
    training = training.precision(if seed % 6 == 5 { Precision::Bf16 } else { Precision::F32 });
    let mut step = runtime
        .compile_training(&program, &if seed % 2 == 1 { training.clip_norm(0.5) } else { training })?;
    let names: Vec<&str> = program.parameters().chain(program.buffers()).collect();
    for name in names.iter().filter(|_| is_plain) {
        let value = runtime.parameter(name)?;
        runtime.local_scope(Place(0))?.set(name, value)?;
    }

    let x = tensor(&[ROWS, INPUT[0], INPUT[1]], |index| ((index * index) as f32 * 0.37).sin());
    let ids = Tensor::new(
        [ROWS, INPUT[0]],
        (0..ROWS * INPUT[0]).map(|index| (index * index % IDS) as i64).collect(),
    )?;
    let labels = Tensor::vector((0..ROWS as i64).map(|row| row % 5).collect());
    let feed = Feed::new().with("x", &x).with("ids", &ids).with("label", &labels);
    let inner = &model.named[seed as usize % model.named.len()];
    let (gradient, last) = (format!("{inner}@GRAD"), program.parameters().last().unwrap_or_default());
    let weight = format!("p{}", program.parameters().count() - 1);
    let fetches: [&[&str]; 3] = [&[], &[inner, &gradient, &weight, &format!("{weight}@GRAD"), last], &[]];

    let mut seen = Vec::new();
    for (rows, fetches) in [0..ROWS, 3..13, 7..9].into_iter().zip(fetches) {
        let outcome = step.run(&mut runtime, &feed.clone().range(rows), fetches)?;
        seen.extend(outcome.update().map(|update| Tensor::scalar(update.loss).into()));
        for name in fetches {
            seen.push(outcome.fetched().value(name)?.clone());
            seen.extend(outcome.fetched().on_place(name, Place(1)).ok().cloned());
        }
    }
    for place in Place::all(runtime.places()) {
        let scope = runtime.local_scope(place)?;
        seen.extend(names.iter().map(|name| scope.get(name)).collect::<Result<Vec<_>>>()?);
    }
    let (evaluation, output) = (runtime.compile(&program)?, model.named.last().unwrap());
    seen.push(runtime.run(&evaluation, &feed, &[output])?.value(output)?.clone());
    Ok(seen)
}

#[test]
fn random_programs_give_the_same_bits_fused_or_not_on_any_threads() -> Result<()> {
    for seed in 0..60 {
        let places = [1, 2, 3, 8][seed as usize / 3 % 4];
        let on = |threads| Runtime::builder().cpu_places(places).threads(threads);
        let plain = observe(on(1).fuse_ops(false), seed, true)?;
        assert!(
            plain
                .iter()
                .flat_map(|value| value.tensor().ok()?.as_slice::<f32>().ok())
                .flatten()
                .all(|x| x.is_finite())
        );
        for threads in [1, 3 * places] {
            let fused = observe(on(threads), seed, false)?;
            let differs = plain.iter().zip(&fused).position(|(plain, fused)| plain != fused);
            assert_eq!(
                (differs, fused.len()),
                (None, plain.len()),
                "seed {seed}, {places} places, {threads} threads"
            );
        }
    }
    Ok(())
}

fn compile(
    builder: RuntimeBuilder,
    model: impl Fn(&mut Program, Var) -> Result<Var>,
) -> Result<(Runtime, TrainStep)> {
    let mut runtime = builder.threads(1).build()?;
    let mut program = runtime.program();
    let x = program.input("x", VarType::rows(DType::F32, [4, 300]))?;
    let y = model(&mut program, x)?;
    let loss = program.reduce_sum(y, &[1, 2], false)?;
    let step = runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(0.1)))?;
    Ok((runtime, step))
}

fn titles(graph: &Graph) -> Vec<String> {
    graph.ops().map(|op| graph.op(op).op().title()).collect()
}

fn two_layers(program: &mut Program, mut x: Var) -> Result<Var> {
    for layer in 0..2 {
        let weight = program.parameter(&format!("w{layer}"), [300, 300], Init::GlorotUniform)?;
        let bias = program.parameter(&format!("b{layer}"), [300], Init::Zeros)?;
        x = program.linear(x, weight, bias).and_then(|x| program.relu(x))?;
    }
    Ok(x)
}

#[test]
fn a_bias_and_a_relu_ride_on_their_product_unless_fusion_is_off() -> Result<()> {
    let (runtime, step) = compile(Runtime::builder(), two_layers)?;
    let fused = titles(&step.fused_graph(&runtime, 8)?);
    assert_eq!(fused.iter().filter(|title| *title == "matmul+add+relu").count(), 2, "{fused:?}");
    assert!(fused.iter().any(|title| title == "matmul+relu_grad"), "{fused:?}");

    let (runtime, step) = compile(Runtime::builder().fuse_ops(false), two_layers)?;
    assert_eq!(titles(&step.fused_graph(&runtime, 8)?), titles(step.graph()));
    Ok(())
}

fn self_attention(program: &mut Program, x: Var) -> Result<Var> {
    let gain = program.parameter("gain", [300], Init::Constant(0.1))?;
    let x = program.layer_norm(x, -1, 1e-5).and_then(|x| program.mul(x, gain))?;
    let (queries, keys) = (program.slice(x, 2, 0, 100, 1)?, program.slice(x, 2, 100, 200, 1)?);
    let scores = program.transpose(keys, &[0, 2, 1]).and_then(|keys| program.matmul(queries, keys))?;
    let weights = program.softmax(scores, -1)?;
    program.name(weights, "weights")?;
    program.matmul(weights, x)
}

#[test]
fn an_attention_is_one_op_that_reads_its_views_through_strides() -> Result<()> {
    let (mut runtime, mut step) = compile(Runtime::builder(), self_attention)?;
    let graph = step.fused_graph(&runtime, 8)?;
    let fused: Vec<String> = titles(&graph).into_iter().filter(|title| title.contains("softmax")).collect();
    assert!(
        matches!(&fused[..], [one] if one.starts_with("fused layer_norm+mul+batched_matmul+softmax+")),
        "{fused:?}"
    );
    assert!(
        fused[0].contains("softmax_grad") && !fused[0].contains("slice") && !fused[0].contains("transpose")
    );

    runtime.start_trace(1000);
    step.run(&mut runtime, &Feed::new().with("x", &tensor(&[8, 4, 300], |index| (index as f32).sin())), &[])?;
    let profile = runtime.finish_trace().unwrap().profile();
    let (_, steps) = profile.split_once("Within the fused ops").unwrap();
    assert!(steps.contains("\n  softmax_grad ") && steps.contains("\n  batched_matmul "), "{profile}");
    Ok(())
}

#[test]
fn a_fused_graph_is_read_back_from_text_and_trains_alike() -> Result<()> {
    let x = tensor(&[8, 4, 300], |index| (index as f32).sin());
    let [(mut first, mut step), (mut second, _)] =
        [(); 2].map(|()| compile(Runtime::builder().cpu_places(2), self_attention).unwrap());
    let text = step.fused_graph(&first, 8)?.to_string();
    assert!(text.contains("-> weights"), "{text}");
    step.run(&mut first, &Feed::new().with("x", &x), &[])?;
    let loaded = second.load(text.parse()?)?;
    second.run(&loaded, &Feed::new().with("x", &x), &[])?;
    assert_ne!(floats(&first.parameter("gain")?), [0.1; 300]);
    assert_eq!(first.parameter("gain")?, second.parameter("gain")?);
    Ok(())
}

#[test]
fn a_fused_op_written_by_hand_is_checked() -> Result<()> {
    let run = |attributes: &str| {
        let mut runtime = Runtime::builder().build()?;
        let text = format!(
            "oarlock-graph 1\nplaces 1\ntemporary x\nop0 = feed {{type = f32[rows, 2]}} () => (x#0/0)\n\
             op1 = oarlock.fused {{{attributes}}} (x#0/0) => (y#0/0)"
        );
        let loaded = runtime.load(text.parse()?)?;
        let x = tensor(&[3, 2], |index| index as f32 - 2.0);
        anyhow::Ok(floats(runtime.run(&loaded, &Feed::new().with("x", &x), &["y"])?.tensor("y")?).to_vec())
    };
    let sum = r#"s00 = "relu 0 -> a", s01 = "sum_to 1 -> b", s01.dims = [2]"#;
    assert_eq!(run(&format!("block_rows = 2, results = [2], {sum}"))?, [2.0, 4.0]);
    for (attributes, cause) in [
        (format!("block_rows = 0, results = [2], {sum}"), "at least 1 row"),
        (format!("block_rows = 1, results = [0], {sum}"), "outputs of the steps"),
        (format!(r#"block_rows = 1, results = [3], {sum}, s02 = "add 0 2 -> c""#), "not ready"),
        (r#"block_rows = 1, results = [1], s00 = "relu 9 -> a""#.into(), "not ready"),
        (r#"block_rows = 1, results = [1], s00 = "channel_moments 0 -> a""#.into(), "cannot be fused"),
        (r#"block_rows = 1, results = [1], s00 = "relu""#.into(), "must be like"),
    ] {
        assert_fails(run(&attributes), &[cause]);
    }
    Ok(())
}

#[test]
fn an_error_within_a_fused_op_names_its_step() -> Result<()> {
    let mut runtime = Runtime::builder().build()?;
    let mut program = runtime.program();
    let ids = program.input("ids", VarType::rows(DType::I64, []))?;
    let table = program.parameter("table", [4, 3], Init::Zeros)?;
    let rows = program.embedding(table, ids)?;
    let y = program.tanh(rows)?;
    program.name(rows, "rows").and_then(|()| program.name(y, "y"))?;
    let (executable, ids) = (runtime.compile(&program)?, Tensor::vector(vec![1i64, 4]));
    let result = runtime.run(&executable, &Feed::new().with("ids", &ids), &["y"]);
    assert_fails(result, &["fused embedding+tanh", "embedding -> `rows`", "id 4 is out of range"]);
    Ok(())
}

#[test]
fn a_product_that_has_an_activation_already_keeps_it() -> Result<()> {
    let mut runtime = Runtime::builder().cpu_places(1).build()?;
    let mut program = runtime.program();
    let x = program.input("x", VarType::rows(DType::F32, [2]))?;
    let w = program.parameter("w", [2, 2], Init::Constant(1.0))?;
    let y = program.apply(Op::new("oarlock.product").with("relu", true), &[x, w])?;
    program.name(y, "y")?;
    let evaluation = runtime.compile(&program)?;
    let x = tensor(&[2, 2], |index| index as f32 - 2.0);
    let fetched = runtime.run(&evaluation, &Feed::new().with("x", &x), &["y"])?;
    assert_eq!(floats(fetched.tensor("y")?), [0.0, 0.0, 1.0, 1.0]);
    Ok(())
}
