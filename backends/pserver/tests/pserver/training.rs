//! Training steps whose parameters live on servers.

use std::sync::Arc;

use anyhow::Result;
use oarlock_engine::extend::Communicator;
use oarlock_engine::*;
use oarlock_pserver::{Client, ParameterClient, SyncMode};
use oarlock_tests::assert_fails;
use oarlock_tests::models::{Model, agreed_weights};
use oarlock_tests::values::assert_close;

use crate::{on_all_ranks, on_ranks, options_for, start_servers};

/// Uneven batches, of which some leave a rank without rows, at a falling rate.
fn train(builder: RuntimeBuilder, model: Model, training: &dyn Fn(Var) -> Training) -> Result<Vec<f32>> {
    let mut runtime = builder.build()?;
    let mut program = runtime.program();
    let loss = model.build(&mut program)?;
    let weights = program.input("weights", VarType::rows(DType::F32, []))?;
    let mut step =
        runtime.compile_training(&program, &training(loss).row_weights(weights).min_block_elements(16))?;
    let (data, world) = (model.data(40)?, runtime.world());
    let weights = Tensor::vector((0..40).map(|row| (row % 4) as f32).collect());
    let mut results = Vec::new();
    for (index, rows) in [0..9, 9..11, 12..13, 13..25, 25..26, 26..40usize].into_iter().enumerate() {
        let start_of = |rank: usize| rows.start + (rows.len() * rank).div_ceil(world.size());
        let feed =
            data.feed().with("weights", &weights).range(start_of(world.rank())..start_of(world.rank() + 1));
        step.set_learning_rate(&mut runtime, 0.05 / (1.0 + index as f64))?;
        let update = step.run(&mut runtime, &feed, &[])?.update();
        results.extend(
            update.iter().flat_map(|it| [it.loss, it.gradient_norm.unwrap_or(0.0)].map(|it| it as f32)),
        );
    }
    results.extend(agreed_weights(&mut runtime, &program)?);
    Ok(results)
}

#[test]
fn sync_mode_gives_the_local_result() -> Result<()> {
    let trainings: [&(dyn Fn(Var) -> Training + Sync); 4] = [
        &|loss| Training::new(loss, Optimizer::sgd(0.1).momentum(0.9).weight_decay(0.01)).fuse(false),
        &|loss| Training::new(loss, Optimizer::adamw(0.1).epsilon(1e-4)).clip_norm(0.3),
        &|loss| Training::new(loss, Optimizer::adagrad(0.1).epsilon(1e-4)).merge_steps(2).clip_norm(0.3),
        &|loss| Training::new(loss, Optimizer::adam(0.1).epsilon(1e-4).lazy(true)).bucket_bytes(200),
    ];
    for (servers, ranks, places) in [(1, 1, 1), (3, 2, 2), (2, 3, 1)] {
        let servers = start_servers(servers)?;
        for (model, training) in
            [Model::SMALL_MLP, Model::BagOfWords].iter().flat_map(|&it| trainings.map(|how| (it, how)))
        {
            let all = on_all_ranks(&options_for(&servers), ranks, |client| {
                train(Runtime::builder().cpu_places(places).parameter_servers(client), model, training)
            })?;
            assert!(all.iter().all(|own| *own == all[0]), "the ranks' bits differ");
            let tolerance = if ranks == 1 { 0.0 } else { 1e-5 };
            assert_close(
                &all[0],
                &train(Runtime::builder(), model, training)?,
                tolerance,
                &format!("{model:?}"),
            );
        }
    }
    Ok(())
}

/// Gives the running mean and the weights.
fn train_with_batch_norm(builder: RuntimeBuilder) -> Result<Vec<f32>> {
    let mut runtime = builder.build()?;
    let mut program = runtime.program();
    let scale = program.parameter("scale", [7], Init::Uniform(1.0))?;
    let bias = program.parameter("bias", [7], Init::Zeros)?;
    let (mean, variance) =
        (program.buffer("mean", [7], Init::Zeros)?, program.buffer("variance", [7], Init::Zeros)?);
    let model = Model::Mlp(&[5, 7, 3]);
    let loss = model.build_with(&mut program, |program, x| {
        let normalised = program.batch_norm(x, BatchNorm::new(scale, bias, mean, variance))?;
        program.dropout(normalised, 0.25)
    })?;
    let mut step = runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(0.1)))?;
    let (data, world) = (model.data(24)?, runtime.world());
    for start in [0, 12] {
        let share = 12 / world.size();
        step.run(
            &mut runtime,
            &data.feed().range(start + world.rank() * share..start + (world.rank() + 1) * share),
            &[],
        )?;
    }
    step.synchronize(&mut runtime)?;
    Ok([runtime.parameter("mean")?.as_slice()?, &agreed_weights(&mut runtime, &program)?].concat())
}

#[test]
fn batch_norm_and_dropout_span_the_ranks_in_sync_mode_and_end_alike_in_any() -> Result<()> {
    let (servers, alone) = (start_servers(2)?, train_with_batch_norm(Runtime::builder())?);
    for mode in [SyncMode::Sync, SyncMode::Async, SyncMode::Geo] {
        let all = on_all_ranks(&options_for(&servers).mode(mode), 2, |client| {
            train_with_batch_norm(Runtime::builder().cpu_places(2).parameter_servers(client))
        })?;
        assert!(all[0] == all[1] && all[0][..7] != [0.0; 7], "{mode}");
        if mode == SyncMode::Sync {
            assert_close(&all[0], &alone, 1e-5, "sync");
        }
    }
    Ok(())
}

/// One weight, from which a step subtracts the mean of its rows.
struct Probe {
    runtime: Runtime,
    step: TrainStep,
}

impl Probe {
    fn new(client: Arc<Client>, configure: impl FnOnce(Training) -> Training) -> Result<Self> {
        let mut runtime = Runtime::builder().parameter_servers(client).build()?;
        let mut program = runtime.program();
        let x = program.input("x", VarType::rows(DType::F32, []))?;
        let w = program.parameter("w", [], Init::Zeros)?;
        let training = configure(Training::new(program.mul(x, w)?, Optimizer::sgd(1.0)));
        Ok(Self { step: runtime.compile_training(&program, &training)?, runtime })
    }

    fn train(&mut self, rows: &[f32]) -> Result<f32> {
        self.step.run(&mut self.runtime, &Feed::new().with("x", &Tensor::vector(rows.to_vec())), &[])?;
        self.weight()
    }

    fn synchronize(&mut self) -> Result<f32> {
        self.step.synchronize(&mut self.runtime).and_then(|()| self.weight())
    }

    fn weight(&self) -> Result<f32> {
        Ok(self.runtime.parameter("w")?.as_slice()?[0])
    }
}

#[test]
fn a_gradient_that_is_not_finite_changes_nothing_on_any_server() -> Result<()> {
    let servers = start_servers(2)?;
    for choice in [OnNonFinite::Skip, OnNonFinite::Stop] {
        on_all_ranks(&options_for(&servers), 2, |client| {
            let rank = client.world().rank();
            let mut probe = Probe::new(client, |training| training.on_non_finite(choice))?;
            assert_eq!(probe.train(&[[2.0, 4.0][rank]])?, -3.0);
            let outcome = probe.train(&[[7.0, f32::NAN][rank]]);
            match choice {
                OnNonFinite::Skip => assert_eq!((outcome?, probe.step.skipped()), (-3.0, 1)),
                _ => _ = assert_fails(outcome, &["`w` on place 0 of rank 1 is not finite"]),
            }
            assert_eq!(probe.train(&[1.0])?, -4.0);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn parameters_that_are_set_reach_the_servers() -> Result<()> {
    let all = on_all_ranks(&options_for(&start_servers(1)?), 2, |client| {
        let rank = client.world().rank() as f32;
        let mut probe = Probe::new(client, |training| training)?;
        probe.runtime.set_parameter("w", &Tensor::scalar(10.0 + rank))?;
        let first = probe.train(&[1.0])?;
        probe.runtime.set_parameter("w", &Tensor::scalar(20.0 + rank))?;
        Ok([first, probe.train(&[1.0])?])
    })?;
    assert_eq!(all, [[9.0, 19.0]; 2]);
    Ok(())
}

#[test]
fn async_mode_applies_each_ranks_gradient_without_waiting() -> Result<()> {
    let all = on_all_ranks(&options_for(&start_servers(2)?).mode(SyncMode::Async), 2, |client| {
        let mut probe = Probe::new(Arc::clone(&client), |training| training.clip_norm(100.0))?;
        probe.synchronize()?;
        if client.world().rank() == 0 {
            assert_eq!([probe.train(&[2.0, 4.0])?, probe.train(&[1.0])?], [-3.0, -4.0]);
        }
        client.barrier("rank 1's turn")?;
        if client.world().rank() == 1 {
            assert_fails(probe.train(&[f32::INFINITY]), &["of rank 1 is not finite"]);
            assert_eq!(probe.train(&[500.0])?, -104.0);
        }
        probe.synchronize()
    })?;
    assert_eq!(all, [-104.0; 2]);
    Ok(())
}

#[test]
fn geo_mode_exchanges_a_share_of_each_ranks_move() -> Result<()> {
    let all = on_all_ranks(&options_for(&start_servers(1)?).mode(SyncMode::Geo), 2, |client| {
        let mut probe = Probe::new(Arc::clone(&client), |training| training.geo_steps(2))?;
        probe.synchronize()?;
        if client.world().rank() == 0 {
            // Before the third step, half of the move to -8 goes to the server.
            assert_eq!(
                [probe.train(&[4.0])?, probe.train(&[4.0])?, probe.train(&[2.0])?],
                [-4.0, -8.0, -10.0]
            );
        }
        client.barrier("rank 1's turn")?;
        if client.world().rank() == 1 {
            // The server goes from -4 to -5, and this rank keeps the other half of its move.
            assert_eq!(
                [probe.train(&[1.0])?, probe.train(&[1.0])?, probe.train(&[0.0])?],
                [-1.0, -2.0, -6.0]
            );
        }
        client.barrier("the end")?;
        probe.synchronize()
    })?;
    assert_eq!(all, [-5.0 + (-10.0 + 4.0) / 2.0 + (-6.0 + 5.0) / 2.0; 2]);
    Ok(())
}

#[test]
fn ranks_that_disagree_about_an_update_both_fail() -> Result<()> {
    for outcome in on_ranks(&options_for(&start_servers(1)?), 2, |client| {
        let rate = 1.0 + client.world().rank() as f64;
        let mut probe = Probe::new(client, |training| training)?;
        probe.step.set_learning_rate(&mut probe.runtime, rate)?;
        probe.train(&[1.0])
    }) {
        assert_fails(outcome, &["the ranks disagree", "update 1 (rate 1,", "update 1 (rate 2,"]);
    }
    Ok(())
}

#[test]
fn settings_that_servers_cannot_keep_are_refused() -> Result<()> {
    let servers = start_servers(1)?;
    let client = options_for(&servers).connect()?;
    let reduce = Probe::new(Arc::clone(&client), |training| training.strategy(Strategy::Reduce));
    assert_fails(reduce.map(drop), &["take the place of a strategy"]);

    let mut probe = Probe::new(client, |training| training)?;
    let mut program = probe.runtime.program();
    let training = Training::new(Model::SMALL_MLP.build(&mut program)?, Optimizer::sgd(1.0));
    assert_fails(probe.runtime.compile_training(&program, &training), &["one training step at a time"]);
    drop(probe.step);
    probe.runtime.compile_training(&program, &training).map(drop)
}

#[test]
fn a_snapshot_moves_between_servers_and_local_training_with_the_unbroken_runs_bits() -> Result<()> {
    let data = Model::SMALL_MLP.data(30)?;
    let go_on = |servers: usize, from: Option<&Snapshot>, batches: std::ops::Range<usize>| {
        let (servers, mut builder) = (start_servers(servers)?, Runtime::builder());
        if !servers.is_empty() {
            builder = builder.parameter_servers(options_for(&servers).connect()?);
        }
        let mut runtime = builder.build()?;
        let mut program = runtime.program();
        let training = Training::new(Model::SMALL_MLP.build(&mut program)?, Optimizer::adam(0.01));
        let mut step = runtime.compile_training(&program, &training.min_block_elements(16))?;
        step.run(&mut runtime, &data.feed(), &[])?;
        from.iter().try_for_each(|snapshot| step.restore(&mut runtime, snapshot))?;
        for batch in batches {
            step.run(&mut runtime, &data.feed().range(batch * 5..batch * 5 + 5), &[])?;
        }
        step.save(&mut runtime)
    };
    let moved = go_on(2, Some(&go_on(0, Some(&go_on(3, None, 0..2)?), 2..4)?), 4..6)?;
    assert!(moved == go_on(0, None, 0..6)?);
    Ok(())
}
