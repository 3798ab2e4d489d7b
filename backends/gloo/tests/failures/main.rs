//! The ways in which ranks let each other down, with real processes.

#![cfg(feature = "gloo")]

mod processes;
mod strangers;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use oarlock_engine::extend::{Kernel, OpSchema, Output};
use oarlock_engine::handles::{AllReduceOpHandle, GradMergeAllReduceOpHandle};
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{
    DType, Feed, Init, NonFiniteGradient, OnNonFinite, Op, Ops, Optimizer, Place, Registry, Runtime,
    RuntimeBuilder, Tensor, TrainStep, Training, Update, Value, VarType, f16,
};
use oarlock_gloo::{GlooContext, Lane, ParallelContext, Reduction};
use processes::{Ranks, assert_error, signal_self};
use rustix::process::Signal;

const LANE: Lane = Lane::ring(0);

/// One weight, `w = 0`, and the loss `w * x`: plain SGD subtracts a batch's mean.
struct Probe {
    runtime: Runtime,
    step: TrainStep,
}

impl Probe {
    fn new(context: &GlooContext) -> Result<Self> {
        Self::with(context, Optimizer::sgd(1.0), OnNonFinite::Stop)
    }

    fn with(context: &GlooContext, optimizer: Optimizer, on_non_finite: OnNonFinite) -> Result<Self> {
        let mut runtime = runtime(context).build()?;
        let mut program = runtime.program();
        let x = program.input("x", VarType::rows(DType::F32, []))?;
        let w = program.parameter("w", [], Init::Zeros)?;
        let training = Training::new(program.mul(x, w)?, optimizer).on_non_finite(on_non_finite);
        Ok(Self { step: runtime.compile_training(&program, &training)?, runtime })
    }

    fn train(&mut self, batch: &[f32]) -> Result<Update> {
        let x = Tensor::vector(batch.to_vec());
        Ok(self.step.run(&mut self.runtime, &Feed::new().with("x", &x), &[])?.update().unwrap())
    }

    fn w(&self) -> f32 {
        self.runtime.parameter("w").unwrap().as_slice().unwrap()[0]
    }
}

fn runtime(context: &GlooContext) -> RuntimeBuilder {
    Runtime::builder().communicator(context.communicator()).threads(2)
}

/// Graphs with the op `touch`, which does `effect` and leaves its operand as it is.
fn tester_with(builder: RuntimeBuilder, effect: fn(Place) -> Result<()>) -> Result<GraphTester> {
    let mut registry = Registry::default();
    registry.add_op(OpSchema::new("touch", |_| Ok(vec![Output::InPlace(0)])))?;
    registry.add_kernel("touch", "cpu", DType::F32, move |request| {
        let place = request.place();
        Ok(Kernel::new(move |_| effect(place)))
    })?;
    GraphTester::new(builder.registry(registry))
}

fn touch(tester: &mut GraphTester, name: &str, place: Place) -> Result<()> {
    let (input, output) = (tester.input(name, place), tester.output(name, place));
    let handle = oarlock_engine::handles::OpHandle::from(Op::new("touch")).on(place);
    tester.add_op(handle, &[input], &[output]).map(drop)
}

fn all_reduce(tester: &mut GraphTester, name: &str, reduction: Reduction) -> Result<()> {
    let (inputs, outputs) = (tester.inputs(name), tester.outputs(name));
    tester.add_op(AllReduceOpHandle::new(reduction), &inputs, &outputs).map(drop)
}

#[test]
fn a_rank_that_runs_out_of_data_feeds_empty_batches() {
    for (case, (second, expected)) in [(&[4.0, 8.0][..], -15.0), (&[], -12.0)].into_iter().enumerate() {
        Ranks::new(2).case(case).run(|rank, context| {
            let (mut probe, mut steps) = (Probe::new(&context)?, 0);
            let mut batches = [&[2.0, 4.0, 6.0][..], second][rank].chunks(1);
            while probe.train(batches.next().unwrap_or_default())?.weight > 0.0 {
                steps += 1;
            }
            assert_eq!((steps, probe.w()), (3, expected));
            Ok(())
        });
    }
}

#[test]
fn gradients_meet_by_name_whichever_is_ready_first() {
    Ranks::new(2).run(|rank, context| {
        let mut tester = tester_with(runtime(&context), |_| {
            std::thread::sleep(Duration::from_millis(200));
            Ok(())
        })?;
        touch(&mut tester, ["b", "a"][rank], Place(0))?;
        for (name, value) in [("a", 1f32), ("b", 10.0)] {
            tester.fill(name, Place(0), Tensor::scalar(value))?;
            all_reduce(&mut tester, name, Reduction::Sum)?;
        }
        tester.run()?;
        assert_eq!(tester.read("a", Place(0))?, Tensor::scalar(2f32).into());
        assert_eq!(tester.read("b", Place(0))?, Tensor::scalar(20f32).into());
        Ok(())
    });
}

#[test]
fn calls_that_differ_are_shown_on_both_ranks() {
    let ones = |len| Value::from(Tensor::vector(vec![1f32; len]));
    let cases = [
        (1000, ones(998), "f32[998]"),
        (100_000, ones(99_998), "f32[99998]"),
        (1_000_000, ones(3), "f32[3]"),
        (1000, Tensor::vector(vec![1i32; 1000]).into(), "i32[1000]"),
        (1000, ones(1000), "broadcast"),
    ];
    for (case, (len, other, words)) in cases.into_iter().enumerate() {
        Ranks::new(2).case(case).run(|rank, context| {
            let before = if rank == 0 { ones(len) } else { other.clone() };
            let mut value = before.clone();
            let result = match (rank, words) {
                (1, "broadcast") => context.broadcast(&mut value, 0, LANE),
                _ => context.all_reduce(&mut value, Reduction::Sum, LANE),
            };
            assert_error(result, &["disagree", &format!("all-reduce (sum) of f32[{len}]"), words]);
            assert!(value == before);
            assert_error(context.barrier(LANE), &["refuses", "disagree"]);
            Ok(())
        });
    }
}

#[test]
fn graphs_or_merge_conditions_that_differ_are_errors() {
    Ranks::new(2).run(|rank, context| {
        let mut tester = GraphTester::new(runtime(&context))?;
        tester.fill(["a", "b"][rank], Place(0), Tensor::scalar(1f32))?;
        all_reduce(&mut tester, ["a", "b"][rank], Reduction::Sum)?;
        assert_error(tester.run(), &["disagree", "all_reduce of `a`", "all_reduce of `b`"]);
        Ok(())
    });
    Ranks::new(2).case(1).run(|rank, context| {
        let mut tester = GraphTester::new(runtime(&context))?;
        tester.fill("g", Place(0), Tensor::scalar(1f32))?;
        let (inputs, outputs) = (tester.inputs("g"), tester.outputs("g"));
        tester.add_op(GradMergeAllReduceOpHandle::new(Reduction::Sum, "now"), &inputs, &outputs)?;
        let result = (0..2).try_for_each(|step| {
            tester.runtime().global_scope().set("now", Tensor::flag(step == rank))?;
            tester.run()
        });
        assert_error(result, &["disagree", "step 1", "step 2"]);
        Ok(())
    });
}

/// The victim gets `signal` as step 5 begins. Gives the others' error, and how long it took.
fn lose_a_rank(
    rank: usize,
    context: &GlooContext,
    victim: usize,
    signal: Signal,
) -> (Result<Update>, Duration) {
    let mut probe = Probe::new(context).unwrap();
    for _ in 1..5 {
        probe.train(&[1.0]).unwrap();
    }
    if rank == victim {
        // The others may still be reading its last message.
        std::thread::sleep(Duration::from_millis(300));
        signal_self(signal);
    }
    let started = Instant::now();
    let outcome = (probe.train(&[1.0]), started.elapsed());
    assert_eq!(probe.w(), -4.0);
    assert!(probe.train(&[1.0]).is_err(), "a step after the failure is refused");
    outcome
}

#[test]
fn a_killed_rank_is_named_long_before_the_timeout() {
    for (victim, words) in [(2, "rank 2 is dead"), (0, "cannot reach rank 0")] {
        Ranks::new(3).case(victim).losing(victim).run(|rank, context| {
            let (result, took) = lose_a_rank(rank, &context, victim, Signal::KILL);
            assert_error(result, &[words, "step 5"]);
            assert!(took < Duration::from_secs(15), "{took:?}");
            Ok(())
        });
    }
}

#[test]
fn a_suspended_rank_is_named_at_the_timeout() {
    for (victim, words) in [(2, "rank 2 is dead, frozen"), (0, "cannot reach rank 0")] {
        Ranks::new(3).case(victim).timeout(4).losing(victim).run(|rank, context| {
            let (result, took) = lose_a_rank(rank, &context, victim, Signal::STOP);
            assert_error(result, &[words, "step 5", "all_reduce of `w@GRAD`"]);
            assert!(took < Duration::from_secs(10), "{took:?}");
            Ok(())
        });
    }
}

#[test]
fn a_rank_suspended_in_the_middle_of_a_transfer_is_named() {
    Ranks::new(3).timeout(4).losing(2).run(|rank, context| {
        let mut value = Value::from(Tensor::zeros(DType::F32, [8 << 20])?);
        context.all_reduce(&mut value, Reduction::Sum, LANE)?;
        if rank == 2 {
            std::thread::spawn(|| (std::thread::sleep(Duration::from_millis(30)), signal_self(Signal::STOP)));
        }
        let result = (0..1000).try_for_each(|_| context.all_reduce(&mut value, Reduction::Sum, LANE));
        assert_error(result, &["rank 2", "frozen", "all-reduce"]);
        Ok(())
    });
}

#[test]
fn an_op_that_fails_or_panics_ends_every_rank_with_its_name() {
    let effects: [fn(Place) -> Result<()>; 2] = [|_| bail!("out of luck"), |_| panic!("out of luck")];
    for (case, effect) in effects.into_iter().enumerate() {
        Ranks::new(3).case(case).run(|rank, context| {
            let mut tester = tester_with(runtime(&context).cpu_places(2), effect)?;
            tester.fill_each("g", |_| Tensor::scalar(1f32))?;
            if rank == 1 {
                touch(&mut tester, "g", Place(1))?;
            }
            all_reduce(&mut tester, "g", Reduction::Sum)?;
            let origin = if rank == 1 { "failed" } else { "rank 1 gave up" };
            assert_error(tester.run(), &[origin, "(touch) failed on place 1", "out of luck"]);
            Ok(())
        });
    }
}

#[test]
fn a_branch_that_a_rank_does_not_take_gives_no_gradient() {
    Ranks::new(2).run(|rank, context| {
        let mut runtime = runtime(&context).build()?;
        let mut program = runtime.program();
        let x = program.input("x", VarType::rows(DType::F32, []))?;
        let v = program.parameter("v", [], Init::Zeros)?;
        let shifted = program.add(x, v)?;
        let branch = program.relu(shifted)?;
        let training = Training::new(program.scale(branch, 4.0)?, Optimizer::sgd(1.0));
        let mut step = runtime.compile_training(&program, &training)?;
        for batch in [[1f32, -1.0], [-1.0, -1.0]] {
            step.run(&mut runtime, &Feed::new().with("x", &Tensor::vector(vec![batch[rank]])), &[])?;
            assert_eq!(runtime.parameter("v")?, Tensor::scalar(-2f32));
        }
        Ok(())
    });
}

#[test]
fn halves_stay_in_range() {
    Ranks::new(4).run(|_, context| {
        let mut tester = GraphTester::new(runtime(&context).cpu_places(3))?;
        let halves = Value::from(Tensor::vector([30_000.0, 2f32.powi(-24)].map(f16::from_f32).to_vec()));
        tester.fill_each("h", |_| halves.clone())?;
        all_reduce(&mut tester, "h", Reduction::Mean)?;
        tester.run()?;
        let mut alone = halves.clone();
        context.all_reduce(&mut alone, Reduction::Mean, LANE)?;
        assert_eq!([&alone, &tester.read("h", Place(2))?], [&halves; 2]);
        Ok(())
    });
}

#[test]
fn nan_on_one_rank_stops_or_skips_the_step_on_all() {
    Ranks::new(3).run(|rank, context| {
        for (policy, bad) in [(OnNonFinite::Stop, f32::NAN), (OnNonFinite::Skip, f32::INFINITY)] {
            let mut probe = Probe::with(&context, Optimizer::sgd(1.0).momentum(0.5), policy)?;
            probe.train(&[1.0])?;
            probe.train(&[1.0])?;
            match probe.train(&[if rank == 1 { bad } else { 1.0 }]) {
                Ok(update) => {
                    assert!(policy == OnNonFinite::Skip && update.non_finite && probe.step.skipped() == 1)
                }
                Err(error) => {
                    let found = error.downcast::<NonFiniteGradient>()?;
                    assert_eq!((policy, &*found.parameter, found.rank), (OnNonFinite::Stop, "w", Some(1)));
                }
            }
            assert_eq!(probe.w(), -2.5);
            // The momentum is still that of step 2.
            probe.train(&[1.0])?;
            assert_eq!(probe.w(), -4.25);
        }
        Ok(())
    });
}
