//! A steady step is one replay. The host allocates nothing, and waits only for the step before.

use std::convert::identity;
use std::sync::Barrier;

use anyhow::Result;
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::{Counts, Simulator};
use oarlock_engine::{Compression, Optimizer, Resident, Runtime, RuntimeBuilder, Strategy, Training};
use oarlock_tests::assert_fails;
use oarlock_tests::values::floats;

use crate::pipeline::{Batch, Model, cpu};
use crate::ranks::on_ranks_of;
use crate::simulated;
use crate::workloads::{
    ATTENTION, BENCHMARKS, CLICK_512, CLICK_APART, Pass, Trainer, WORD_BAGS, Workload, assert_close,
};

/// The steps of a pass.
const STEPS: usize = 6;

#[derive(Debug, PartialEq)]
struct Cost {
    replays: usize,
    waits: usize,
    loose_launches: usize,
    allocations: usize,
    captures: usize,
}

impl Cost {
    /// Each step but the first waits for the one before it.
    const STEADY: Self =
        Self { replays: STEPS, waits: STEPS - 1, loose_launches: 0, allocations: 0, captures: 0 };

    fn between(before: &Counts, after: &Counts) -> Self {
        Self {
            replays: after.replays - before.replays,
            waits: after.waits - before.waits,
            loose_launches: after.loose_launches - before.loose_launches,
            allocations: after.allocations - before.allocations,
            captures: after.captures - before.captures,
        }
    }
}

/// Gives the results, and what it cost to submit the batches of the last pass. That pass repeats an earlier
/// one, whose data is on the GPU, after a pass with other keys.
fn measure(mut trainer: Trainer, workload: Workload, count: impl Fn() -> Counts) -> Result<(Vec<f32>, Cost)> {
    let passes = workload.passes(3, STEPS)?;
    passes.iter().try_for_each(|pass| trainer.train(pass))?;
    trainer.feed_table(&passes[1]).and_then(|()| trainer.begin(&passes[1]))?;
    let before = count();
    trainer.submit(&passes[1])?;
    let cost = Cost::between(&before, &count());
    trainer.end()?;
    Ok((trainer.results(&passes)?, cost))
}

fn assert_like_cpu(
    workload: Workload,
    found: &[f32],
    configure: impl Fn(Training) -> Training,
) -> Result<()> {
    let alone = Trainer::new(Runtime::builder().cpu_places(1).threads(1), workload, configure)?;
    measure(alone, workload, Counts::default).map(|(expected, _)| assert_close(workload, found, &expected))
}

fn assert_steady(workload: Workload, cuda: &Cuda, configure: impl Fn(Training) -> Training) -> Result<()> {
    let simulator = Simulator::new(2, 0);
    let trainer = Trainer::new(simulated(&simulator, cuda.clone()), workload, &configure)?;
    let (results, cost) = measure(trainer, workload, || simulator.counts())?;
    assert_eq!(cost, Cost::STEADY, "{workload:?} on {cuda:?}");
    assert_like_cpu(workload, &results, configure)
}

#[test]
fn each_benchmark_is_steady_on_one_place() -> Result<()> {
    BENCHMARKS.into_iter().try_for_each(|workload| assert_steady(workload, &Cuda::places([0]), identity))
}

#[test]
fn each_benchmark_is_steady_on_two_places() -> Result<()> {
    let (one_gpu, two_gpus) = (Cuda::places([0, 0]), Cuda::places([0, 1]).graphs(true));
    BENCHMARKS.into_iter().try_for_each(|workload| assert_steady(workload, &two_gpus, identity))?;
    [ATTENTION, CLICK_512].into_iter().try_for_each(|workload| assert_steady(workload, &one_gpu, identity))
}

#[test]
fn each_benchmark_is_steady_across_two_ranks() -> Result<()> {
    for workload in BENCHMARKS {
        let (simulator, both) = (Simulator::new(2, 0), Barrier::new(2));
        simulator.run_only_when_awaited();
        let all = on_ranks_of(&simulator, 2, 120, |_, rank| {
            let count = || (both.wait(), simulator.counts(), both.wait()).1;
            measure(Trainer::new(rank.runtime(1)?, workload, identity)?, workload, count)
        });
        // No step comes before a pass's first, so there the ranks greet each other.
        let expected = Cost { replays: 2 * STEPS, waits: 2 * STEPS, loose_launches: 2, ..Cost::STEADY };
        assert_eq!((&all[0].1, simulator.counts().unordered_groups), (&expected, 0), "{workload:?}");
        assert_eq!(all[0].0, all[1].0);
        assert_like_cpu(workload, &all[0].0, identity)?;
    }
    Ok(())
}

#[test]
fn sequences_merged_steps_clipping_and_owners_are_steady_too() -> Result<()> {
    let merged = |training: Training| training.merge_steps(2).clip_norm(0.1);
    for workload in [CLICK_APART, WORD_BAGS] {
        assert_steady(workload, &Cuda::places([0]), identity)?;
    }
    assert_steady(CLICK_512, &Cuda::places([0, 0]), merged)?;
    assert_steady(WORD_BAGS, &Cuda::places([0, 0]), |training| merged(training).strategy(Strategy::Reduce))
}

/// For a real GPU too.
pub fn batches_and_passes_may_outgrow_their_bounds(builder: &dyn Fn() -> RuntimeBuilder) -> Result<()> {
    for workload in [CLICK_512, CLICK_APART, WORD_BAGS] {
        // Empty batches come first, and the last pass ends in a short one.
        let shapes = [(0, 0), (1, 2), (2, 2), (60, 9), (3, 1)].into_iter().zip([0, 0, 0, 0, 3]);
        let pass = |((number, longest), extra)| {
            Pass::new(workload.network, number, 4 * workload.batch + extra, |_| longest)
        };
        let passes = shapes.map(pass).collect::<Result<Vec<_>>>()?;
        workload.assert_like_cpu(&workload.results(builder(), &passes, identity)?, &passes, identity)?;
    }
    Ok(())
}

#[test]
fn growth_past_a_bound_keeps_the_results() -> Result<()> {
    batches_and_passes_may_outgrow_their_bounds(&|| simulated(&Simulator::new(1, 0), Cuda::places([0, 0])))
}

#[test]
fn batches_that_keep_growing_are_seldom_captured() -> Result<()> {
    let (simulator, steps, workload) = (Simulator::new(1, 0), 120, Workload { batch: 64, ..WORD_BAGS });
    let pass = Pass::new(workload.network, 0, steps * workload.batch, |row| 8 + row / workload.batch / 15)?;
    Trainer::new(simulated(&simulator, Cuda::places([0])), workload, identity)?.train(&pass)?;
    let Counts { captures, replays, .. } = simulator.counts();
    assert!(
        (4..=10).contains(&captures) && replays > steps * 3 / 4,
        "{captures} captures, {replays} replays"
    );
    Ok(())
}

#[test]
fn evaluation_of_sequences_is_replayed_and_a_fetched_gradient_has_no_padding() -> Result<()> {
    let (simulator, model) = (Simulator::new(1, 0), oarlock_tests::models::Model::BagOfWords);
    let (data, mut seen) = (model.data(200)?, Vec::new());
    for builder in [simulated(&simulator, Cuda::places([0, 0])), cpu()] {
        let (mut runtime, mut logits, mut ids) = (builder.build()?, Vec::new(), Vec::new());
        let mut program = runtime.program();
        let training = Training::new(model.build(&mut program)?, Optimizer::sgd(0.1));
        let (mut step, executable) =
            (runtime.compile_training(&program, &training)?, runtime.compile(&program)?);
        for feed in (0..200).step_by(10).map(|start| data.feed().range(start..start + 10)) {
            let outcome = step.run(&mut runtime, &feed, &["table@GRAD"])?;
            ids.push(outcome.fetched().value("table@GRAD")?.selected_rows()?.ids().to_vec());
            logits.extend(floats(runtime.run(&executable, &feed, &["logits"])?.tensor("logits")?));
        }
        seen.push((logits, ids));
    }
    assert_close(WORD_BAGS, &seen[0].0, &seen[1].0);
    assert!(seen[0].1 == seen[1].1 && simulator.counts().replays >= 10, "{:?}", simulator.counts());
    Ok(())
}

#[test]
fn a_key_that_was_not_fed_changes_nothing_in_a_replay() -> Result<()> {
    for merge_steps in [1, 2] {
        let (simulator, passes) = (Simulator::new(1, 0), CLICK_512.passes(1, 12)?);
        let mut bad = CLICK_512.passes(1, 12)?.remove(0);
        let mut positions = bad.input_mut("ids").tensor().clone();
        positions.as_mut_slice::<i32>()?.iter_mut().step_by(20).for_each(|position| *position = 1000);
        *bad.input_mut("ids") = Resident::new(positions);
        let mut results = Vec::new();
        for builder in [simulated(&simulator, Cuda::places([0, 0])), cpu()] {
            let mut trainer = Trainer::new(builder, CLICK_512, |training| training.merge_steps(merge_steps))?;
            trainer.feed_table(&passes[0]).and_then(|()| trainer.begin(&passes[0]))?;
            for batch in 0..12 {
                let [good, bad] = [&passes[0], &bad].map(|pass| trainer.feed(pass, batch));
                let Trainer { runtime, step, .. } = &mut trainer;
                step.submit(runtime, &bad, false)?;
                assert_fails(step.submit(runtime, &good, false), &["pull_pooled", "position 1000"]);
                step.submit(runtime, &good, false)?;
            }
            trainer.end()?;
            results.push(trainer.results(&passes)?);
        }
        assert_close(CLICK_512, &results[0], &results[1]);
        assert!(simulator.counts().replays >= 10);
    }
    Ok(())
}

/// Goes back to the dense updates from a snapshot, after the host has seen the last stage.
pub fn compression_follows_its_schedule(builder: RuntimeBuilder, after_step: &mut dyn FnMut()) -> Result<()> {
    let compressed = |loss| {
        let compression = Compression::top_k(0.8).dense_updates(2).ramp_updates(4).min_elements(1);
        Training::new(loss, Optimizer::sgd(0.1).momentum(0.5)).compress(compression)
    };
    let mut models =
        [Model::trained_by(builder, false, compressed)?, Model::trained_by(cpu(), false, compressed)?];
    for (index, Model { runtime, step }) in models.iter_mut().enumerate() {
        let start = step.save(runtime)?;
        for number in 0..30 {
            if number == 22 {
                step.finish(runtime).and_then(|_| step.restore(runtime, &start))?;
            }
            step.submit(runtime, &Batch::new(number).feed(), false)?;
            if index == 0 {
                after_step();
            }
        }
        step.finish(runtime)?;
    }
    models[0].assert_like(&models[1])
}

#[test]
fn compression_is_steady_once_its_ramp_is_over() -> Result<()> {
    let (simulator, mut counts) = (Simulator::new(1, 0), Vec::new());
    let builder = simulated(&simulator, Cuda::places([0, 0]));
    compression_follows_its_schedule(builder, &mut || counts.push(simulator.counts()))?;
    assert_eq!(Cost::between(&counts[21 - STEPS], &counts[21]), Cost { waits: STEPS, ..Cost::STEADY });
    Ok(())
}
