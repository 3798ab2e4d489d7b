//! Ranks whose steps have become replays, and that then stop being alike. The simulator fails a test in which
//! they do not all run the graphs of one capture.

use std::convert::identity;
use std::sync::{Arc, Barrier};

use anyhow::{Error, Result};
use oarlock_backend::{Collective, Communicator, Kernel, Part};
use oarlock_cuda_sim::Simulator;
use oarlock_engine::{Resident, Runtime, Training, World};
use oarlock_tests::assert_fails;
use oarlock_tests::values::tensor;

use crate::ranks::{Rank, on_ranks_of};
use crate::workloads::{CLICK_512, Pass, Trainer, WIDE, WORD_BAGS, assert_close};

/// Each host has announced its next step by the time that its GPU ends the one before.
fn on_two_ranks<T: Send>(seconds: u64, work: impl Fn(usize, Rank) -> Result<T> + Sync) -> (Vec<T>, usize) {
    let simulator = Simulator::new(2, 0);
    simulator.run_only_when_awaited();
    let results = on_ranks_of(&simulator, 2, seconds, work);
    assert_eq!(simulator.counts().unordered_groups, 0);
    (results, simulator.counts().replays)
}

/// Like `on_two_ranks` for `WIDE`, with a short timeout that its kernels' compiling does not count against.
fn impatiently(work: impl Fn(usize, Rank) -> Result<()> + Sync) {
    on_two_ranks(120, |_, rank| WIDE.results(rank.runtime(1)?, &WIDE.passes(1, 1)?, identity));
    on_two_ranks(4, work);
}

#[test]
fn one_ranks_sizes_may_change_alone() -> Result<()> {
    for (workload, merge_steps) in [(CLICK_512, 1), (WORD_BAGS, 1), (WORD_BAGS, 2)] {
        let batch = workload.batch;
        // From the ninth batch on, the second rank has more keys. It alone has a short last batch.
        let longest = |row: usize| if row >= 8 * batch && row % batch >= batch / 2 { 9 } else { 2 };
        let passes = || {
            (0..3)
                .map(|number| Pass::new(workload.network, number, 12 * batch - 1, longest))
                .collect::<Result<Vec<_>>>()
        };
        let merged = |training: Training| training.merge_steps(merge_steps);
        let (all, replays) =
            on_two_ranks(120, |_, rank| workload.results(rank.runtime(1)?, &passes()?, merged));
        assert!(all[0] == all[1] && replays > 20, "{replays}");
        workload.assert_like_cpu(&all[0], &passes()?, merged)?;
    }
    Ok(())
}

#[test]
fn hosts_may_announce_too_late_or_not_at_all() -> Result<()> {
    let passes = || CLICK_512.passes(1, 16);
    let train = |builder, submits: bool| {
        let (mut trainer, passes) = (Trainer::new(builder, CLICK_512, identity)?, passes()?);
        trainer.feed_table(&passes[0]).and_then(|()| trainer.begin(&passes[0]))?;
        for batch in 0..16 {
            let feed = trainer.feed(&passes[0], batch);
            trainer.step.submit(&mut trainer.runtime, &feed, false)?;
            if !submits && batch % 3 == 0 {
                trainer.step.finish(&mut trainer.runtime)?;
            }
        }
        trainer.step.finish(&mut trainer.runtime).and_then(|_| trainer.end())?;
        trainer.results(&passes)
    };
    let simulator = Simulator::new(2, 0);
    let all = on_ranks_of(&simulator, 2, 120, |rank, own| train(own.runtime(1)?, rank == 0));
    assert_close(CLICK_512, &all[1], &train(Runtime::builder().cpu_places(1), true)?);
    assert!(simulator.counts().replays >= 8);
    Ok(())
}

#[test]
fn training_goes_on_after_a_gradient_that_was_not_finite() -> Result<()> {
    let train = |builder| {
        let (mut trainer, mut passes) = (Trainer::new(builder, WIDE, identity)?, WIDE.passes(2, 8)?);
        trainer.train(&passes[0])?;
        let dense = passes[1].input_mut("dense");
        *dense =
            Resident::new(tensor(
                dense.tensor().shape(),
                |index| if index == 100 { f32::INFINITY } else { 1.0 },
            ));
        assert_fails(trainer.submit(&passes[1]), &["not finite"]);
        trainer.train(&passes[0]).and_then(|()| trainer.results(&[]))
    };
    let (all, _) = on_two_ranks(120, |_, rank| train(rank.runtime(1)?));
    assert_close(WIDE, &all[1], &train(Runtime::builder().cpu_places(1))?);
    Ok(())
}

#[test]
fn ranks_that_turn_to_different_steps_are_told_so() {
    let (_, replays) = on_two_ranks(120, |rank, own| {
        let (mut trainer, pass) =
            (Trainer::new(own.runtime(1)?, WIDE, identity)?, WIDE.passes(1, 8)?.remove(0));
        let mut unfused = trainer.compile(|training| training.name("other").fuse(false))?;
        trainer.submit(&pass)?;
        let (feed, Trainer { runtime, step, .. }) = (trainer.feed(&pass, 0), &mut trainer);
        let outcome = match rank {
            0 => step.submit(runtime, &feed, false).and_then(|_| step.finish(runtime)),
            _ => step.finish(runtime).and_then(|_| Ok(unfused.run(runtime, &feed, &[])?.update())),
        };
        assert_fails(outcome, &["the ranks disagree", "step 9", "for fused_all_reduce", "for all_reduce"]);
        Ok(())
    });
    assert!(replays > 4);
}

#[test]
fn a_rank_that_stops_between_replays_is_named() {
    let is_over = Barrier::new(2);
    impatiently(|rank, own| {
        let (mut trainer, pass) =
            (Trainer::new(own.runtime(1)?, WIDE, identity)?, WIDE.passes(1, 8)?.remove(0));
        trainer.train(&pass)?;
        let outcome = (rank == 0).then(|| trainer.train(&pass));
        is_over.wait();
        outcome
            .into_iter()
            .for_each(|outcome| drop(assert_fails(outcome, &["rank 1 is dead, frozen", "step 9"])));
        Ok(())
    });
}

#[test]
fn a_rank_that_stops_within_a_replay_is_named() {
    let is_over = Barrier::new(2);
    impatiently(|rank, own| {
        let (mut trainer, pass) =
            (Trainer::new(own.runtime(1)?, WIDE, identity)?, WIDE.passes(1, 8)?.remove(0));
        // A GPU works only while its host waits, so the second rank's stands still in the last step.
        trainer.submit(&pass)?;
        let outcome = (rank == 0).then(|| trainer.end());
        is_over.wait();
        outcome
            .into_iter()
            .for_each(|outcome| drop(assert_fails(outcome, &["rank 1 is dead, frozen", "step 8"])));
        Ok(())
    });
}

/// Adds a part of its own to each collective, which keeps its plans from being rehearsed.
struct Watcher(Arc<dyn Communicator>);

impl Communicator for Watcher {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        Ok(Kernel::from_parts(self.0.lower(collective)?.into_parts().chain([Part::new(|_| Ok(()))])))
    }

    fn world(&self) -> World {
        self.0.world()
    }

    fn begin_run(&self) {
        self.0.begin_run();
    }

    fn abandon(&self, error: &Error) {
        self.0.abandon(error);
    }
}

#[test]
fn a_rank_that_cannot_replay_keeps_the_others_from_it() -> Result<()> {
    let (all, replays) = on_two_ranks(120, |rank, own| {
        let mut devices = own.devices(1)?;
        if rank == 1 {
            devices.communicator = Arc::new(Watcher(devices.communicator));
        }
        CLICK_512.results(Runtime::builder().devices(devices), &CLICK_512.passes(1, 8)?, identity)
    });
    assert_eq!(replays, 0);
    CLICK_512.assert_like_cpu(&all[0], &CLICK_512.passes(1, 8)?, identity)
}
