//! Collectives on hand-built graphs. Each timed run is a whole run of the executor.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use oarlock_engine::extend::{Kernel, OpSchema, Output};
use oarlock_engine::handles::{
    AllReduceOpHandle, FusedAllReduceOpHandle, FusedGradMergeAllReduceOpHandle, GradMergeAllReduceOpHandle,
    OpHandle, ReduceOpHandle, Reduction::Sum, VarId,
};
use oarlock_engine::{
    DType, Device, Executable, Feed, Graph, Op, Place, Registry, Runtime, SelectedRows, Tensor, Value,
};

use crate::{Workload, spin_until, timed};

/// Rewriting takes at least this long, or the executor would do every place's on one thread and
/// leave all buffers in one cache.
const MIN_REWRITE_TIME: Duration = Duration::from_micros(50);

/// The element counts of `many-small`.
pub fn many_small() -> Vec<usize> {
    vec![256; 1000]
}

/// The element counts of ResNet-50's gradients.
pub fn resnet50() -> Vec<usize> {
    let sizes = include_str!("../data/resnet50_gradient_sizes.txt").split_whitespace();
    sizes.map(|size| size.parse().expect("the file holds whole numbers")).collect()
}

/// How tensors are summed.
#[derive(Clone, Copy, Debug)]
pub struct Exchange {
    /// The number of places.
    pub places: usize,
    /// The size of a fused all-reduce's bucket; `None` for one all-reduce a tensor.
    pub bucket_bytes: Option<usize>,
    /// With a value, the gradient-merge variants, and their condition.
    pub condition: Option<bool>,
}

impl Exchange {
    /// One plain all-reduce a tensor.
    pub fn each(places: usize) -> Self {
        Self { places, bucket_bytes: None, condition: None }
    }

    /// One fused all-reduce of everything.
    pub fn fused(places: usize) -> Self {
        Self { bucket_bytes: Some(usize::MAX), ..Self::each(places) }
    }

    fn handle(self) -> OpHandle {
        match (self.bucket_bytes, self.condition) {
            (None, None) => AllReduceOpHandle::new(Sum).into(),
            (Some(_), None) => FusedAllReduceOpHandle::new(Sum).into(),
            (None, Some(_)) => GradMergeAllReduceOpHandle::new(Sum, "condition").into(),
            (Some(_), Some(_)) => FusedGradMergeAllReduceOpHandle::new(Sum, "condition").into(),
        }
    }

    fn buckets(self, sizes: &[usize]) -> Vec<Range<usize>> {
        let (mut buckets, mut filled) = (Vec::<Range<usize>>::new(), 0);
        for (index, size) in sizes.iter().enumerate() {
            filled += 4 * size;
            match buckets.last_mut() {
                Some(open) if self.bucket_bytes.is_some_and(|limit| filled <= limit) => open.end += 1,
                _ => {
                    buckets.push(index..index + 1);
                    filled = 4 * size;
                }
            }
        }
        buckets
    }
}

/// A collective whose inputs every place writes afresh, untimed, before each run: place `p` writes
/// `p + 1` everywhere.
pub struct Collective {
    runtime: Runtime,
    rewrite: Executable,
    collective: Executable,
    expected: Check,
}

/// Fails unless the scopes hold the collective's result.
type Check = Box<dyn Fn(&mut Runtime) -> Result<()>>;

impl Collective {
    /// An in-place sum of `f32` tensors with these numbers of elements.
    pub fn all_reduce(sizes: &[usize], exchange: Exchange) -> Result<Self> {
        let (places, mut runtime) = (exchange.places, runtime(exchange.places)?);
        let names: Vec<String> = (0..sizes.len()).map(|index| format!("tensor{index}")).collect();
        let mut graph = Graph::new(places);
        for bucket in exchange.buckets(sizes) {
            let zeros =
                |index: usize| Ok((&*names[index], Tensor::zeros(DType::F32, [sizes[index]])?.into()));
            let values: Vec<(&str, Value)> = bucket.clone().map(zeros).collect::<Result<_>>()?;
            Place::all(places).try_for_each(|place| runtime.local_scope(place)?.set_fused(&values))?;
            let [inputs, outputs] =
                [0, 1].map(|version| handles(&mut graph, &names[bucket.clone()], version));
            graph.add_op(exchange.handle(), &inputs, &outputs)?;
        }
        runtime.local_scope(Place(0))?.set("condition", Tensor::flag(exchange.condition.unwrap_or(true)))?;
        let checked = names.clone();
        Self::new(runtime, &names, graph, move |runtime| {
            Place::all(places).try_for_each(|place| {
                let value = if exchange.condition == Some(false) { place.0 + 1 } else { total(places) };
                checked.iter().try_for_each(|name| expect_filled(runtime, name, place, value))
            })
        })
    }

    /// The sum of a tensor, on the first place.
    pub fn dense_reduce(elements: usize, places: usize) -> Result<Self> {
        let value = Tensor::zeros(DType::F32, [elements])?.into();
        Self::reduce(&value, "x", places, move |runtime| expect_filled(runtime, "x", Place(0), total(places)))
    }

    /// The concatenation of each place's `rows` selected rows, on the first place.
    pub fn sparse_reduce(rows: usize, width: usize, places: usize) -> Result<Self> {
        let ids: Vec<i64> = (0..rows as i64).map(|row| row * 7919 % 1_000_000).collect();
        let value =
            SelectedRows::new(1_000_000, ids.clone(), Tensor::zeros(DType::F32, [rows, width])?)?.into();
        Self::reduce(&value, "sum", places, move |runtime| {
            let values: Vec<f32> = (1..=places).flat_map(|value| vec![value as f32; rows * width]).collect();
            let expected = SelectedRows::new(
                1_000_000,
                ids.repeat(places),
                Tensor::new([rows * places, width], values)?,
            )?;
            ensure!(
                runtime.local_scope(Place(0))?.get("sum")? == expected.into(),
                "the rows were not concatenated"
            );
            Ok(())
        })
    }

    fn reduce(
        value: &Value,
        output: &str,
        places: usize,
        expected: impl Fn(&mut Runtime) -> Result<()> + 'static,
    ) -> Result<Self> {
        let (mut runtime, mut graph, names) = (runtime(places)?, Graph::new(places), ["x".to_owned()]);
        Place::all(places).try_for_each(|place| runtime.local_scope(place)?.set("x", value.clone()))?;
        let (inputs, output) = (handles(&mut graph, &names, 0), graph.add_var(output, 1, Place(0)));
        graph.add_op(ReduceOpHandle::new(Sum), &inputs, &[output])?;
        Self::new(runtime, &names, graph, expected)
    }

    fn new(
        runtime: Runtime,
        inputs: &[String],
        graph: Graph,
        expected: impl Fn(&mut Runtime) -> Result<()> + 'static,
    ) -> Result<Self> {
        let mut rewrite = Graph::new(runtime.places());
        for place in Place::all(runtime.places()) {
            let [old, new] = [0, 1].map(|version| {
                inputs.iter().map(|name| rewrite.add_var(name, version, place)).collect::<Vec<_>>()
            });
            rewrite.add_op(Op::new("rewrite"), &old, &new)?;
        }
        Ok(Self {
            rewrite: runtime.load(rewrite)?,
            collective: runtime.load(graph)?,
            runtime,
            expected: Box::new(expected),
        })
    }
}

impl Workload for Collective {
    fn run(&mut self) -> Result<Duration> {
        let feed = Feed::new();
        self.runtime.run(&self.rewrite, &feed, &[])?;
        timed(|| self.runtime.run(&self.collective, &feed, &[]).map(drop))
    }

    fn verify(&mut self) -> Result<()> {
        (self.expected)(&mut self.runtime)
    }
}

fn runtime(places: usize) -> Result<Runtime> {
    let mut registry = Registry::default();
    registry
        .add_op(OpSchema::new("rewrite", |cx| Ok((0..cx.inputs().len()).map(Output::InPlace).collect())))?;
    registry.add_kernel("rewrite", Device::CPU, DType::F32, |request| {
        let value = request.place().0 as f32 + 1.0;
        Ok(Kernel::new(move |args| {
            let end = Instant::now() + MIN_REWRITE_TIME;
            (0..args.output_count()).for_each(|index| args.output(index).fill(value));
            spin_until(end);
            Ok(())
        }))
    })?;
    Runtime::builder().cpu_places(places).registry(registry).build()
}

fn handles(graph: &mut Graph, names: &[String], version: u32) -> Vec<VarId> {
    let places = Place::all(graph.places());
    let operands = names.iter().flat_map(|name| places.clone().map(move |place| (name, place)));
    operands.map(|(name, place)| graph.add_var(name, version, place)).collect()
}

fn total(places: usize) -> usize {
    places * (places + 1) / 2
}

fn expect_filled(runtime: &mut Runtime, name: &str, place: Place, value: usize) -> Result<()> {
    let found = runtime.local_scope(place)?.get(name)?;
    ensure!(
        found.tensor()?.as_slice::<f32>()?.iter().all(|&x| x == value as f32),
        "`{name}` on {place} is not all {value}"
    );
    Ok(())
}
