//! Buckets travel while the backward pass goes on.

#![cfg(feature = "gloo")]

mod common;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use oarlock_engine::extend::{Collective, Communicator, Kernel, OpSchema, Output, Part};
use oarlock_engine::{
    DType, Feed, Init, Op, Ops, Optimizer, Registry, Runtime, Tensor, Training, VarType, World,
};

/// Counts the collectives that have crossed the ranks.
struct Counting(Arc<dyn Communicator>, Arc<AtomicUsize>);

impl Communicator for Counting {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        let finished = Arc::clone(&self.1);
        let count = Part::new(move |_| Ok(_ = finished.fetch_add(1, Ordering::Relaxed)));
        // Remote parts run in their order, so this one follows the exchange.
        Ok(Kernel::from_parts(self.0.lower(collective)?.into_parts().chain([count.remote()])))
    }

    fn world(&self) -> World {
        self.0.world()
    }
}

/// `mark` changes nothing, but its gradient does not end until a bucket has been exchanged.
fn registry(finished: Arc<AtomicUsize>) -> Result<Registry> {
    let (mut registry, identity) =
        (Registry::default(), |kind| OpSchema::new(kind, |_| Ok(vec![Output::InPlace(0)])));
    registry.add_op(identity("mark").gradient(|cx| {
        let grad = cx.grad()?;
        cx.set(0, |program| program.apply(Op::new("await_bucket"), &[grad]))
    }))?;
    registry.add_op(identity("await_bucket"))?;
    registry.add_kernel("mark", "cpu", DType::F32, |_| Ok(Kernel::new(|_| Ok(()))))?;
    registry.add_kernel("await_bucket", "cpu", DType::F32, move |_| {
        let finished = Arc::clone(&finished);
        Ok(Kernel::new(move |_| {
            let started = Instant::now();
            while finished.load(Ordering::Relaxed) == 0 {
                ensure!(
                    started.elapsed() < Duration::from_secs(20),
                    "no bucket left during the backward pass"
                );
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        }))
    })?;
    Ok(registry)
}

#[test]
fn a_bucket_is_exchanged_before_the_first_layer_has_its_gradient() {
    for threads in [1, 2] {
        common::on_ranks(2, |_, context| {
            let finished = Arc::new(AtomicUsize::new(0));
            let communicator = Arc::new(Counting(context.communicator(), Arc::clone(&finished)));
            let builder = Runtime::builder().communicator(communicator).registry(registry(finished)?);
            let mut runtime = builder.threads(threads).build()?;
            let mut program = runtime.program();
            let mut rows = program.input("x", VarType::rows(DType::F32, [4]))?;
            for layer in 0..4 {
                let weight = program.parameter(&format!("w{layer}"), [4, 4], Init::GlorotUniform)?;
                let weight = if layer == 0 { program.apply(Op::new("mark"), &[weight])? } else { weight };
                rows = program.matmul(rows, weight)?;
            }
            let training = Training::new(program.sum_columns(rows)?, Optimizer::sgd(0.1)).bucket_bytes(64);
            let mut step = runtime.compile_training(&program, &training)?;
            let x = Tensor::new([2, 4], vec![1f32; 8])?;
            assert!(step.run(&mut runtime, &Feed::new().with("x", &x), &[])?.update().unwrap().applied);
            Ok(())
        });
    }
}
