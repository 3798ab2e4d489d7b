//! Who holds what, and how often places communicate.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use oarlock_engine::extend::{Collective, Communicator, InProcessCommunicator, Kernel, Part};
use oarlock_engine::{
    DType, Feed, Init, Ops, Optimizer, Place, Runtime, Strategy, Tensor, Training, VarType,
};
use oarlock_tests::models::{Model, agreed_weights};

/// Counts the collectives that really run.
#[derive(Default)]
struct Counting(Arc<AtomicUsize>);

impl Communicator for Counting {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        let count = Arc::clone(&self.0);
        let counter = Part::new(move |_| {
            count.fetch_add(1, Ordering::Relaxed);
            Ok(())
        });
        let parts = InProcessCommunicator::default().lower(collective)?.into_parts();
        Ok(Kernel::from_parts(parts.chain([counter])))
    }
}

/// The number of collectives in each of six steps.
fn collectives(model: Model, configure: impl FnOnce(Training) -> Training) -> Result<Vec<usize>> {
    let counting = Arc::new(Counting::default());
    let mut runtime = Runtime::builder().cpu_places(3).communicator(counting.clone()).build()?;
    let (mut program, data) = (runtime.program(), model.data(8)?);
    let training = configure(Training::new(model.build(&mut program)?, Optimizer::sgd(0.1)));
    let mut step = runtime.compile_training(&program, &training)?;
    let run = |_| step.run(&mut runtime, &data.feed(), &[]).map(|_| counting.0.swap(0, Ordering::Relaxed));
    (0..6).map(run).collect()
}

#[test]
fn merging_three_steps_communicates_once_in_three() -> Result<()> {
    for model in [Model::SMALL_MLP, Model::BagOfWords] {
        for (strategy, fuse) in
            [Strategy::AllReduce, Strategy::Reduce].into_iter().flat_map(|s| [(s, true), (s, false)])
        {
            let configure = |training: Training| training.strategy(strategy).fuse(fuse).clip_norm(1.0);
            let each = collectives(model, configure)?[0];
            assert!(each > 0);
            assert_eq!(
                collectives(model, |training| configure(training).merge_steps(3))?,
                [0, 0, each, 0, 0, each]
            );
        }
    }
    Ok(())
}

#[test]
fn a_bucket_takes_one_collective() -> Result<()> {
    // One more carries the places' reports to the gate.
    assert_eq!(collectives(Model::SMALL_MLP, |training| training)?, [1 + 1; 6]);
    assert_eq!(collectives(Model::SMALL_MLP, |training| training.fuse(false))?, [6 + 1; 6]);
    assert_eq!(collectives(Model::SMALL_MLP, |training| training.strategy(Strategy::NoReduce))?, [1; 6]);
    Ok(())
}

#[test]
fn reduce_keeps_optimizer_state_on_balanced_owners_only() -> Result<()> {
    let (model, mut runtime) = (Model::Mlp(&[16, 16, 16, 16, 16]), Runtime::builder().cpu_places(2).build()?);
    let (mut program, data) = (runtime.program(), model.data(8)?);
    let training =
        Training::new(model.build(&mut program)?, Optimizer::adam(0.01)).strategy(Strategy::Reduce);
    let mut step = runtime.compile_training(&program, &training)?;
    step.run(&mut runtime, &data.feed(), &[])?;

    let mut loads = [0, 0];
    for name in program.parameters() {
        let mut owners = Vec::new();
        for (place, state) in
            Place::all(2).flat_map(|place| [(place, "first_moment"), (place, "second_moment")])
        {
            owners.extend(
                runtime.local_scope(place)?.contains(&format!("{name}@train.{state}")).then_some(place),
            );
        }
        assert!(matches!(owners[..], [a, b] if a == b), "the state of `{name}` is on {owners:?}");
        loads[owners[0].0] += runtime.parameter(name)?.shape().iter().product::<usize>();
    }
    assert_eq!(loads, [2 * (16 * 16 + 16); 2]);
    let updates = step.graph().ops().filter(|&op| step.graph().op(op).op().kind() == "adam");
    assert_eq!(updates.count(), 2, "one fused update for each owner");
    Ok(())
}

#[test]
fn optimizer_state_follows_a_change_of_strategy() -> Result<()> {
    let (model, builder) = (Model::SMALL_MLP, Runtime::builder().cpu_places(3));
    let training = |loss| Training::new(loss, Optimizer::adam(0.01));
    let mut runtime = builder.clone().build()?;
    let (mut program, data) = (runtime.program(), model.data(24)?);
    let loss = model.build(&mut program)?;
    for (index, strategy) in
        [Strategy::AllReduce, Strategy::Reduce, Strategy::AllReduce].into_iter().enumerate()
    {
        let mut step = runtime.compile_training(&program, &training(loss).strategy(strategy))?;
        step.run(&mut runtime, &data.feed().range(8 * index..8 * index + 8), &[])?;
    }
    assert!(agreed_weights(&mut runtime, &program)? == model.train(builder, &[8; 3], training)?.weights);
    Ok(())
}

#[test]
fn gradients_add_up_in_place_order_in_any_bucket() -> Result<()> {
    let x = Tensor::vector(vec![4e8f32, 4.0, -4e8, 4.0]);
    for strategy in [Strategy::AllReduce, Strategy::Reduce] {
        for (fuse, bucket_bytes) in [(false, 1), (true, 1), (true, 500), (true, 1 << 20)] {
            let mut runtime = Runtime::builder().cpu_places(4).always_parallel(true).build()?;
            let mut program = runtime.program();
            let (input, mut total) = (program.input("x", VarType::rows(DType::F32, []))?, None);
            for len in [3, 100, 9000, 17] {
                let sum = program
                    .parameter(&format!("w{len}"), [len], Init::Zeros)
                    .and_then(|w| program.sum_rows(w))?;
                total = Some(total.map_or(Ok(sum), |total| program.add(total, sum))?);
            }
            let training = Training::new(program.mul(input, total.unwrap())?, Optimizer::sgd(1.0));
            let training = training.strategy(strategy).fuse(fuse).bucket_bytes(bucket_bytes);
            runtime.compile_training(&program, &training)?.run(
                &mut runtime,
                &Feed::new().with("x", &x),
                &[],
            )?;
            // In f32, ((1e8 + 1) - 1e8) + 1 is 1.
            assert!(agreed_weights(&mut runtime, &program)?.iter().all(|&weight| weight == -1.0));
        }
    }
    Ok(())
}

#[test]
fn compiling_again_keeps_the_rows_merged_so_far() -> Result<()> {
    let mut runtime = Runtime::builder().cpu_places(2).build()?;
    let mut program = runtime.program();
    let training = Training::new(Model::SMALL_MLP.build(&mut program)?, Optimizer::sgd(0.1)).merge_steps(2);
    let data = Model::SMALL_MLP.data(8)?;
    let mut step = runtime.compile_training(&program, &training)?;
    step.run(&mut runtime, &data.feed().range(0..5), &[])?;
    runtime.compile_training(&program, &training)?;
    let update = step.run(&mut runtime, &data.feed().range(5..8), &[])?.update();
    assert_eq!(update.map(|update| update.weight), Some(8.0));
    Ok(())
}
