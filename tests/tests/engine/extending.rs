//! A new op with its gradient, and a new asynchronous device, through the public API alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, bail};
use oarlock_engine::extend::{Attributes, Kernel, OpSchema, Output, attributes};
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{
    DType, Device, Feed, Op, Ops, Optimizer, Place, Program, Registry, Runtime, RuntimeBuilder, Strategy,
    Tensor, Training, Var, VarType,
};
use oarlock_tests::assert_fails;
use oarlock_tests::models::{Model, Trained};
use oarlock_tests::values::{assert_close, floats};

use crate::device::{Fault, Milestone, QueuedContext, queued_places};

/// Adds `cube` and its gradient.
fn registry() -> Result<Registry> {
    let mut registry = Registry::default();
    let in_place = |kind| OpSchema::new(kind, |_| Ok(vec![Output::InPlace(0)])).row_wise();
    registry.add_op(in_place("cube_grad"))?;
    registry.add_op(in_place("cube").gradient(|cx| {
        let operands = [cx.grad()?, cx.inputs()[0]];
        cx.set(0, |program| program.apply(Op::new("cube_grad"), &operands))
    }))?;
    registry.add_kernel("cube", Device::CPU, DType::F32, |_| {
        Ok(Kernel::new(|args| {
            dawdle();
            args.output::<f32>(0).iter_mut().for_each(|x| *x = *x * *x * *x);
            Ok(())
        }))
    })?;
    registry.add_kernel("cube_grad", Device::CPU, DType::F32, |_| {
        Ok(Kernel::new(|args| {
            dawdle();
            let inputs = args.input::<f32>(1);
            args.output::<f32>(0).iter_mut().zip(inputs).for_each(|(grad, x)| *grad *= 3.0 * x * x);
            Ok(())
        }))
    })?;
    Ok(registry)
}

/// Sleeps for a time that differs from call to call.
fn dawdle() {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let micros = (CALLS.fetch_add(1, Ordering::Relaxed) * 7919 % 400).saturating_sub(250);
    std::thread::sleep(std::time::Duration::from_micros(micros));
}

fn cube(program: &mut Program, x: Var) -> Result<Var> {
    program.apply(Op::new("cube"), &[x])
}

fn train(model: Model, builder: RuntimeBuilder, configure: impl Fn(Training) -> Training) -> Result<Trained> {
    model.train_with(builder.registry(registry()?).always_parallel(true), &[11, 2, 11, 11], |program| {
        let loss = model.build_with(program, cube)?;
        Ok(configure(Training::new(loss, Optimizer::sgd(0.05).momentum(0.9)).bucket_bytes(2000)))
    })
}

#[test]
fn a_new_op_trains_like_its_definition_in_standard_ops() -> Result<()> {
    let (model, cpu) = (Model::SMALL_MLP, Runtime::builder().cpu_places(2));
    let found = train(model, cpu.clone(), |training| training)?;
    let expected = model.train_with(cpu, &[11, 2, 11, 11], |program| {
        let loss = model
            .build_with(program, |program, x| program.mul(x, x).and_then(|square| program.mul(square, x)))?;
        Ok(Training::new(loss, Optimizer::sgd(0.05).momentum(0.9)))
    })?;
    assert_close(&found.weights, &expected.weights, 1e-5, "the weights");
    Ok(())
}

/// Runs `op` on the number 1, with a kernel that adds what `amount` reads from the op.
fn run_shift(schema: OpSchema, amount: fn(&Op) -> Result<f32>, op: Op) -> Result<f32> {
    let mut registry = Registry::default();
    registry.add_op(schema)?;
    registry.add_kernel(op.kind(), Device::CPU, DType::F32, move |request| {
        let amount = amount(request.op())?;
        Ok(Kernel::new(move |args| {
            args.output::<f32>(0)[0] += amount;
            Ok(())
        }))
    })?;
    let mut runtime = Runtime::builder().registry(registry).build()?;
    let mut program = runtime.program();
    let y = program.input("x", VarType::fixed(DType::F32, [])).and_then(|x| program.apply(op, &[x]))?;
    program.name(y, "y")?;
    let (executable, one) = (runtime.compile(&program)?, Tensor::scalar(1f32));
    Ok(floats(runtime.run(&executable, &Feed::new().with("x", &one), &["y"])?.tensor("y")?)[0])
}

#[test]
fn a_new_op_may_declare_its_attributes_or_take_any() -> Result<()> {
    attributes! {
        struct Shift { by: f32 }
    }
    let (good, odd) = (Shift { by: 2.0 }.op("shift"), Op::new("shift").with("by", 2.0).with("note", "mine"));
    let typed = OpSchema::typed("shift", |_, _: Shift| Ok(vec![Output::InPlace(0)]));
    assert_eq!(run_shift(typed.clone(), |op| Ok(Shift::of(op)?.by), good)?, 3.0);
    assert_fails(run_shift(typed, |_| Ok(0.0), odd.clone()), &["`note` is unknown", "`shift` takes `by`"]);
    let open = OpSchema::new("shift", |_| Ok(vec![Output::InPlace(0)]));
    assert_eq!(run_shift(open, |op| Ok(op.float("by")? as f32), odd)?, 3.0);
    Ok(())
}

#[test]
fn a_new_op_may_be_called_after_a_function_that_became_standard_later() -> Result<()> {
    let run =
        |kind| run_shift(OpSchema::new(kind, |_| Ok(vec![Output::InPlace(0)])), |_| Ok(5.0), Op::new(kind));
    for kind in ["sin", "sin_grad", "mish"] {
        assert_eq!(run(kind)?, 6.0);
    }
    assert_fails(run("relu"), &["`relu` is already registered"]);
    assert_fails(run("oarlock.not_yet"), &["`oarlock.not_yet`", "kept for the standard ops"]);
    Ok(())
}

#[test]
fn delays_in_ops_never_change_the_bits() -> Result<()> {
    let train =
        |threads| train(Model::SMALL_MLP, Runtime::builder().cpu_places(3).threads(threads), |same| same);
    let expected = train(1)?;
    for threads in [1, 2, 8].repeat(20) {
        assert!(train(threads)? == expected, "{threads} threads");
    }
    Ok(())
}

#[test]
fn the_asynchronous_device_gets_the_cpus_bits() -> Result<()> {
    let settings: [fn(Training) -> Training; 4] = [
        |training| training,
        |training| training.strategy(Strategy::Reduce).clip_norm(0.3),
        |training| training.merge_steps(3).fuse(false),
        |training| training.strategy(Strategy::Reduce).merge_steps(2),
    ];
    for (model, configure) in
        settings.into_iter().flat_map(|s| [(Model::SMALL_MLP, s), (Model::BagOfWords, s)])
    {
        let expected = train(model, Runtime::builder().cpu_places(3), configure)?;
        for builder in
            [queued_places(3).threads(1), queued_places(3).threads(4), queued_places(2).cpu_places(1)]
        {
            assert!(train(model, builder, configure)? == expected, "{model:?}");
        }
    }
    Ok(())
}

/// Two places, of which the first has the `fault`, run these lines with the op `special`.
fn tester(
    fault: Fault,
    lines: &str,
    kernel: impl Fn() -> Result<()> + Clone + Send + Sync + 'static,
) -> Result<GraphTester> {
    let mut registry = Registry::default();
    registry.add_op(OpSchema::new("special", |_| Ok(vec![Output::InPlace(0)])))?;
    registry.add_kernel("special", Device::CPU, DType::F32, move |_| {
        let kernel = kernel.clone();
        Ok(Kernel::new(move |args| kernel().map(|()| args.output::<f32>(0)[0] += 10.0)))
    })?;
    let builder = Runtime::builder().place(Arc::new(QueuedContext::new(0).with_fault(fault))).cpu_places(1);
    let mut tester = GraphTester::new(builder.registry(registry))?;
    *tester.graph() = format!("oarlock-graph 1\nplaces 2\n{lines}").parse()?;
    Ok(tester)
}

#[test]
fn without_its_event_waits_an_all_reduce_overtakes_its_producer() -> Result<()> {
    let lines = "a = special (x#0/0) => (x#1/0)\nb = all_reduce (x#1/0, x#0/1) => (x#2/0, x#1/1)";
    let sum_on_second_place = |fault, go: Arc<Milestone>| {
        let mut tester = tester(fault, lines, move || {
            go.wait();
            Ok(())
        })?;
        tester.fill_each("x", |_| Tensor::scalar(1f32))?;
        tester.run()?;
        anyhow::Ok(floats(tester.read("x", Place(1))?.tensor()?)[0])
    };
    // The producer is held until the all-reduce is over, so the outcome owes nothing to timing.
    let go = Arc::<Milestone>::default();
    assert_eq!(
        sum_on_second_place(Fault::DropsWaits { after_collective: Arc::clone(&go) }, Arc::clone(&go))?,
        2.0
    );
    assert_eq!(sum_on_second_place(Fault::None, go)?, 12.0);
    Ok(())
}

#[test]
fn an_ops_error_outranks_the_devices_later_one() -> Result<()> {
    for (op_fails, expected) in
        [(true, "the op's trouble"), (false, "queued:0 failed on place 0: the device's trouble")]
    {
        let kernel = move || if op_fails { bail!("the op's trouble") } else { Ok(()) };
        let mut tester = tester(Fault::FailsToSynchronize, "a = special (x#0/1) => (x#1/1)", kernel)?;
        tester.fill("x", Place(1), Tensor::scalar(1f32))?;
        assert_fails(tester.run(), &[expected]);
        assert_fails(tester.read("x", Place(1)), &["half updated"]);
    }
    Ok(())
}
