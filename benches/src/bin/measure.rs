//! Measures Oarlock as the scripts in `peers/` measure the peers, and prints the same JSON lines.
//!
//! Usage: `measure allreduce | schedule | sparse | step | places | simulate | cuda | idle | memory | plan OPS | compile OPS`

use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail};
use oarlock_benches::Workload;
use oarlock_benches::collective::{Collective, Exchange, many_small, resnet50};
use oarlock_benches::planning::{Compiling, Planning};
use oarlock_benches::schedule::{self, Schedule};
use oarlock_benches::simulation;
use oarlock_benches::training::{DEEP, LARGE, Steps, WIDE};
use oarlock_cuda::Cuda;
use oarlock_engine::{Optimizer, Precision, Runtime, RuntimeBuilder, Strategy};

fn report(workload: &str, peer: &str, value: f64, unit: &str) {
    println!("{}", serde_json::json!({"workload": workload, "peer": peer, "value": value, "unit": unit}));
}

fn all_reduce() -> Result<()> {
    let single = [("1KiB", 8), ("64KiB", 14), ("1MiB", 18), ("16MiB", 22), ("64MiB", 24)];
    let single = single.map(|(name, power)| (name, vec![1 << power], Exchange::each(2)));
    let several = [
        ("many-small-each", many_small(), Exchange::each(2)),
        ("many-small-flat", many_small(), Exchange::fused(2)),
        ("resnet50-each", resnet50(), Exchange::each(2)),
        ("resnet50-flat", resnet50(), Exchange::fused(2)),
    ];
    for (name, sizes, exchange) in single.into_iter().chain(several) {
        let repeats = match sizes.iter().sum::<usize>() {
            ..=16_384 => 200,
            16_385..=262_144 => 10,
            _ => 1,
        };
        let time = Collective::all_reduce(&sizes, exchange)?.median(15, repeats)?;
        report(&format!("allreduce/{name}"), "oarlock", time.as_secs_f64() * 1e6, "us");
    }
    Ok(())
}

fn scheduling() -> Result<()> {
    for (name, shape) in
        [("chain", schedule::chain()), ("fan", schedule::fan()), ("layered", schedule::layered())]
    {
        for threads in [1, 2] {
            let time = Schedule::new(&shape, Duration::ZERO, threads)?.median(1001, 1)?;
            let each = time.as_secs_f64() * 1e9 / shape.len() as f64;
            report(&format!("schedule/{name}"), &format!("oarlock-{threads}t"), each, "ns/task");
        }
    }
    let (shape, spin) = (schedule::layered(), Duration::from_micros(5));
    let time = Schedule::new(&shape, spin, 2)?.median(11, 1)?;
    report(
        "schedule/layered-5us",
        "oarlock-2t",
        (spin * shape.len() as u32 / 2).div_duration_f64(time),
        "efficiency",
    );
    Ok(())
}

/// The engine alone, on generated rows: 64 for each place, or 128 on one.
fn step() -> Result<()> {
    for (model, hidden) in [("wide", WIDE), ("deep", DEEP)] {
        let all_reduce =
            [(1, 1), (1, 2), (2, 2), (8, 2)].map(|(places, threads)| (places, threads, Strategy::AllReduce));
        for (places, threads, strategy) in all_reduce.into_iter().chain([(2, 2, Strategy::Reduce)]) {
            let (batch, runtime) =
                (64 * places.max(2), Runtime::builder().cpu_places(places).threads(threads));
            let time =
                Steps::new(hidden, batch, runtime, |training| training.strategy(strategy))?.median(9, 30)?;
            let peer = format!("oarlock-{places}p-{threads}t-{strategy:?}");
            report(&format!("step/{model}"), &peer, batch as f64 / time.as_secs_f64(), "samples/s");
        }
    }
    Ok(())
}

/// `wide` with Adam on 2 threads: the speed on many places as a share of that on 2, turn by turn.
fn places() -> Result<()> {
    for (batch, places) in [(1024, 16), (64, 16), (64, 64)] {
        let on = |places| {
            let runtime = Runtime::builder().cpu_places(places).threads(2);
            Steps::with_optimizer(WIDE, batch, runtime, Optimizer::adam(1e-3), |training| training)
        };
        let (mut few, mut many) = (on(2)?, on(places)?);
        let turn = |_| Ok(few.median(3, 2)?.div_duration_f64(many.median(3, 2)?));
        let mut shares = (0..21).map(turn).collect::<Result<Vec<_>>>()?;
        shares.sort_by(f64::total_cmp);
        report(&format!("places/wide-batch-{batch}"), &format!("{places} places"), shares[10], "of 2 places");
    }
    Ok(())
}

fn simulate() -> Result<()> {
    const WORKERS: [usize; 3] = [4, 16, 64];
    let hand_over = simulation::hand_over()?;
    report("simulated/hand-over", "measured", hand_over.as_secs_f64() * 1e9, "ns");
    for (model, hidden, batch) in [("wide", WIDE, 1024), ("wide", WIDE, 64), ("deep", DEEP, 1024)] {
        for (workers, speed_up) in
            WORKERS.iter().zip(simulation::speed_ups(hidden, batch, &WORKERS, hand_over)?)
        {
            report(
                &format!("simulated/{model}-batch-{batch}"),
                &format!("{workers} workers"),
                speed_up,
                "times one worker",
            );
        }
    }
    Ok(())
}

fn sparse_table(workload: &str, runtime: impl Fn() -> Result<RuntimeBuilder>) -> Result<()> {
    let mut rates =
        (0..5).map(|_| oarlock_benches::sparse::keys_per_second(runtime()?)).collect::<Result<Vec<_>>>()?;
    rates.sort_by(f64::total_cmp);
    report(workload, "oarlock", rates[2], "keys/s");
    Ok(())
}

/// The engine's steady steps on the first GPU, and what graphs and resident data each add. Beside the whole runs
/// of `peers/train_cuda.py`, these show how much of a run goes to its start and to the table's passes.
fn cuda() -> Result<()> {
    let gpu = || Cuda::places([0]);
    let variants = [
        ("f32", gpu(), Precision::F32, true),
        ("tf32", gpu().tf32(true), Precision::F32, true),
        ("bf16", gpu(), Precision::Bf16, true),
        ("tf32-from-host", gpu().tf32(true), Precision::F32, false),
        ("tf32-no-graphs", gpu().tf32(true).graphs(false), Precision::F32, true),
    ];
    for (model, hidden, batch, window) in
        [("wide", WIDE, 128, 500), ("deep", DEEP, 128, 500), ("large", LARGE, 8192, 40)]
    {
        for (variant, cuda, precision, is_resident) in variants.clone() {
            let runtime = Runtime::builder().devices(cuda.open()?);
            let mut steps =
                Steps::with_optimizer(hidden, batch, runtime, Optimizer::adam(1e-3), |training| {
                    training.precision(precision)
                })?;
            let resident = is_resident.then(|| steps.resident());
            steps.submit(window, resident.as_ref())?;
            let mut times =
                (0..5).map(|_| steps.submit(window, resident.as_ref())).collect::<Result<Vec<_>>>()?;
            steps.verify()?;
            times.sort();
            let rate = (window * batch) as f64 / times[2].as_secs_f64();
            report(&format!("cuda-steady/{model}"), &format!("oarlock-{variant}"), rate, "samples/s");
        }
    }
    sparse_table("cuda-steady/table", || Ok(Runtime::builder().devices(gpu().open()?)))
}

/// The processor time that this process's threads have had.
fn processor_time() -> Result<Duration> {
    let of_thread = |thread: std::io::Result<fs::DirEntry>| {
        let statistics = fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(Duration::from_nanos(statistics.split(' ').next().context("empty schedstat")?.parse()?))
    };
    fs::read_dir("/proc/self/task")?.map(of_thread).sum()
}

fn idle() -> Result<()> {
    let mut steps = Steps::new(WIDE, 128, Runtime::builder().cpu_places(2), |training| training)?;
    steps.time(100)?;
    thread::sleep(Duration::from_millis(10));
    let before = processor_time()?;
    thread::sleep(Duration::from_secs(1));
    report("idle/processor-time", "oarlock", (processor_time()? - before).as_secs_f64() * 1e3, "ms/s");
    steps.verify()
}

fn memory() -> Result<()> {
    for batch in [128, 1024] {
        for (peer, reuse) in [("oarlock-no-fusion-or-reuse", false), ("oarlock", true)] {
            let runtime = Runtime::builder().cpu_places(2).fuse_ops(reuse).reuse_memory(reuse);
            let bytes = Steps::new(DEEP, batch, runtime, |training| training)?.plan()?.temporary_bytes;
            report(&format!("temporaries/deep-batch-{batch}"), peer, bytes as f64 / 1024.0, "KiB");
        }
    }
    Ok(())
}

fn plan(name: &str, ops: usize, mut planning: impl Workload) -> Result<()> {
    report(&format!("{name}/{ops}-ops"), "oarlock", planning.run()?.as_secs_f64(), "s");
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    report(&format!("{name}-memory/{ops}-ops"), "oarlock", peak.context("no peak memory")? / 1024.0, "MiB");
    planning.verify()
}

fn main() -> Result<()> {
    let words: Vec<String> = env::args().skip(1).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["allreduce"] => all_reduce(),
        ["schedule"] => scheduling(),
        ["step"] => step(),
        ["places"] => places(),
        ["simulate"] => simulate(),
        ["sparse"] => sparse_table("sparse/table", || Ok(Runtime::builder().cpu_places(1).threads(1))),
        ["cuda"] => cuda(),
        ["idle"] => idle(),
        ["memory"] => memory(),
        ["plan", ops] => plan("plan", ops.parse()?, Planning::new(ops.parse()?)),
        ["compile", ops] => plan("compile", ops.parse()?, Compiling::new(ops.parse()?)?),
        _ => bail!(
            "usage: measure allreduce | schedule | sparse | step | places | simulate | cuda | idle | memory | plan OPS | compile OPS"
        ),
    }
}
