//! Building a graph, and making and checking its plan.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use oarlock_engine::{Executable, Feed, Graph, Op, Place, Runtime, Tensor};

use crate::{Workload, timed};

const WIDTH: usize = 100;
const ELEMENTS: usize = 64;

/// Layers of 100 temporaries, each the product of two of the layer before. So there are copies,
/// changes in place and reused memory throughout, and the graph is deep.
pub struct Planning {
    layers: usize,
    last: Option<(Runtime, Executable)>,
}

impl Planning {
    /// A graph of `ops` ops, rounded up to whole layers.
    pub fn new(ops: usize) -> Self {
        Self { layers: ops.div_ceil(WIDTH), last: None }
    }

    fn plan(&self) -> Result<(Runtime, Executable)> {
        let (mut graph, place) = (Graph::new(1), Place(0));
        let mut layer = vec![graph.add_var("signs", 0, place); WIDTH];
        for depth in 0..self.layers {
            let node = |column: usize| {
                let name = format!("{depth}.{column}");
                if depth + 1 < self.layers {
                    graph.declare_temporary(&name);
                }
                let output = graph.add_var(&name, 0, place);
                graph
                    .add_op(Op::new("mul"), &[layer[column], layer[(column + 37) % WIDTH]], &[output])
                    .map(|_| output)
            };
            layer = (0..WIDTH).map(node).collect::<Result<_>>()?;
        }
        let mut runtime = Runtime::builder().build()?;
        runtime.local_scope(place)?.set("signs", Tensor::vector(vec![-1f32; ELEMENTS]))?;
        let executable = runtime.load(graph)?;
        let calls = runtime.prepare(&executable, &Feed::new(), &[])?.calls;
        ensure!(calls >= self.layers * WIDTH, "the plan has only {calls} calls");
        Ok((runtime, executable))
    }
}

impl Workload for Planning {
    fn run(&mut self) -> Result<Duration> {
        self.last = None;
        timed(|| self.plan().map(|planned| self.last = Some(planned)))
    }

    fn verify(&mut self) -> Result<()> {
        let (runtime, executable) = self.last.as_mut().context("nothing was planned")?;
        runtime.run(executable, &Feed::new(), &[])?;
        let result = runtime.local_scope(Place(0))?.get(&format!("{}.0", self.layers - 1))?;
        ensure!(result == Tensor::vector(vec![1f32; ELEMENTS]).into(), "the plan computed {result:?}");
        Ok(())
    }
}
