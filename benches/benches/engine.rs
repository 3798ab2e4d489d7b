//! `cargo bench -p oarlock-benches [FILTER]`

use std::time::Duration;

use anyhow::Result;
use criterion::Criterion;
use oarlock_benches::Workload;
use oarlock_benches::collective::{Collective, Exchange, many_small, resnet50};
use oarlock_benches::planning::{Compiling, Planning};
use oarlock_benches::schedule::{self, Schedule};
use oarlock_benches::training::{DEEP, Steps, WIDE};
use oarlock_engine::{Runtime, Strategy};

/// Sets the workload up only if the filter selects it, and verifies it afterwards.
fn bench<W: Workload>(criterion: &mut Criterion, name: &str, set_up: impl Fn() -> Result<W>) {
    let mut workload = None;
    criterion.bench_function(name, |bencher| {
        let workload = workload.get_or_insert_with(|| set_up().expect(name));
        bencher.iter_custom(|repeats| workload.time(repeats).expect(name));
    });
    workload.iter_mut().for_each(|workload| workload.verify().expect(name));
}

fn collectives(criterion: &mut Criterion) {
    for (tensors, sizes) in [("many-small", many_small()), ("resnet50", resnet50())] {
        for places in [2, 4, 8] {
            let buckets = [
                ("unfused", None),
                ("64KiB", Some(64 << 10)),
                ("4MiB", Some(4 << 20)),
                ("whole", Some(usize::MAX)),
            ];
            for (bucket, bucket_bytes) in buckets {
                let exchange = Exchange { bucket_bytes, ..Exchange::each(places) };
                let name = format!("all-reduce/{tensors}/{places}-places/{bucket}");
                bench(criterion, &name, || Collective::all_reduce(&sizes, exchange));
            }
        }
    }
    for (fusion, exchange) in [("unfused", Exchange::each(2)), ("fused", Exchange::fused(2))] {
        for condition in [true, false] {
            let exchange = Exchange { condition: Some(condition), ..exchange };
            let name = format!("grad-merge/many-small/{fusion}/{condition}");
            bench(criterion, &name, || Collective::all_reduce(&many_small(), exchange));
        }
    }
    for places in [2, 4, 8] {
        bench(criterion, &format!("reduce/dense-1MiB/{places}-places"), || {
            Collective::dense_reduce(1 << 18, places)
        });
        bench(criterion, &format!("reduce/sparse-4096x16/{places}-places"), || {
            Collective::sparse_reduce(4096, 16, places)
        });
    }
}

fn scheduling(criterion: &mut Criterion) {
    let (empty, busy) = (Duration::ZERO, Duration::from_micros(5));
    let workloads = [
        ("chain", schedule::chain(), empty),
        ("fan", schedule::fan(), empty),
        ("layered", schedule::layered(), empty),
        ("layered-5us", schedule::layered(), busy),
    ];
    for (name, shape, spin) in workloads {
        for threads in [1, 2] {
            bench(criterion, &format!("schedule/{name}/{threads}-threads"), || {
                Schedule::new(&shape, spin, threads)
            });
        }
    }
    for ops in [1_000, 100_000] {
        bench(criterion, &format!("plan/{ops}-ops"), || Ok(Planning::new(ops)));
        bench(criterion, &format!("compile/{ops}-ops"), || Compiling::new(ops));
    }
}

fn training(criterion: &mut Criterion) {
    for (model, hidden) in [("wide", WIDE), ("deep", DEEP)] {
        let variants = [
            ("1-place", 1, Strategy::AllReduce, true, 1),
            ("all-reduce", 2, Strategy::AllReduce, true, 1),
            ("unfused", 2, Strategy::AllReduce, false, 1),
            ("reduce", 2, Strategy::Reduce, true, 1),
            ("merge-4", 2, Strategy::AllReduce, true, 4),
        ];
        for (variant, places, strategy, fuse, merge_steps) in variants {
            bench(criterion, &format!("step/{model}/{variant}"), || {
                let runtime = Runtime::builder().cpu_places(places);
                Steps::new(hidden, 128, runtime, |training| {
                    training.strategy(strategy).fuse(fuse).merge_steps(merge_steps)
                })
            });
        }
    }
}

fn main() {
    let criterion = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(300));
    let mut criterion = criterion.measurement_time(Duration::from_secs(1)).configure_from_args();
    collectives(&mut criterion);
    scheduling(&mut criterion);
    training(&mut criterion);
    criterion.final_summary();
}
