//! Graph replay and submitted steps, against the same steps on the CPU.

use anyhow::Result;
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::Simulator;
use oarlock_engine::{
    DType, Feed, Init, Ops, Optimizer, Runtime, RuntimeBuilder, Tensor, TrainStep, Training, Var, VarType,
};
use oarlock_tests::assert_fails;
use oarlock_tests::values::tensor;

use crate::simulated;

/// A linear classifier of three classes, over `x` and an embedding of `id`, with row weights.
pub struct Model {
    pub runtime: Runtime,
    pub step: TrainStep,
}

#[derive(Clone)]
pub struct Batch {
    pub x: Tensor,
    pub ids: Tensor,
    pub labels: Tensor,
    pub weights: Tensor,
}

impl Batch {
    pub fn new(number: usize) -> Self {
        Self {
            x: tensor(&[6, 4], |index| ((index * 7 + number * 3) % 11) as f32 / 5.0 - 1.0),
            ids: Tensor::vector((0..6).map(|row| ((row * row + number) % 5) as i64).collect()),
            labels: Tensor::vector((0..6).map(|row| ((row + number) % 3) as i64).collect()),
            weights: tensor(&[6], |row| ((row + number) % 4) as f32),
        }
    }

    pub fn feed(&self) -> Feed<'_> {
        Feed::new()
            .with("x", &self.x)
            .with("id", &self.ids)
            .with("label", &self.labels)
            .with("weight", &self.weights)
    }
}

impl Model {
    pub fn new(builder: RuntimeBuilder, is_sparse: bool, merge_steps: usize) -> Result<Self> {
        Self::trained_by(builder, is_sparse, |loss| {
            Training::new(loss, Optimizer::adam(0.1)).merge_steps(merge_steps)
        })
    }

    pub fn trained_by(
        builder: RuntimeBuilder,
        is_sparse: bool,
        training: impl Fn(Var) -> Training,
    ) -> Result<Self> {
        let mut runtime = builder.build()?;
        let mut program = runtime.program();
        let x = program.input("x", VarType::rows(DType::F32, [4]))?;
        let id = program.input("id", VarType::rows(DType::I64, []))?;
        let label = program.input("label", VarType::rows(DType::I64, []))?;
        let weight = program.input("weight", VarType::rows(DType::F32, []))?;
        let w = program.parameter("w", [4, 3], Init::GlorotUniform)?;
        let mut logits = program.matmul(x, w)?;
        if is_sparse {
            let table = program.parameter("table", [5, 3], Init::GlorotUniform)?;
            let rows = program.embedding(table, id)?;
            logits = program.add(logits, rows)?;
        }
        program.name(logits, "logits")?;
        let loss = program.cross_entropy(logits, label)?;
        let training = training(loss).row_weights(weight);
        Ok(Self { step: runtime.compile_training(&program, &training)?, runtime })
    }

    pub fn run(&mut self, batch: &Batch) -> Result<()> {
        self.step.run(&mut self.runtime, &batch.feed(), &[]).map(drop)
    }

    #[track_caller]
    pub fn assert_like(&self, other: &Self) -> Result<()> {
        assert_close(&self.runtime.parameter("w")?, &other.runtime.parameter("w")?)
    }
}

#[track_caller]
fn assert_close(a: &Tensor, b: &Tensor) -> Result<()> {
    let is_close = a.as_slice::<f32>()?.iter().zip(b.as_slice::<f32>()?).all(|(a, b)| (a - b).abs() < 1e-5);
    assert!(is_close && a.shape() == b.shape(), "{a:?} is not {b:?}");
    Ok(())
}

pub fn cpu() -> RuntimeBuilder {
    Runtime::builder().cpu_places(2).threads(1)
}

/// Adam's correction shows a frozen step count; the rate and the size of the groups keep changing.
pub fn replays_follow_the_step_count_the_rate_and_the_condition(builder: RuntimeBuilder) -> Result<()> {
    let mut models = [Model::new(builder, false, 3)?, Model::new(cpu(), false, 3)?];
    for number in 0..30 {
        let (batch, mut seen) = (Batch::new(number), Vec::new());
        for Model { runtime, step } in &mut models {
            step.set_learning_rate(runtime, 0.1 / (1 + number) as f64)?;
            let outcome = match number % 7 {
                0 => step.run_and_flush(runtime, &batch.feed(), &["logits"])?,
                _ => step.run(runtime, &batch.feed(), &["logits"])?,
            };
            seen.push((
                outcome.update().map(|update| update.number),
                outcome.fetched().tensor("logits")?.clone(),
            ));
        }
        assert_eq!(seen[0].0, seen[1].0);
        assert_close(&seen[0].1, &seen[1].1)?;
    }
    models[0].assert_like(&models[1])
}

#[test]
fn nothing_is_frozen_into_a_graph() -> Result<()> {
    let simulator = Simulator::new(1, 0);
    replays_follow_the_step_count_the_rate_and_the_condition(simulated(&simulator, Cuda::places([0, 0])))?;
    assert!(simulator.counts().replays >= 28);
    Ok(())
}

#[test]
fn a_steady_step_is_one_replay_that_overlaps_the_next_feed() -> Result<()> {
    let simulator = Simulator::new(1, 0);
    let (mut model, mut expected) =
        (Model::new(simulated(&simulator, Cuda::places([0])), false, 1)?, Model::new(cpu(), false, 1)?);
    let mut before = simulator.counts();
    for number in 0..20 {
        if number == 10 {
            before = simulator.counts();
        }
        let earlier = model.step.submit(&mut model.runtime, &Batch::new(number).feed(), false)?;
        assert_eq!(earlier.map_or(0, |update| update.number), number as u64);
        expected.run(&Batch::new(number))?;
    }
    let after = simulator.counts();
    assert_eq!(
        (after.replays - before.replays, after.overlapped_copies - before.overlapped_copies),
        (10, 3 * 10)
    );
    assert_eq!((after.kernels, after.allocations), (before.kernels, before.allocations));

    // The last step is still running, and a read must come after it.
    model.assert_like(&expected)?;
    assert_fails(model.run(&Batch::new(0)), &["call its `finish` first"]);
    assert_eq!(model.step.finish(&mut model.runtime)?.map(|update| update.number), Some(20));
    assert_eq!(model.step.finish(&mut model.runtime)?, None);
    model.run(&Batch::new(0))
}

#[test]
fn a_new_rate_does_not_reach_the_step_in_flight() -> Result<()> {
    let on_two_gpus = simulated(&Simulator::new(2, 0), Cuda::places([0, 1]).graphs(true));
    let mut models = [Model::new(on_two_gpus, false, 1)?, Model::new(cpu(), false, 1)?];
    for Model { runtime, step } in &mut models {
        for number in 0..12 {
            step.set_learning_rate(runtime, [0.1, 0.001][number % 2])?;
            step.submit(runtime, &Batch::new(number).feed(), false)?;
        }
        step.finish(runtime)?;
    }
    models[0].assert_like(&models[1])
}

#[test]
fn a_submitted_step_that_fails_keeps_the_next_from_starting() -> Result<()> {
    for builder in [cpu(), simulated(&Simulator::new(1, 0), Cuda::places([0, 0]))] {
        let (mut model, mut expected) = (Model::new(builder, false, 1)?, Model::new(cpu(), false, 1)?);
        let bad = Batch { x: tensor(&[6, 4], |_| f32::NAN), ..Batch::new(0) };
        for number in 0..6 {
            let Model { runtime, step } = &mut model;
            step.submit(runtime, &Batch::new(number).feed(), false)?;
            step.submit(runtime, &bad.feed(), false)?;
            assert_fails(step.submit(runtime, &Batch::new(99).feed(), false), &["`w`", "not finite"]);
            expected.run(&Batch::new(number))?;
        }
        model.assert_like(&expected)?;
    }
    Ok(())
}
