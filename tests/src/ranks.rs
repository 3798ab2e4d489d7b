//! Bodies for communicators that span ranks. Every rank calls them, with a runtime of its own.

use anyhow::Result;
use oarlock_engine::handles::*;
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{
    Compression, DType, Feed, Init, Lod, Ops, Optimizer, Place, Program, Runtime, RuntimeBuilder,
    SelectedRows, Tensor, Training, Value, Var, VarType, f16,
};

use crate::tensor_ops::attention;

/// What a variable holds on a place, counted through all ranks.
type Fill = fn(usize) -> Value;

fn dense(place: usize) -> Value {
    Tensor::new([7, 1000], (0..7000).map(|index| (index % 11 * (place + 1)) as f32).collect()).unwrap().into()
}

fn halves(place: usize) -> Value {
    Tensor::vector(vec![f16::from_f32(60_000.0), f16::from_f32(place as f32)]).into()
}

fn integers(place: usize) -> Value {
    Tensor::vector(vec![i64::MAX - place as i64, place as i64 * 3 - 4]).into()
}

fn even_sequences(place: usize) -> Value {
    Tensor::vector(vec![place as f64; 3]).with_lod(Lod::from_lengths([1, 2])).unwrap().into()
}

fn ragged(place: usize) -> Value {
    Tensor::vector(vec![place as i32; place + 1]).with_lod(Lod::from_lengths([place, 1])).unwrap().into()
}

fn sparse(place: usize) -> Value {
    let rows = (place + 2) % 3;
    let values = Tensor::new([rows, 2], vec![place as f32; rows * 2]).unwrap();
    SelectedRows::new(9, vec![place as i64; rows], values).unwrap().into()
}

#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    AllToAll,
    AllToOne,
    OneToAll,
}

fn cases() -> Vec<(OpHandle, Pattern, Vec<Fill>)> {
    use Pattern::*;
    use Reduction::*;
    let mut cases: Vec<(OpHandle, Pattern, Vec<Fill>)> = vec![
        (AllReduceOpHandle::new(Sum).into(), AllToAll, vec![sparse]),
        (ReduceOpHandle::new(Sum).into(), AllToOne, vec![sparse]),
        (GatherOpHandle::new().into(), AllToOne, vec![sparse]),
        (GradMergeAllReduceOpHandle::new(Sum, "yes").into(), AllToAll, vec![dense]),
        (GradMergeAllReduceOpHandle::new(Sum, "no").into(), AllToAll, vec![dense]),
        (FusedGradMergeAllReduceOpHandle::new(Sum, "yes").into(), AllToAll, vec![dense, dense]),
        (FusedGradMergeAllReduceOpHandle::new(Sum, "no").into(), AllToAll, vec![dense, dense]),
        (FusedBroadcastOpHandle::new().into(), OneToAll, vec![dense, sparse, halves]),
    ];
    for reduction in [Sum, Mean, Min, Max] {
        for fill in [dense, halves, integers] {
            cases.push((AllReduceOpHandle::new(reduction).into(), AllToAll, vec![fill]));
            cases.push((ReduceOpHandle::new(reduction).into(), AllToOne, vec![fill]));
            cases.push((ReduceScatterOpHandle::new(reduction).into(), AllToAll, vec![fill]));
        }
        let mixed: Vec<Fill> = vec![dense, even_sequences, halves, dense];
        cases.push((FusedAllReduceOpHandle::new(reduction).into(), AllToAll, mixed.clone()));
        cases.push((FusedReduceOpHandle::new(reduction).into(), AllToOne, mixed));
    }
    for fill in [dense, ragged, sparse] {
        cases.push((AllGatherOpHandle::new().into(), AllToAll, vec![fill]));
        cases.push((BroadcastOpHandle::new().into(), OneToAll, vec![fill]));
    }
    cases
}

/// For each case and variable, the result on each place that has one.
fn run_cases(tester: &mut GraphTester, root: Place) -> Result<Vec<Vec<Value>>> {
    let (world, places) = (tester.runtime().world(), tester.places().len());
    let first_place = world.rank() * places;
    tester.runtime().global_scope().set("yes", Tensor::flag(true))?;
    tester.runtime().global_scope().set("no", Tensor::flag(false))?;
    let mut results = Vec::new();
    for (case, (handle, pattern, fills)) in cases().into_iter().enumerate() {
        let on = |is_one: bool| if is_one { vec![root] } else { tester.places().collect() };
        let (sources, targets) = (on(pattern == Pattern::OneToAll), on(pattern == Pattern::AllToOne));
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (variable, fill) in fills.into_iter().enumerate() {
            let input = format!("in{case}.{variable}");
            let output =
                if handle.op().kind().contains("merge") { input.clone() } else { format!("{input}.out") };
            tester.fill_each(&input, |place| fill(first_place + place.0))?;
            inputs.extend(sources.iter().map(|&place| tester.input(&input, place)));
            outputs.extend(targets.iter().map(|&place| tester.output(&output, place)));
            results.push((output, targets.clone()));
        }
        tester.add_op(handle, &inputs, &outputs)?;
    }
    tester.run()?;
    results
        .iter()
        .map(|(name, places)| places.iter().map(|&place| tester.read(name, place)).collect())
        .collect()
}

/// Every collective's handle gives this rank's places what as many CPU places in one process get.
pub fn check_handles(builder: RuntimeBuilder) -> Result<()> {
    let mut tester = GraphTester::new(builder.threads(2))?;
    let (world, places) = (tester.runtime().world(), tester.places().len());
    let mut alone = GraphTester::new(Runtime::builder().cpu_places(world.size() * places))?;
    let root = Place(places - 1);
    for (index, (found, all)) in
        run_cases(&mut tester, root)?.iter().zip(&run_cases(&mut alone, root)?).enumerate()
    {
        let own = if all.len() == 1 { all } else { &all[world.rank() * places..][..places] };
        assert!(found == own, "variable {index} in {world:?}, with {places} places");
    }
    Ok(())
}

/// Compresses the dense gradient of [`train`].
pub fn compressed(training: Training) -> Training {
    training.compress(Compression::top_k(0.75).dense_updates(1).min_elements(1))
}

/// Trains a model with a sparse and a dense parameter, on this rank's uneven share of the rows.
pub fn train(builder: RuntimeBuilder, configure: impl Fn(Training) -> Training) -> Result<Vec<f32>> {
    train_model(builder, configure, |program, ids| {
        let table = program.parameter("table", [9, 4], Init::GlorotUniform)?;
        let weight = program.parameter("weight", [4, 3], Init::GlorotUniform)?;
        program.embedding(table, ids).and_then(|rows| program.matmul(rows, weight))
    })
}

/// Like [`train`], with [`attention`]. The result includes the running statistics.
pub fn train_layers(builder: RuntimeBuilder, configure: impl Fn(Training) -> Training) -> Result<Vec<f32>> {
    train_model(
        builder,
        |training| configure(training.clip_norm(0.2)),
        |program, ids| {
            let table = program.parameter("table", [9, 12], Init::GlorotUniform)?;
            program.gather(table, ids, 0).and_then(|rows| attention(program, rows))
        },
    )
}

fn train_model(
    builder: RuntimeBuilder,
    configure: impl Fn(Training) -> Training,
    logits_of: fn(&mut Program, Var) -> Result<Var>,
) -> Result<Vec<f32>> {
    let mut runtime = builder.build()?;
    let mut program = runtime.program();
    let ids = program.input("ids", VarType::rows(DType::I64, []))?;
    let labels = program.input("labels", VarType::rows(DType::I64, []))?;
    let logits = logits_of(&mut program, ids)?;
    let loss = program.cross_entropy(logits, labels)?;
    let training = Training::new(loss, Optimizer::sgd(0.5).momentum(0.9));
    let mut step = runtime.compile_training(&program, &configure(training))?;

    let world = runtime.world();
    for rows in [7usize, 1, 5, 2, 9, 3] {
        let column =
            |modulus| Tensor::vector((0..rows).map(|row| (row * rows % modulus + row % 2) as i64).collect());
        let (ids, labels) = (column(8), column(2));
        let start_of = |rank: usize| rows.min(rank * rows.div_ceil(world.size()));
        let share = start_of(world.rank())..start_of(world.rank() + 1);
        step.run(&mut runtime, &Feed::new().with("ids", &ids).with("labels", &labels).range(share), &[])?;
    }
    let mut values = Vec::new();
    for name in program.parameters().chain(program.buffers()) {
        values.extend_from_slice(runtime.parameter(name)?.as_slice()?);
    }
    Ok(values)
}
