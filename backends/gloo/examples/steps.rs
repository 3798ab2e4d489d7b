//! Trains the benchmarks' `wide` model on made-up rows, as one of the ranks that the environment describes.
//! `benches/hosts.py` drives it: each line of its input has a number of steps and of rows, and is answered with
//! the median time of those steps, in seconds.
//!
//! Usage: `steps OWN_IP_ADDRESS`

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use oarlock_engine::{DType, Feed, Init, Ops, Optimizer, Runtime, Tensor, Training, VarType};
use oarlock_gloo::GlooContext;
use oarlock_rendezvous::Environment;

const WIDTHS: [usize; 4] = [784, 256, 128, 10];

fn main() -> Result<()> {
    let address = std::env::args().nth(1).context("give this rank's IP address")?.parse()?;
    let job = Environment::read()?.context("set RANK and WORLD_SIZE")?.options()?.bind(address).join()?;
    let communicator = GlooContext::builder(job).connect()?.communicator();
    let mut runtime = Runtime::builder().cpu_places(1).threads(1).communicator(communicator).build()?;

    let mut program = runtime.program();
    let mut x = program.input("x", VarType::rows(DType::F32, [WIDTHS[0]]))?;
    for (layer, widths) in WIDTHS.windows(2).enumerate() {
        let weight = program.parameter(&format!("weight{layer}"), widths, Init::GlorotUniform)?;
        let bias = program.parameter(&format!("bias{layer}"), &widths[1..], Init::Zeros)?;
        let input = if layer == 0 { x } else { program.relu(x)? };
        x = program.linear(input, weight, bias)?;
    }
    let labels = program.input("labels", VarType::rows(DType::I64, []))?;
    let training = Training::new(program.cross_entropy(x, labels)?, Optimizer::sgd(0.001).momentum(0.9));
    let mut step = runtime.compile_training(&program, &training)?;

    for line in std::io::stdin().lines() {
        let line = line?;
        let (steps, rows) = line.split_once(' ').context("give the steps and the rows")?;
        let (steps, rows): (usize, usize) = (steps.parse()?, rows.parse()?);
        ensure!(steps > 0, "give at least one step");
        let pixels = (0..rows * WIDTHS[0]).map(|index| (index % 251) as f32 / 251.0).collect();
        let x = Tensor::new([rows, WIDTHS[0]], pixels)?;
        let labels = Tensor::vector((0..rows as i64).map(|row| row % 10).collect());
        let feed = Feed::new().with("x", &x).with("labels", &labels);
        let time = |_| {
            let started = Instant::now();
            step.run(&mut runtime, &feed, &[]).map(|_| started.elapsed())
        };
        let mut times = (0..steps).map(time).collect::<Result<Vec<_>>>()?;
        times.sort();
        println!("{}", times[steps / 2].as_secs_f64());
    }
    Ok(())
}
