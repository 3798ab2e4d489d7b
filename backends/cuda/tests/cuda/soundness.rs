//! Whatever safe code pairs with CUDA places, it gets a right result or a clear error. The simulator runs
//! the kernels on the host, and fails a test in which one writes past the end of its memory.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::Result;
use oarlock_backend::Crew;
use oarlock_backend::internal::{CollectiveFields, RequestFields};
use oarlock_cuda::{Cuda, KIND};
use oarlock_cuda_sim::Simulator;
use oarlock_engine::extend::{
    Buffer, Collective, CollectiveKind, Communicator, Growable, HostMemory, InProcessCommunicator, Kernel,
    KernelRequest, Kernels, Memory, OpSchema, Operand, Output, Part, Schemas, Span,
};
use oarlock_engine::handles::{AllGatherOpHandle, AllReduceOpHandle, Reduction};
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{
    DType, Devices, Feed, Lod, Op, Place, Program, Registry, Runtime, RuntimeBuilder, SelectedRows, Tensor,
    Value, VarType,
};
use oarlock_ir::Role;
use oarlock_tests::assert_fails;

const MISPLACED: &[&str] = &["made for another op, or its operands or place were changed"];

fn open(places: usize) -> Devices {
    Cuda::places(vec![0; places]).open_on(Simulator::new(1, 0)).expect("the simulated GPU opens")
}

fn on(devices: Devices) -> RuntimeBuilder {
    Runtime::builder().devices(devices)
}

fn ones(len: usize) -> Tensor {
    Tensor::vector(vec![1f32; len])
}

/// Adds an all-reduce of `len` ones, and runs the graph.
fn all_reduce(tester: &mut GraphTester, name: &str, len: usize) -> Result<()> {
    let (inputs, outputs) = (tester.inputs(name), tester.outputs(&format!("{name} summed")));
    tester.add_op(AllReduceOpHandle::new(Reduction::Sum), &inputs, &outputs)?;
    tester.fill_each(name, |_| ones(len))?;
    tester.run()
}

/// Runs ops on the first place. The first reads `inputs`, and each later one the output before it.
fn chain(builder: RuntimeBuilder, ops: &[Op], inputs: &[Value]) -> Result<Value> {
    let (mut tester, mut operands) = (GraphTester::new(builder)?, Vec::new());
    for (index, value) in inputs.iter().enumerate() {
        let name = format!("input {index}");
        tester.fill(&name, Place(0), value.clone())?;
        operands.push(tester.input(&name, Place(0)));
    }
    for op in ops {
        let output = tester.output(op.kind(), Place(0));
        tester.add_op(op.clone(), &operands, &[output])?;
        operands = vec![output];
    }
    tester.run()?;
    tester.read(ops[ops.len() - 1].kind(), Place(0))
}

struct Wrapper<F>(F);

impl<F: Fn(&Collective<'_>) -> Result<Kernel> + Send + Sync + 'static> Communicator for Wrapper<F> {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        self.0(collective)
    }
}

/// Two places whose communicator is `lower`, which is given the backend's own.
fn wrapped(
    lower: impl Fn(&dyn Communicator, &Collective<'_>) -> Result<Kernel> + Send + Sync + 'static,
) -> Result<GraphTester> {
    let devices = open(2);
    let own = Arc::clone(&devices.communicator);
    let wrapper = Wrapper(move |collective: &Collective<'_>| lower(&*own, collective));
    GraphTester::new(on(devices).communicator(Arc::new(wrapper)))
}

#[test]
fn contexts_keep_their_opening_and_their_order() {
    let (first, second) = (open(2), open(2));
    let build = |contexts: [&Arc<_>; 2]| {
        let mut devices = first.clone();
        devices.contexts = contexts.map(Arc::clone).into();
        on(devices).build()
    };
    let [a, b] = [&first.contexts[0], &first.contexts[1]];
    assert_fails(build([a, &second.contexts[1]]), &["open them all together"]);
    assert_fails(build([b, a]), &["place 0 was not opened as place 0"]);
    assert_fails(build([a, a]), &["place 1 was not opened as place 1"]);
    assert!(build([a, b]).is_ok());
}

#[test]
fn a_communicator_serves_only_its_own_places() -> Result<()> {
    let cases = [
        (
            Runtime::builder().cpu_places(2).communicator(open(2).communicator),
            "not a place of the CUDA backend",
        ),
        (on(open(2)).communicator(open(2).communicator), "another communicator's"),
        (
            on(open(2)).communicator(Arc::new(InProcessCommunicator::default())),
            "cannot reach the memory of cuda:0",
        ),
    ];
    for (builder, message) in cases {
        assert_fails(all_reduce(&mut GraphTester::new(builder)?, "x", 3), &[message]);
    }
    Ok(())
}

#[test]
fn kernels_of_one_opening_run_on_the_places_of_another() -> Result<()> {
    let mut devices = open(1);
    devices.kernels = open(1).kernels;
    let sum = chain(on(devices), &[Op::new("add")], &[ones(3).into(), ones(3).into()])?;
    assert_eq!(sum, Tensor::vector(vec![2f32; 3]).into());
    Ok(())
}

#[test]
fn a_collectives_kernel_cannot_be_kept_for_another() -> Result<()> {
    let kept = Arc::new(Mutex::new(None));
    let swap = move |own: &dyn Communicator, collective: &Collective<'_>| {
        let earlier = kept.lock().unwrap().replace(own.lower(collective)?);
        earlier.map_or_else(|| own.lower(collective), Ok)
    };
    let mut tester = wrapped(swap)?;
    all_reduce(&mut tester, "x", 3)?;
    assert_fails(all_reduce(&mut tester, "y", 5), MISPLACED);
    Ok(())
}

#[test]
fn a_wrapper_cannot_change_a_collective_or_its_operands() -> Result<()> {
    type Lower = fn(&dyn Communicator, &Collective<'_>) -> Result<Kernel>;
    let cases: [Lower; 3] = [
        |own, real| own.lower(&real.local(real.kind(), real.root(), &[VarType::fixed(DType::F64, [3])])),
        |own, real| {
            let (label, kind, reduction, root) = (real.label(), real.kind(), real.reduction(), real.root());
            let (variables, contexts) = (real.variables(), real.contexts());
            let spans_ranks = false;
            own.lower(
                &CollectiveFields {
                    label,
                    spans_ranks,
                    kind,
                    reduction,
                    root,
                    variables,
                    contexts,
                    crew: Crew::ALONE,
                }
                .into(),
            )
        },
        |own, real| {
            let mirror = |(Operand::Input(index) | Operand::Output(index))| Operand::Output(1 - index);
            Ok(Kernel::from_parts(own.lower(real)?.into_parts().map(|part| part.map_operands(mirror))))
        },
    ];
    for lower in cases {
        assert_fails(all_reduce(&mut wrapped(lower)?, "x", 3), MISPLACED);
    }
    Ok(())
}

#[test]
fn a_wrappers_own_part_runs_in_every_step() -> Result<()> {
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&runs);
    let mut tester = wrapped(move |own, collective| {
        let counted = Arc::clone(&counted);
        let count = Part::new(move |_| Ok(_ = counted.fetch_add(1, Ordering::Relaxed)));
        let widened = own.lower(collective)?.into_parts().map(|part| part.on(Place(1)));
        Ok(Kernel::from_parts(widened.chain([count])))
    })?;
    all_reduce(&mut tester, "x", 3)?;
    (0..4).try_for_each(|_| tester.run())?;
    assert_eq!(runs.load(Ordering::Relaxed), 5);
    assert_eq!(tester.read("x summed", Place(1))?, Tensor::vector(vec![2f32; 3]).into());
    Ok(())
}

#[test]
fn a_wrapper_cannot_change_a_kernels_request_operands_or_place() -> Result<()> {
    type Build = fn(&Kernels, &KernelRequest<'_>) -> Result<Kernel>;
    fn changed(kernel: Kernel, change: fn(Part) -> Part) -> Result<Kernel> {
        Ok(Kernel::from_parts(kernel.into_parts().map(change)))
    }
    let run = |build: Build| {
        let (devices, mut registry) = (open(2), Registry::default());
        let own = devices.kernels.clone();
        registry.add_kernel("sum_columns", KIND, DType::F32, move |request| build(&own, request))?;
        let matrix = Tensor::new([2, 3], vec![1f32; 6])?;
        chain(on(devices).registry(registry), &[Op::new("sum_columns")], &[matrix.into()])
    };
    assert_eq!(run(Kernels::build)?, Tensor::vector(vec![3f32; 2]).into());
    let cases: [Build; 3] = [
        |own, real| {
            let (op, outputs, place, context) = (real.op(), real.outputs(), real.place(), real.context());
            let inputs = &[VarType::fixed(DType::F32, [2, 1 << 20])];
            own.build(
                &RequestFields { op, inputs, outputs, place, shares: &[0, 0], context, crew: Crew::ALONE }
                    .into(),
            )
        },
        |own, real| {
            changed(own.build(real)?, |part| part.reads(Operand::Input(0), 0..1).writes(0, Span::Whole))
        },
        |own, real| changed(own.build(real)?, |part| part.on(Place(1))),
    ];
    cases.into_iter().for_each(|build| drop(assert_fails(run(build), MISPLACED)));
    Ok(())
}

#[test]
fn only_the_standard_shape_rules_speak_to_the_backend() -> Result<()> {
    let lax = |kind: &str| OpSchema::new(kind, |_| Ok(vec![Output::InPlace(0)]));
    let mut registry = Registry::default();
    // A name that the registry lacked could be given any rule.
    for (op, _) in open(1).kernels.listed(KIND) {
        assert!(registry.schemas().get(op).is_ok() && registry.add_op(lax(op)).is_err(), "{op}");
    }
    let collective = lax("my_gather").with_role(Role::Collective(CollectiveKind::AllGather));
    assert_fails(registry.add_op(collective), &["`my_gather`", "one that a kernel carries out"]);

    let mut schemas = Schemas::default();
    schemas.add(lax("add"))?;
    for standard in registry.schemas().iter().filter(|schema| schema.kind() != "add") {
        schemas.add(standard.clone())?;
    }
    let mut program = Program::new(schemas);
    let long = program.input("long", VarType::fixed(DType::F32, [9]))?;
    let short = program.input("short", VarType::fixed(DType::F32, [2]))?;
    let sum = program.apply(Op::new("add"), &[long, short])?;
    program.name(sum, "sum")?;
    let (mut runtime, long, short) = (on(open(1)).build()?, ones(9), ones(2));
    let feed = Feed::new().with("long", &long).with("short", &short);
    let ran = runtime.compile(&program).and_then(|graph| runtime.run(&graph, &feed, &["sum"]).map(drop));
    assert_fails(ran, &["does not broadcast"]);
    Ok(())
}

/// Places with the op `spoil`, which changes a growable value in place.
fn spoiling(places: usize, spoil: fn(&mut Growable) -> Result<()>) -> Result<RuntimeBuilder> {
    let mut registry = Registry::default();
    registry.add_op(OpSchema::new("spoil", |_| Ok(vec![Output::InPlace(0)])))?;
    registry.add_kernel("spoil", KIND, DType::F32, move |_| {
        Ok(Kernel::new(move |args| spoil(args.growable_output(0))))
    })?;
    Ok(on(open(places)).registry(registry))
}

#[test]
fn an_outside_kernel_cannot_leave_sequences_that_mislead_ours() -> Result<()> {
    type Spoil = fn(&mut Growable) -> Result<()>;
    fn replace(value: &mut Growable, memory: Arc<dyn Memory>, ty: VarType) -> Result<()> {
        Growable::new(&memory, &ty).map(|other| *value = other)
    }
    let cases: [(Spoil, &str); 6] = [
        (|value| Ok(_ = value.values::<f32>()), "not in host memory"),
        (|value| value.resize(1), "its LoD does not cover its 1 rows"),
        (|value| value.set_lod(&Lod::from_lengths([1; 500])), "it has 500 sequences, but 2 were planned"),
        (|value| replace(value, Arc::new(HostMemory::default()), value.var_type().clone()), "place's memory"),
        (|value| replace(value, value.memory().clone(), value.var_type().with_dims([0])), "was planned as"),
        (
            |value| value.shape_like(&Growable::new(value.memory(), &VarType::fixed(DType::F32, []))?),
            "with 0 levels of LoD",
        ),
    ];
    let sequences = Value::from(ones(5).with_lod(Lod::from_lengths([2, 3]))?);
    for (spoil, message) in cases {
        let ops = [Op::new("spoil"), Op::new("sequence_pool")];
        assert_fails(chain(spoiling(1, spoil)?, &ops, std::slice::from_ref(&sequences)), &[message]);

        let mut tester = GraphTester::new(spoiling(2, spoil)?)?;
        let (given, spoiled, all) = (tester.inputs("x"), tester.outputs("x"), tester.outputs("all"));
        for (&given, &spoiled) in given.iter().zip(&spoiled) {
            tester.add_op(Op::new("spoil"), &[given], &[spoiled])?;
        }
        tester.add_op(AllGatherOpHandle::new(), &spoiled, &all)?;
        tester.fill_each("x", |_| sequences.clone())?;
        assert_fails(tester.run(), &[message]);
    }
    Ok(())
}

#[test]
fn a_row_id_out_of_range_is_a_fault() -> Result<()> {
    fn far_row(value: &mut Growable) -> Result<()> {
        value.upload(&SelectedRows::new(usize::MAX, vec![1 << 40], ones(1))?.into())
    }
    let (rate, verdict) = (Tensor::scalar(1f32), Tensor::vector(vec![1f64; 8]));
    let sgd = Op::new("sgd").with("momentum", 0.0).with("weight_decay", 0.0);
    for (op, controls) in [(Op::new("dgc_apply"), &["rate"][..]), (sgd, &["verdict", "rate"])] {
        let mut tester = GraphTester::new(spoiling(1, far_row)?)?;
        tester.fill("rows", Place(0), SelectedRows::new(4, vec![3], ones(1))?)?;
        for (name, value) in [("weights", &ones(4)), ("rate", &rate), ("verdict", &verdict)] {
            tester.fill(name, Place(0), value.clone())?;
        }
        let (rows, spoiled) = (tester.inputs("rows"), tester.outputs("rows"));
        tester.add_op(Op::new("spoil"), &rows, &spoiled)?;
        let inputs: Vec<_> =
            ["weights", "rows"].iter().chain(controls).flat_map(|name| tester.inputs(name)).collect();
        let updated = tester.outputs("weights");
        tester.add_op(op, &inputs, &updated)?;
        assert_fails(tester.run(), &["id 1099511627776 is out of range"]);
    }
    Ok(())
}

#[test]
fn the_largest_row_id_sorts_like_any_other() -> Result<()> {
    let rows = |ids: &[i64], values: &[f32]| {
        SelectedRows::new(usize::MAX, ids.into(), Tensor::vector(values.into()))
    };
    let given = rows(&[i64::MAX, 3, i64::MAX, i64::MAX], &[1.0, 2.0, 4.0, 8.0])?;
    let merged = chain(on(open(1)), &[Op::new("merge_rows")], &[given.into()])?;
    assert_eq!(merged, rows(&[3, i64::MAX], &[2.0, 13.0])?.into());
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn another_threads_copy_stays_out_of_a_recording() -> Result<()> {
    let context = open(1).contexts.remove(0);
    let (source, mut target) = (Buffer::zeroed(context.memory(), 8)?, Buffer::zeroed(context.memory(), 8)?);
    // SAFETY: no runtime has these places, and the recording is never replayed.
    let accelerator = unsafe { context.accelerator().expect("CUDA places have one").drive() };
    let mut copied = Ok(());
    accelerator.record(&mut || {
        copied = thread::scope(|scope| scope.spawn(|| target.copy_from(&source, 8)).join().unwrap());
    })?;
    assert_fails(copied, &["while its runtime records a CUDA graph"]);
    target.copy_from(&source, 8)
}
