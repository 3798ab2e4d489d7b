//! Places on one device keep one copy of what they have alike, and nobody can tell.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use oarlock_engine::extend::{DeviceContext, HostMemory, Memory};
use oarlock_engine::{
    DType, Device, Feed, Graph, Init, NonFiniteGradient, OnNonFinite, Op, Ops, Optimizer, Place, Runtime,
    RuntimeBuilder, Strategy, Tensor, TrainStep, Training, VarType,
};
use oarlock_tests::values::{floats, tensor};

const WIDTH: usize = 200;

fn compile(
    builder: RuntimeBuilder,
    optimizer: Optimizer,
    strategy: Strategy,
) -> Result<(Runtime, TrainStep)> {
    let mut runtime = builder.build()?;
    let mut program = runtime.program();
    let x = program.input("x", VarType::rows(DType::F32, [WIDTH]))?;
    let w = program.parameter("w", [WIDTH, WIDTH], Init::Zeros)?;
    let loss = program.matmul(x, w).and_then(|y| program.sum_columns(y))?;
    let step = runtime.compile_training(&program, &Training::new(loss, optimizer).strategy(strategy))?;
    Ok((runtime, step))
}

/// The first element of each place's `name`.
fn firsts(runtime: &mut Runtime, name: &str) -> Result<Vec<f32>> {
    Place::all(runtime.places())
        .map(|place| Ok(floats(runtime.local_scope(place)?.get(name)?.tensor()?)[0]))
        .collect()
}

/// Host memory that counts the bytes in use.
#[derive(Default)]
struct Counted(AtomicUsize);

#[allow(unsafe_code)]
// SAFETY: everything is passed on to the host's memory, under the same promises.
unsafe impl Memory for Counted {
    fn is_host(&self) -> bool {
        true
    }

    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.0.fetch_add(bytes, Ordering::Relaxed);
        HostMemory::default().allocate(bytes)
    }

    unsafe fn free(&self, address: NonNull<u8>, bytes: usize) {
        self.0.fetch_sub(bytes, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { HostMemory::default().free(address, bytes) }
    }

    unsafe fn upload(&self, to: *mut u8, bytes: usize, fill: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { HostMemory::default().upload(to, bytes, fill) }
    }

    unsafe fn download(&self, from: *const u8, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { HostMemory::default().download(from, to) }
    }

    unsafe fn copy(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { HostMemory::default().copy(from, to, bytes) }
    }
}

struct CountedPlace(Device, Arc<dyn Memory>);

#[allow(unsafe_code)]
// SAFETY: the context is synchronous.
unsafe impl DeviceContext for CountedPlace {
    fn device(&self) -> &Device {
        &self.0
    }

    fn memory(&self) -> &Arc<dyn Memory> {
        &self.1
    }
}

#[test]
fn sixteen_places_hold_one_copy_of_the_weights_the_state_and_the_gradient() -> Result<()> {
    let memory = Arc::new(Counted::default());
    let place =
        |_| Arc::new(CountedPlace(Device::new(Device::CPU, 0), memory.clone())) as Arc<dyn DeviceContext>;
    let builder = (0..16).map(place).fold(Runtime::builder(), RuntimeBuilder::place);
    let (mut runtime, mut step) = compile(builder, Optimizer::adam(0.5), Strategy::AllReduce)?;
    let x = tensor(&[16, WIDTH], |_| 1.0);
    step.run(&mut runtime, &Feed::new().with("x", &x), &[])?;
    let snapshot = step.save(&mut runtime)?;
    step.restore(&mut runtime, &snapshot)?;
    step.run(&mut runtime, &Feed::new().with("x", &x), &["w"])?;
    // The weights, two moments and the gradient.
    assert_eq!(memory.0.load(Ordering::Relaxed) / (4 * WIDTH * WIDTH), 4);
    assert!(firsts(&mut runtime, "w")?.iter().all(|w| (w + 1.0).abs() < 1e-5));
    assert!(firsts(&mut runtime, "w@train.first_moment")?.iter().all(|moment| (moment - 0.19).abs() < 1e-5));
    Ok(())
}

#[test]
fn setting_one_place_leaves_the_others_alone() -> Result<()> {
    let x = tensor(&[4, WIDTH], |_| 1.0);
    let full = |value: f32| tensor(&[WIDTH, WIDTH], |_| value);
    for (name, value, expected) in [
        ("w", full(10.0), [-2.5, 8.5, -2.5]),
        ("w@train.velocity", full(4.0), [-2.5, -4.0, -2.5]),
        ("train@RATE", Tensor::scalar(0f32), [-2.5, -1.0, -2.5]),
    ] {
        let (mut runtime, mut step) = compile(
            Runtime::builder().cpu_places(3),
            Optimizer::sgd(1.0).momentum(0.5),
            Strategy::AllReduce,
        )?;
        step.run(&mut runtime, &Feed::new().with("x", &x), &[])?;
        runtime.local_scope(Place(1))?.set(name, value)?;
        step.run(&mut runtime, &Feed::new().with("x", &x), &[])?;
        assert_eq!(firsts(&mut runtime, "w")?, expected, "{name}");
    }
    Ok(())
}

#[test]
fn a_graph_that_writes_one_place_or_an_alias_leaves_the_others_alone() -> Result<()> {
    for name in ["w", "alias"] {
        let (mut runtime, mut step) =
            compile(Runtime::builder().cpu_places(3), Optimizer::sgd(1.0), Strategy::AllReduce)?;
        runtime.local_scope(Place(1))?.share("alias", "w")?;
        let x = tensor(&[4, WIDTH], |_| 1.0);
        step.run(&mut runtime, &Feed::new().with("x", &x), &[])?;
        let mut graph = Graph::new(3);
        let (old, new) = (graph.latest(name, Place(1)), graph.next_version(name, Place(1)));
        graph.add_op(Op::new("scale").with("factor", 5.0), &[old], &[new])?;
        let executable = runtime.load(graph)?;
        runtime.run(&executable, &Feed::new(), &[])?;
        step.run(&mut runtime, &Feed::new().with("x", &x), &[])?;
        assert_eq!(firsts(&mut runtime, "w")?, [-2.0, -6.0, -2.0]);
        assert_eq!(floats(runtime.local_scope(Place(1))?.get("alias")?.tensor()?)[0], -6.0);
    }
    Ok(())
}

#[test]
fn a_joint_product_still_blames_the_place_whose_gradient_is_not_finite() -> Result<()> {
    for (bad, threads) in [(0, 1), (2, 4), (3, 2)] {
        let builder = Runtime::builder().cpu_places(4).threads(threads);
        let (mut runtime, mut step) = compile(builder, Optimizer::sgd(1.0), Strategy::AllReduce)?;
        let x =
            tensor(&[40, WIDTH], |index| if index == (10 * bad + 4) * WIDTH - 1 { f32::NAN } else { 1.0 });
        runtime.start_trace(1000);
        let error = step.run(&mut runtime, &Feed::new().with("x", &x), &[]).unwrap_err();
        assert!(runtime.finish_trace().unwrap().profile().contains("joint_product"));
        let NonFiniteGradient { parameter, place, .. } = error.downcast_ref().unwrap();
        assert_eq!((&**parameter, *place), ("w", Place(bad)));
        assert_eq!(firsts(&mut runtime, "w")?, [0.0; 4]);
    }
    Ok(())
}

#[test]
fn a_joint_products_sum_shows_what_is_not_finite() -> Result<()> {
    for threads in [1, 4] {
        let mut runtime = Runtime::builder().cpu_places(4).threads(threads).build()?;
        let mut program = runtime.program();
        let x = program.input("x", VarType::rows(DType::F32, [WIDTH]))?;
        let w = program.parameter("w", [WIDTH, WIDTH], Init::Zeros)?;
        let loss = program.matmul(x, w).and_then(|y| program.sum_columns(y))?;
        let training =
            Training::new(loss, Optimizer::sgd(1.0)).clip_norm(1.0).on_non_finite(OnNonFinite::Skip);
        let mut step = runtime.compile_training(&program, &training)?;
        let x = tensor(&[40, WIDTH], |index| if index == 24 * WIDTH - 1 { f32::NAN } else { 1.0 });
        let outcome = step.run(&mut runtime, &Feed::new().with("x", &x), &[])?;
        let norm = outcome.update().and_then(|update| update.gradient_norm);
        assert!(norm.is_some_and(|norm| !norm.is_finite()), "{norm:?}");
    }
    Ok(())
}
