//! Times whole runs of graphs that only move data.

use std::time::{Duration, Instant};

use anyhow::Result;
use oarlock_engine::handles::{self, OpHandle, Reduction};
use oarlock_engine::{DType, Feed, Graph, Op, Place, Runtime, Tensor};

use super::collectives::{Side, graph_of};

const WARM_UP_RUNS: usize = 3;
const LEAST_RUNS: usize = 5;
const LEAST_TIME: Duration = Duration::from_millis(30);

pub enum Transfer {
    Feed,
    Fetch,
    Copy,
    Collective(Box<OpHandle>),
}

pub fn transfers(places: usize) -> Vec<Transfer> {
    let collectives: [OpHandle; 5] = [
        handles::AllReduceOpHandle::new(Reduction::Sum).into(),
        handles::ReduceOpHandle::new(Reduction::Sum).into(),
        handles::BroadcastOpHandle::new().into(),
        handles::AllGatherOpHandle::new().into(),
        handles::ReduceScatterOpHandle::new(Reduction::Sum).into(),
    ];
    let collectives =
        collectives.into_iter().filter(|_| places > 1).map(|handle| Transfer::Collective(handle.into()));
    [Transfer::Feed, Transfer::Fetch, Transfer::Copy].into_iter().chain(collectives).collect()
}

impl Transfer {
    pub fn name(&self) -> &str {
        match self {
            Self::Feed => "feed, host to place",
            Self::Fetch => "fetch, place to host",
            Self::Copy => "copy within a place",
            Self::Collective(handle) => handle.op().kind(),
        }
    }

    fn graph(&self, places: usize, tensor: &Tensor) -> Result<Graph> {
        let mut graph = Graph::new(places);
        match self {
            Self::Feed => {
                let output = graph.next_version("a", Place(0));
                graph.add_op(handles::FeedOpHandle::new(tensor.var_type()), &[], &[output])?;
            }
            Self::Fetch => {
                let input = graph.latest("a", Place(0));
                graph.add_op(handles::FetchOpHandle::new(), &[input], &[])?;
            }
            Self::Copy => {
                let (input, output) = (graph.latest("a", Place(0)), graph.next_version("a.out", Place(0)));
                graph.add_op(Op::new("identity"), &[input], &[output])?;
            }
            Self::Collective(handle) => {
                let (sides, output) = match self.name() {
                    "all_reduce" => ([Side::All, Side::All], "a"),
                    "reduce" => ([Side::All, Side::Root], "a"),
                    "broadcast" => ([Side::Root, Side::All], "a"),
                    _ => ([Side::All, Side::All], "a.out"),
                };
                graph = graph_of(places, (**handle).clone(), sides, &[("a", output)])?;
            }
        }
        Ok(graph)
    }

    /// `bytes` over the median time of a run.
    pub fn bytes_per_second(&self, runtime: &mut Runtime, bytes: usize) -> Result<f64> {
        let tensor = Tensor::new([bytes / DType::F32.size()], vec![1f32; bytes / DType::F32.size()])?;
        Place::all(runtime.places())
            .try_for_each(|place| runtime.local_scope(place)?.set("a", tensor.clone()))?;
        let executable = runtime.load(self.graph(runtime.places(), &tensor)?)?;
        let feed = if matches!(self, Self::Feed) { Feed::new().with("a", &tensor) } else { Feed::new() };
        let mut time = || {
            let start = Instant::now();
            runtime.run(&executable, &feed, &[]).map(|_| start.elapsed())
        };
        (0..WARM_UP_RUNS).try_for_each(|_| time().map(drop))?;
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.len() < LEAST_RUNS || start.elapsed() < LEAST_TIME {
            times.push(time()?);
        }
        times.sort();
        Ok(bytes as f64 / times[times.len() / 2].as_secs_f64())
    }
}
