//! Steady dense steps allocate nothing, on any thread of the process.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use oarlock_engine::{
    Cell, Conv, Init, Ops, Optimizer, Program, Recurrent, Runtime, Strategy, Training, Var, Window,
};
use oarlock_tests::models::Model;
use oarlock_tests::tensor_ops::attention;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every request goes to the system's allocator unchanged. The provided `realloc` and
// `alloc_zeroed` go through `alloc`, and so are counted.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promises are the ones that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: `System` made this block, with this layout.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const MODEL: Model = Model::Mlp(&[40, 70, 33, 5]);

type Settings = fn(&mut Program) -> Result<Training>;

/// A layer of 12 values.
fn sliding(program: &mut Program, x: Var) -> Result<Var> {
    let mut weight = |shape: &[usize]| {
        program.parameter(&format!("sliding{}", program.var_count()), shape, Init::Uniform(0.3))
    };
    let (filters, gates) = (weight(&[3, 3, 2])?, weight(&[12, 4])?);
    let window = Window::new(&[2]).padding(&[1], &[0]);
    let lines =
        program.reshape(x, &[3, 4]).and_then(|x| program.conv(x, &Conv::new(filters, window.clone())))?;
    let pooled = program.max_pool(lines, &window)?;
    let states = program.recurrent(pooled, Recurrent::new(Cell::Gru, gates, gates))?;
    program.reshape(states.all, &[12])
}

fn allocations_in_steady_steps(places: usize, threads: usize, settings: Settings) -> Result<usize> {
    let builder = Runtime::builder().cpu_places(places).threads(threads);
    let mut runtime = builder.always_parallel(threads > 2).build()?;
    let mut program = runtime.program();
    let training = settings(&mut program)?;
    let mut step = runtime.compile_training(&program, &training)?;
    let evaluation = runtime.compile(&program)?;
    let (data, order): (_, Vec<usize>) = (MODEL.data(100)?, (0..100).map(|row| row * 37 % 100).collect());

    let mut run = |runtime: &mut Runtime, steps: usize| {
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        for index in 0..steps {
            // Two sizes of batch, and an evaluation in between, make three plans take turns.
            let rows = &order[index % 50..][..[32, 32, 13][index % 3]];
            step.set_learning_rate(runtime, 0.01 / (1 + index) as f64)?;
            let outcome = step.run(runtime, &data.feed().select(rows), &["logits", "w0@GRAD", "b1"])?;
            assert_eq!(outcome.fetched().tensor("logits")?.shape(), [rows.len(), 5]);
            if index % 10 == 0 {
                runtime.run(&evaluation, &data.feed().range(0..7), &["logits"])?;
            }
        }
        anyhow::Ok(ALLOCATIONS.load(Ordering::Relaxed) - before)
    };
    assert!(run(&mut runtime, 30)? > 0, "planning allocates, so the counter must have moved");
    run(&mut runtime, 1000)
}

fn main() -> Result<()> {
    let cases: [(&str, Settings); _] = [
        ("all-reduce", |program| {
            Ok(Training::new(MODEL.build(program)?, Optimizer::sgd(0.01).momentum(0.9)))
        }),
        ("unfused", |program| Ok(Training::new(MODEL.build(program)?, Optimizer::adagrad(0.01)).fuse(false))),
        ("no reduce", |program| {
            Ok(Training::new(MODEL.build(program)?, Optimizer::sgd(0.01)).strategy(Strategy::NoReduce))
        }),
        ("merged", |program| {
            Ok(Training::new(MODEL.build(program)?, Optimizer::adamw(0.01)).merge_steps(4).bucket_bytes(4096))
        }),
        ("clipped reduce", |program| {
            Ok(Training::new(MODEL.build(program)?, Optimizer::adam(0.01))
                .strategy(Strategy::Reduce)
                .clip_norm(0.1))
        }),
        ("convolution and recurrence", |program| {
            Ok(Training::new(Model::Mlp(&[40, 12, 5]).build_with(program, sliding)?, Optimizer::sgd(0.01)))
        }),
        ("attention", |program| {
            let layer =
                |program: &mut Program, x| attention(program, x).and_then(|x| program.concat(&[x; 4], 1));
            Ok(Training::new(Model::Mlp(&[40, 12, 5]).build_with(program, layer)?, Optimizer::sgd(0.01)))
        }),
    ];
    for (name, settings) in cases {
        for (places, threads) in [(3, 1), (2, 2), (3, 4)] {
            let count = allocations_in_steady_steps(places, threads, settings)?;
            assert_eq!(count, 0, "allocations in {name} steps, on {places} places and {threads} threads");
        }
        println!("1,000 {name} steps allocate nothing");
    }
    Ok(())
}
