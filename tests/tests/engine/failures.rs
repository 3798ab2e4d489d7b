//! An op that fails or panics ends its run, and leaves nothing half done in use.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, bail};
use oarlock_engine::extend::{
    Collective, CollectiveKind, Communicator, InProcessCommunicator, Kernel, OpSchema, Operand, Output, Part,
    Span,
};
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{
    DType, Device, Op, OpFailure, Optimizer, Place, Registry, Runtime, Strategy, Tensor, Training,
};
use oarlock_tests::assert_fails;
use oarlock_tests::models::{Model, agreed_weights};
use oarlock_tests::threads::{add_meeting, meet};

use crate::device::queued_places;

const WORKS: usize = 0;
const FAILS: usize = 1;
const PANICS: usize = 2;

/// Adds `fragile`, which changes nothing and does as `mode` says on the last place, and
/// `fragile_backward`, which does so only in the backward pass.
fn registry(mode: &Arc<AtomicUsize>) -> Result<Registry> {
    let mut registry = Registry::default();
    let schema = |kind| OpSchema::new(kind, |_| Ok(vec![Output::InPlace(0)]));
    registry.add_op(schema("fragile"))?;
    let mode = Arc::clone(mode);
    registry.add_kernel("fragile", Device::CPU, DType::F32, move |request| {
        let (mode, is_last) = (Arc::clone(&mode), request.place().0 + 1 == request.places());
        Ok(Kernel::new(move |_| match mode.load(Ordering::Relaxed) {
            FAILS if is_last => bail!("out of luck"),
            PANICS if is_last => panic!("out of {}", "luck"),
            _ => Ok(()),
        }))
    })?;
    registry.add_op(schema("fragile_backward").gradient(|cx| {
        let grad = cx.grad()?;
        cx.set(0, |program| program.apply(Op::new("fragile"), &[grad]))
    }))?;
    registry.add_kernel("fragile_backward", Device::CPU, DType::F32, |_| Ok(Kernel::new(|_| Ok(()))))?;
    Ok(registry)
}

#[test]
fn a_step_that_fails_while_others_wait_to_reduce_changes_nothing() -> Result<()> {
    let (model, mode) = (Model::SMALL_MLP, Arc::default());
    let cpu = |threads| Runtime::builder().cpu_places(3).threads(threads);
    for builder in [cpu(1), cpu(2), cpu(8), queued_places(3)] {
        for (strategy, merge_steps) in
            [(Strategy::AllReduce, 1), (Strategy::Reduce, 1), (Strategy::AllReduce, 2)]
        {
            let builder = builder.clone().registry(registry(&mode)?).always_parallel(true);
            // With a bucket each, the last layer's gradients are exchanged before the failure.
            let build = |program: &mut _| {
                let loss = model
                    .build_with(program, |program, x| program.apply(Op::new("fragile_backward"), &[x]))?;
                Ok(Training::new(loss, Optimizer::adam(0.01))
                    .strategy(strategy)
                    .merge_steps(merge_steps)
                    .fuse(false))
            };
            let expected = model.train_with(builder.clone(), &[6; 4], build)?;

            let (mut runtime, data) = (builder.build()?, model.data(24)?);
            let mut program = runtime.program();
            let training = build(&mut program)?;
            let mut step = runtime.compile_training(&program, &training)?;
            for feed in (0..24).step_by(6).map(|start| data.feed().range(start..start + 6)) {
                for trouble in [FAILS, PANICS] {
                    mode.store(trouble, Ordering::Relaxed);
                    let error =
                        assert_fails(step.run(&mut runtime, &feed, &[]), &["(fragile)", "out of luck"]);
                    assert_eq!(
                        error.downcast_ref::<OpFailure>().map(|failure| failure.place),
                        Some(Place(2))
                    );
                }
                mode.store(WORKS, Ordering::Relaxed);
                step.run(&mut runtime, &feed, &[])?;
            }
            assert!(
                agreed_weights(&mut runtime, &program)? == expected.weights,
                "{strategy:?}, {merge_steps}"
            );
        }
    }
    Ok(())
}

/// Its broadcasts, which come after an owner's update, fail unless the mode is `WORKS`.
struct FragileBroadcasts(Arc<AtomicUsize>);

impl Communicator for FragileBroadcasts {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        let mode = Arc::clone(&self.0);
        let check = Part::new(move |_| match mode.load(Ordering::Relaxed) {
            WORKS => Ok(()),
            _ => bail!("out of luck"),
        });
        // Reading the source makes the check wait for the update.
        let check = check.reads(Operand::Output(collective.root().0), Span::Whole);
        let check = (collective.kind() == CollectiveKind::Broadcast).then_some(check);
        let parts = InProcessCommunicator::default().lower(collective)?.into_parts();
        Ok(Kernel::from_parts(check.into_iter().chain(parts)))
    }
}

#[test]
fn after_a_failure_in_the_update_steps_are_refused_until_state_is_restored() -> Result<()> {
    let (model, mode) = (Model::SMALL_MLP, Arc::new(AtomicUsize::new(FAILS)));
    let builder =
        Runtime::builder().cpu_places(3).communicator(Arc::new(FragileBroadcasts(Arc::clone(&mode))));
    let training = |loss| Training::new(loss, Optimizer::adam(0.01)).strategy(Strategy::Reduce);
    let (mut runtime, data) = (builder.clone().build()?, model.data(6)?);
    let mut program = runtime.program();
    let loss = model.build(&mut program)?;
    let mut step = runtime.compile_training(&program, &training(loss))?;
    let saved = program.parameters().map(|name| runtime.parameter(name)).collect::<Result<Vec<_>>>()?;

    assert_fails(step.run(&mut runtime, &data.feed(), &[]), &["fused_broadcast", "out of luck"]);
    mode.store(WORKS, Ordering::Relaxed);
    assert_fails(runtime.parameter("w0"), &["`w0`", "half updated"]);
    program.parameters().zip(&saved).try_for_each(|(name, value)| runtime.set_parameter(name, value))?;
    assert_fails(step.run(&mut runtime, &data.feed(), &[]), &["train", "half updated"]);
    step.reset(&mut runtime)?;
    step.run(&mut runtime, &data.feed(), &[])?;
    assert!(agreed_weights(&mut runtime, &program)? == model.train(builder, &[6], training)?.weights);
    Ok(())
}

fn tester(mode: &Arc<AtomicUsize>, lines: &str) -> Result<GraphTester> {
    let mut tester = GraphTester::new(Runtime::builder().registry(registry(mode)?))?;
    *tester.graph() = format!("oarlock-graph 1\nplaces 1\n{lines}").parse()?;
    ["x", "bystander"].into_iter().try_for_each(|name| tester.fill(name, Place(0), Tensor::scalar(1f32)))?;
    Ok(tester)
}

#[test]
fn a_half_updated_value_is_refused_until_it_is_set_again() -> Result<()> {
    let mode = Arc::new(AtomicUsize::new(WORKS));
    let mut tester =
        tester(&mode, "a = add (x#0/0, bystander#0/0) => (x#1/0)\nb = fragile (x#1/0) => (x#2/0)")?;
    tester.share("alias", "x", Place(0))?;
    for trouble in [FAILS, PANICS] {
        tester.run()?;
        mode.store(trouble, Ordering::Relaxed);
        assert_fails(tester.run(), &["op1 (fragile)", "place 0", "`x`", "out of luck"]);
        mode.store(WORKS, Ordering::Relaxed);
        assert_fails(tester.run(), &["`x`", "half updated"]);
        assert_fails(tester.read("alias", Place(0)), &["`alias`", "half updated"]);
        assert_eq!(tester.read("bystander", Place(0))?, Tensor::scalar(1f32).into());

        tester.fill("x", Place(0), Tensor::scalar(10f32))?;
        tester.run()?;
        assert_eq!(tester.read("alias", Place(0))?, Tensor::scalar(11f32).into());
    }
    Ok(())
}

#[test]
fn a_skipped_op_does_not_vouch_for_a_half_updated_value() -> Result<()> {
    let mode = Arc::new(AtomicUsize::new(FAILS));
    let mut tester = tester(&mode, "a = fragile (bystander#0/0) => (x#0/0) when due#0/0")?;
    tester.fill("due", Place(0), Tensor::flag(true))?;
    assert_fails(tester.run(), &["out of luck"]);
    tester.fill("due", Place(0), Tensor::flag(false))?;
    assert_fails(tester.run(), &["`x`", "half updated"]);
    assert_fails(tester.read("x", Place(0)), &["`x`", "half updated"]);
    Ok(())
}

#[test]
fn of_several_errors_at_once_one_survives_whole() -> Result<()> {
    let mut registry = Registry::default();
    add_meeting(&mut registry, 4, |number| bail!("trouble {number}"))?;
    let mut runtime = Runtime::builder().threads(4).always_parallel(true).registry(registry).build()?;
    for _ in 0..20 {
        let error = assert_fails(meet(&mut runtime), &["trouble"]);
        let number = error.root_cause().to_string().replace("trouble ", "");
        assert_eq!(format!("{error:#}"), format!("op{number} (meet) failed on place 0: trouble {number}"));
    }
    Ok(())
}

#[test]
fn every_worker_takes_part_and_ends_with_its_runtime() -> Result<()> {
    thread_local!(static HELD: RefCell<Option<Arc<()>>> = const { RefCell::new(None) });
    for (threads, fails) in [(2, false), (3, true), (8, false), (8, true)] {
        let (mut registry, token) = (Registry::default(), Arc::new(()));
        let weak = Arc::downgrade(&token);
        add_meeting(&mut registry, threads, move |_| {
            HELD.set(weak.upgrade());
            if fails { panic!("out of luck") } else { Ok(()) }
        })?;
        let mut runtime = Runtime::builder().threads(threads).registry(registry).build()?;
        assert_eq!(meet(&mut runtime).is_err(), fails);
        HELD.take();
        assert_eq!(Arc::strong_count(&token), threads, "each worker but the caller holds the token");
        drop(runtime);
        assert_eq!(Arc::strong_count(&token), 1);
    }
    Ok(())
}
