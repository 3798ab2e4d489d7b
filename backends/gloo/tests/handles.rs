//! Every op handle and strategy across ranks, against as many places in one process.

#![cfg(feature = "gloo")]

mod common;

use anyhow::Result;
use common::on_ranks;
use oarlock_engine::handles::*;
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{
    DType, Feed, Init, Lod, Ops, Optimizer, Place, Runtime, RuntimeBuilder, SelectedRows, Strategy, Tensor,
    Training, Value, VarType, f16,
};

const SHAPES: [(usize, usize); 4] = [(2, 1), (2, 2), (3, 1), (3, 2)];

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
fn run_cases(builder: RuntimeBuilder, first_place: usize, root: Place) -> Result<Vec<Vec<Value>>> {
    let mut tester = GraphTester::new(builder.threads(2))?;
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

#[test]
fn every_handle_gives_what_one_process_gives() -> Result<()> {
    for (ranks, places) in SHAPES {
        let root = Place(places - 1);
        let expected = run_cases(Runtime::builder().cpu_places(ranks * places), 0, root)?;
        on_ranks(ranks, |rank, context| {
            let builder = Runtime::builder().cpu_places(places).communicator(context.communicator());
            for (index, (found, all)) in
                run_cases(builder, rank * places, root)?.iter().zip(&expected).enumerate()
            {
                let own = if all.len() == 1 { all } else { &all[rank * places..][..places] };
                assert!(found == own, "variable {index} on rank {rank} of {ranks}, with {places} places");
            }
            Ok(())
        });
    }
    Ok(())
}

/// Trains a model with a sparse and a dense parameter, on this rank's uneven share of the rows.
fn train(builder: RuntimeBuilder, configure: impl Fn(Training) -> Training) -> Result<Vec<f32>> {
    let mut runtime = builder.build()?;
    let mut program = runtime.program();
    let ids = program.input("ids", VarType::rows(DType::I64, []))?;
    let labels = program.input("labels", VarType::rows(DType::I64, []))?;
    let table = program.parameter("table", [9, 4], Init::GlorotUniform)?;
    let weight = program.parameter("weight", [4, 3], Init::GlorotUniform)?;
    let rows = program.embedding(table, ids)?;
    let logits = program.matmul(rows, weight)?;
    let loss = program.cross_entropy(logits, labels)?;
    let training = Training::new(loss, Optimizer::sgd(0.5).momentum(0.9)).clip_norm(0.3);
    let mut step = runtime.compile_training(&program, &configure(training))?;

    let world = runtime.world();
    for rows in [7, 1, 5, 2, 9, 3] {
        let column =
            |modulus| Tensor::vector((0..rows).map(|row| (row * rows % modulus + row % 2) as i64).collect());
        let (ids, labels) = (column(8), column(2));
        let share = rows * world.rank() / world.size()..rows * (world.rank() + 1) / world.size();
        step.run(&mut runtime, &Feed::new().with("ids", &ids).with("labels", &labels).range(share), &[])?;
    }
    Ok([runtime.parameter("table")?.as_slice()?, runtime.parameter("weight")?.as_slice()?].concat())
}

#[test]
fn every_strategy_and_merge_variant_trains_as_one_place_does() -> Result<()> {
    let variants =
        [Strategy::AllReduce, Strategy::Reduce].map(|s| [(s, 1, true), (s, 2, true), (s, 2, false)]);
    for (ranks, places) in SHAPES {
        let all = on_ranks(ranks, |_, context| {
            let mut results = Vec::new();
            for &(strategy, merge_steps, fuse) in variants.as_flattened() {
                let builder = Runtime::builder().cpu_places(places).communicator(context.communicator());
                let found = train(builder, |training| {
                    training.strategy(strategy).merge_steps(merge_steps).fuse(fuse)
                })?;
                let alone = train(Runtime::builder(), |training| training.merge_steps(merge_steps))?;
                assert!(
                    found.iter().zip(&alone).all(|(a, b)| (a - b).abs() < 1e-5),
                    "{strategy:?}: {found:?}"
                );
                results.push(found);
            }
            Ok(results)
        });
        assert!(all.iter().all(|own| *own == all[0]), "the ranks' bits differ");
    }
    Ok(())
}
