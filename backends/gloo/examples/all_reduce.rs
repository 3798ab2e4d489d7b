//! Times an in-place `f32` sum over the ranks that the environment describes, as
//! `benches/peers/allreduce_gloo.py` does for PyTorch.
//!
//! Usage: `all_reduce RESNET50_SIZES_FILE`

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use oarlock_backend::{Tensor, Value};
use oarlock_gloo::{GlooContext, Lane, ParallelContext, Reduction};
use oarlock_rendezvous::Environment;

fn main() -> Result<()> {
    let sizes =
        std::fs::read_to_string(std::env::args().nth(1).context("name the file of ResNet-50's sizes")?)?;
    let resnet: Vec<usize> = sizes.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let job = Environment::read()?.context("set RANK and WORLD_SIZE")?.options()?.join()?;
    let context = GlooContext::builder(job).connect()?;
    let workloads = [
        ("4B", vec![1]),
        ("1KiB", vec![1 << 8]),
        ("64KiB", vec![1 << 14]),
        ("1MiB", vec![1 << 18]),
        ("16MiB", vec![1 << 22]),
        ("64MiB", vec![1 << 24]),
        ("many-small-flat", vec![256 * 1000]),
        ("resnet50-flat", vec![resnet.iter().sum()]),
        ("many-small-each", vec![256; 1000]),
        ("resnet50-each", resnet),
    ];
    for (name, sizes) in workloads {
        let value = microseconds(&context, &sizes)?;
        if context.world().rank() == 0 {
            println!(
                r#"{{"workload": "allreduce/{name}", "peer": "oarlock-gloo", "value": {value:.3}, "unit": "us"}}"#
            );
        }
    }
    Ok(())
}

/// The median time to sum each of some tensors, the slowest rank counting.
fn microseconds(context: &GlooContext, sizes: &[usize]) -> Result<f64> {
    let (world, lane) = (context.world(), Lane::default());
    let sum_each = |values: &mut [Value]| {
        values.iter_mut().try_for_each(|value| context.all_reduce(value, Reduction::Sum, lane))
    };
    let filled = |element: usize| {
        sizes.iter().map(move |&size| Value::from(Tensor::vector(vec![element as f32; size])))
    };
    let mut values: Vec<Value> = filled(world.rank() + 1).collect();
    sum_each(&mut values)?;
    ensure!(values.into_iter().eq(filled((1..=world.size()).sum())), "the sums are wrong");

    // Zeros, so that repeated sums stay finite.
    let mut values: Vec<Value> = filled(0).collect();
    sum_each(&mut values)?;
    let repeats = if sizes.len() == 1 && sizes[0] <= 1 << 18 { 20 } else { 1 };
    let time = |_| {
        context.barrier(lane)?;
        let started = Instant::now();
        (0..repeats).try_for_each(|_| sum_each(&mut values))?;
        Ok(started.elapsed().as_secs_f64() * 1e6 / f64::from(repeats))
    };
    let times = (0..if sizes.len() == 1 { 11 } else { 5 }).map(time).collect::<Result<Vec<f64>>>()?;
    let mut slowest = Value::from(Tensor::vector(times));
    context.all_reduce(&mut slowest, Reduction::Max, lane)?;
    let mut times = slowest.tensor()?.as_slice::<f64>()?.to_vec();
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}
