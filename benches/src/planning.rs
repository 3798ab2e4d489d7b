//! Building a graph, and making and checking its plan.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use oarlock_engine::{
    DType, Executable, Feed, Graph, Init, Op, Ops, Optimizer, Place, Runtime, Tensor, TrainStep, Training,
    VarType,
};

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

/// Compiling and planning the training step of a very deep, narrow network on two places.
pub struct Compiling {
    layers: usize,
    rows: Tensor,
    last: Option<(Runtime, TrainStep)>,
}

impl Compiling {
    /// A matrix product, a bias and a ReLU forwards, four ops backwards, on each of two places.
    const OPS_PER_LAYER: usize = 14;

    /// A step of about `ops` ops.
    pub fn new(ops: usize) -> Result<Self> {
        Ok(Self {
            layers: ops.div_ceil(Self::OPS_PER_LAYER),
            rows: Tensor::new([32, 4], vec![1f32; 128])?,
            last: None,
        })
    }

    fn compile(&self) -> Result<(Runtime, TrainStep)> {
        let mut runtime = Runtime::builder().cpu_places(2).build()?;
        let mut program = runtime.program();
        let input = program.input("x", VarType::rows(DType::F32, [4]))?;
        let mut x = input;
        for layer in 0..self.layers {
            let weight = program.parameter(&format!("{layer}.weight"), [4, 4], Init::Constant(0.125))?;
            let bias = program.parameter(&format!("{layer}.bias"), [4], Init::Constant(1.0))?;
            x = program.linear(x, weight, bias).and_then(|x| program.relu(x))?;
        }
        let training = Training::new(program.squared_error(x, input)?, Optimizer::sgd(0.01).momentum(0.9));
        let step = runtime.compile_training(&program, &training)?;
        step.prepare(&mut runtime, &Feed::new().with("x", &self.rows), &[])?;
        Ok((runtime, step))
    }
}

impl Workload for Compiling {
    fn run(&mut self) -> Result<Duration> {
        self.last = None;
        timed(|| self.compile().map(|compiled| self.last = Some(compiled)))
    }

    /// Each layer halves its input and adds 1, so the output settles at 2, which is 1 off.
    fn verify(&mut self) -> Result<()> {
        let (runtime, step) = self.last.as_mut().context("nothing was compiled")?;
        let update = step.run(runtime, &Feed::new().with("x", &self.rows), &[])?.update();
        ensure!(update.is_some_and(|update| (update.loss - 1.0).abs() < 1e-4), "the step gave {update:?}");
        Ok(())
    }
}
