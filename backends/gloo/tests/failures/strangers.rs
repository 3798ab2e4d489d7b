//! Failures of a rank that most others never talk to.

use std::time::{Duration, Instant};

use oarlock_engine::{DType, Tensor, Value};
use oarlock_gloo::{ParallelContext, Reduction};
use rustix::process::Signal;

use crate::LANE;
use crate::processes::{Ranks, assert_error, signal_self};

#[test]
fn one_rank_s_other_call_is_shown_on_all_and_no_value_changes() {
    // Of six ranks, 0 stands in for 1, and 5 has no twin. The sizes are swapped whole, halved, and for the ring.
    let cases = [(1, 5, 300_000), (0, 300_000, 1_000_000), (5, 300_000, 0), (4, 1_000_000, 5)];
    for (case, (odd, usual_len, odd_len)) in cases.into_iter().enumerate() {
        Ranks::new(6).case(case).run(|rank, context| {
            let before =
                Value::from(Tensor::vector(vec![1f32; if rank == odd { odd_len } else { usual_len }]));
            let mut value = before.clone();
            let (result, odd_call) = match odd_len {
                0 if rank == odd => (context.all_gather(&before, &mut value, LANE), "all-gather".to_owned()),
                0 => (context.all_reduce(&mut value, Reduction::Sum, LANE), "all-gather".to_owned()),
                _ => (
                    context.all_reduce(&mut value, Reduction::Sum, LANE),
                    format!("all-reduce (sum) of f32[{odd_len}]"),
                ),
            };
            let culprit = format!("rank {odd} is in {odd_call}");
            assert_error(result, &["disagree", &culprit, &format!("f32[{usual_len}]")]);
            assert!(value == before);
            Ok(())
        });
    }
}

#[test]
fn a_rank_that_came_late_to_wait_for_a_frozen_one_is_not_blamed() {
    Ranks::new(4).timeout(6).losing(3).run(|rank, context| {
        context.barrier(LANE)?;
        match rank {
            // Rank 0 waits for this one from the start, and this one would wait until long after the verdict.
            2 => std::thread::sleep(Duration::from_millis(2500)),
            3 => signal_self(Signal::STOP),
            _ => {}
        }
        assert_error(context.barrier(LANE), &[": rank 3 is dead, frozen"]);
        Ok(())
    });
}

#[test]
fn a_rank_killed_in_the_middle_of_a_transfer_is_named_long_before_the_timeout() {
    // The first goes through the butterfly, and the second through Gloo's ring.
    for len in [500_000, 8 << 20] {
        Ranks::new(5).case(len).losing(2).run(|rank, context| {
            let mut value = Value::from(Tensor::zeros(DType::F32, [len])?);
            context.all_reduce(&mut value, Reduction::Sum, LANE)?;
            if rank == 2 {
                std::thread::spawn(|| {
                    (std::thread::sleep(Duration::from_millis(30)), signal_self(Signal::KILL))
                });
            }
            let started = Instant::now();
            let result = (0..10_000).try_for_each(|_| context.all_reduce(&mut value, Reduction::Sum, LANE));
            assert_error(result, &[": rank 2 is dead", "all-reduce"]);
            assert!(started.elapsed() < Duration::from_secs(15));
            Ok(())
        });
    }
}
