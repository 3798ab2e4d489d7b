//! The training step of a ReLU network, on generated rows.

use std::time::Duration;

use anyhow::{Result, ensure};
use oarlock_engine::testkit::{TimedTask, time_tasks};
use oarlock_engine::{
    DType, Feed, Init, Ops, Optimizer, PlanInfo, Resident, Runtime, RuntimeBuilder, Tensor, TrainStep,
    Training, VarType,
};
use oarlock_fit::config::StepSize;

use crate::{Workload, timed};

const FEATURES: usize = 784;
const CLASSES: usize = 10;
const ROWS: usize = 8192;

/// The hidden layers of `wide`.
pub const WIDE: &[usize] = &[256, 128];
/// The hidden layers of `deep`.
pub const DEEP: &[usize] = &[64; 16];
/// The hidden layers of `large`, on GPUs.
pub const LARGE: &[usize] = &[1024, 1024, 512, 256];

/// What the trainer would choose its places from, for a network with these hidden layers.
pub fn step_size(hidden: &[usize], rows: usize) -> StepSize {
    let sizes = [&[FEATURES], hidden, &[CLASSES]].concat();
    let parameters = sizes.windows(2).map(|pair| (pair[0] + 1) * pair[1]).sum();
    StepSize { rows, parameters, values_per_row: sizes[1..].iter().sum() }
}

/// Steps of momentum SGD. Each row is noise, with the pixels of its class a little brighter.
pub struct Steps {
    runtime: Runtime,
    step: TrainStep,
    features: Tensor,
    labels: Tensor,
    batch: usize,
    next_row: usize,
    first_loss: Option<f64>,
    last_loss: f64,
}

impl Steps {
    /// A network with these hidden layers. `adjust` changes the default training settings.
    pub fn new(
        hidden: &[usize],
        batch: usize,
        runtime: RuntimeBuilder,
        adjust: impl FnOnce(Training) -> Training,
    ) -> Result<Self> {
        Self::with_optimizer(hidden, batch, runtime, Optimizer::sgd(0.01).momentum(0.9), adjust)
    }

    /// The same with another optimizer.
    pub fn with_optimizer(
        hidden: &[usize],
        batch: usize,
        runtime: RuntimeBuilder,
        optimizer: Optimizer,
        adjust: impl FnOnce(Training) -> Training,
    ) -> Result<Self> {
        let mut runtime = runtime.build()?;
        let mut program = runtime.program();
        let mut x = program.input("x", VarType::rows(DType::F32, [FEATURES]))?;
        let label = program.input("label", VarType::rows(DType::I64, []))?;
        let sizes = [&[FEATURES], hidden, &[CLASSES]].concat();
        for (layer, pair) in sizes.windows(2).enumerate() {
            x = if layer == 0 { x } else { program.relu(x)? };
            let weight = program.parameter(&format!("{layer}.weight"), pair, Init::GlorotUniform)?;
            let bias = program.parameter(&format!("{layer}.bias"), [pair[1]], Init::Zeros)?;
            x = program.linear(x, weight, bias)?;
        }
        let training = Training::new(program.cross_entropy(x, label)?, optimizer);
        let step = runtime.compile_training(&program, &adjust(training))?;

        let pixel = |index: usize| {
            let noise =
                ((index as u64).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as f32 / 256.0 - 0.5;
            noise + f32::from(index % FEATURES % CLASSES == index / FEATURES % CLASSES)
        };
        let features = Tensor::new([ROWS, FEATURES], (0..ROWS * FEATURES).map(pixel).collect())?;
        let labels = Tensor::vector((0..ROWS).map(|row| (row % CLASSES) as i64).collect());
        Ok(Self {
            runtime,
            step,
            features,
            labels,
            batch,
            next_row: 0,
            first_loss: None,
            last_loss: f64::NAN,
        })
    }

    /// The time of `count` steps on shuffled rows, each submitted while the one before it runs. They are fed
    /// from `resident`, which [`resident`](Self::resident) made, or else from the host.
    pub fn submit(&mut self, count: usize, resident: Option<&[Resident; 2]>) -> Result<Duration> {
        let whole = match resident {
            Some([features, labels]) => {
                Feed::new().with_resident("x", features).with_resident("label", labels)
            }
            None => Feed::new().with("x", &self.features).with("label", &self.labels),
        };
        // An odd stride visits every row once.
        let order: Vec<usize> = (0..ROWS).map(|row| row * 2741 % ROWS).collect();
        timed(|| {
            for rows in order.chunks_exact(self.batch).cycle().take(count) {
                let feed = whole.clone().select(rows);
                let earlier = self.step.submit(&mut self.runtime, &feed, false)?;
                self.first_loss = self.first_loss.or(earlier.map(|update| update.loss));
            }
            self.last_loss = self.step.finish(&mut self.runtime)?.map_or(f64::NAN, |update| update.loss);
            Ok(())
        })
    }

    /// The features and the labels, for a GPU to keep.
    pub fn resident(&self) -> [Resident; 2] {
        [&self.features, &self.labels].map(|tensor| Resident::new(tensor.clone()))
    }

    /// The tasks of one step.
    pub fn time_tasks(&mut self) -> Result<Vec<TimedTask>> {
        let start = self.next_batch();
        let feed =
            Feed::new().with("x", &self.features).with("label", &self.labels).range(start..self.next_row);
        time_tasks(&mut self.runtime, |runtime| self.step.run(runtime, &feed, &[]).map(drop))
    }

    /// Moves on by a batch, and returns its first row.
    fn next_batch(&mut self) -> usize {
        let start = if self.next_row + self.batch > ROWS { 0 } else { self.next_row };
        self.next_row = start + self.batch;
        start
    }

    /// The size of the step's plan.
    pub fn plan(&mut self) -> Result<PlanInfo> {
        let feed = Feed::new().with("x", &self.features).with("label", &self.labels).range(0..self.batch);
        self.step.prepare(&mut self.runtime, &feed, &[])
    }
}

impl Workload for Steps {
    fn run(&mut self) -> Result<Duration> {
        let start = self.next_batch();
        timed(|| {
            let feed =
                Feed::new().with("x", &self.features).with("label", &self.labels).range(start..self.next_row);
            if let Some(update) = self.step.run(&mut self.runtime, &feed, &[])?.update() {
                self.first_loss.get_or_insert(update.loss);
                self.last_loss = update.loss;
            }
            Ok(())
        })
    }

    fn verify(&mut self) -> Result<()> {
        // A short benchmark has not yet had the time to learn.
        let has_learned = |steps: &Self| steps.first_loss.is_some_and(|first| steps.last_loss < 0.9 * first);
        for _ in 0..2000 {
            if has_learned(self) {
                break;
            }
            self.run()?;
        }
        ensure!(has_learned(self), "the loss went from {:?} to {}", self.first_loss, self.last_loss);
        Ok(())
    }
}
