//! The messages that a rank sends grow with the logarithm of the number of ranks.

#![cfg(feature = "gloo")]

#[allow(dead_code, reason = "no rank fails here")]
#[path = "failures/processes.rs"]
mod processes;

use anyhow::{Context, Result};
use oarlock_backend::SelectedRows;
use oarlock_engine::{DType, Feed, Init, Ops, Optimizer, Runtime, Tensor, Training, Value, VarType};
use oarlock_gloo::{Lane, ParallelContext, Reduction};
use processes::Ranks;

/// The calls to `write` that the kernel counts for this process in `work`: Gloo makes one for a message. This
/// is the least of some tries, as a socket's buffer must first grow to take a large message whole.
fn messages(mut work: impl FnMut() -> Result<()>) -> Result<usize> {
    let writes = || -> Result<usize> {
        let counts = std::fs::read_to_string("/proc/self/io")?;
        Ok(counts.lines().find_map(|line| line.strip_prefix("syscw: ")).context("no count")?.parse()?)
    };
    (0..4).try_fold(usize::MAX, |least, _| {
        let before = writes()?;
        work()?;
        Ok(least.min(writes()? - before))
    })
}

#[test]
fn a_rank_sends_a_few_messages_for_each_doubling_of_the_ranks() {
    for size in [2, 4, 7, 16] {
        Ranks::new(size).case(size).run(|rank, context| {
            // A rank swaps once for each doubling, and twice with its twin if it has one.
            let doublings = size.ilog2() as usize;
            let swaps = match (rank < 2 * (size - (1 << doublings)), rank % 2) {
                (false, _) => doublings,
                (true, 0) => doublings + 2,
                (true, _) => 2,
            };
            let lane = Lane::default();
            assert_eq!(messages(|| context.barrier(lane))?, swaps);
            let mut votes = Value::from(Tensor::vector(vec![rank as i64; 3]));
            assert_eq!(messages(|| context.all_reduce(&mut votes, Reduction::Max, lane))?, swaps);
            let rows = SelectedRows::new(9, vec![7; rank], Tensor::zeros(DType::F32, [rank, 500])?)?;
            let sum_rows = || context.all_reduce(&mut rows.clone().into(), Reduction::Sum, lane);
            assert_eq!(messages(sum_rows)?, swaps);

            // Three collectives: dropout's row counts, 400 kB of gradients, and the gate.
            let mut runtime = Runtime::builder().communicator(context.communicator()).threads(1).build()?;
            let mut program = runtime.program();
            let x = program.input("x", VarType::rows(DType::F32, [400]))?;
            let (x, w) = (program.dropout(x, 0.5)?, program.parameter("w", [400, 250], Init::Zeros)?);
            let y = program.matmul(x, w)?;
            let training = Training::new(program.sum_columns(y)?, Optimizer::sgd(0.1));
            let mut step = runtime.compile_training(&program, &training)?;
            let x = Tensor::zeros(DType::F32, [1, 400])?;
            let in_a_step = messages(|| step.run(&mut runtime, &Feed::new().with("x", &x), &[]).map(drop))?;
            assert!((3 * swaps..3 * swaps + doublings).contains(&in_a_step), "{in_a_step} messages");
            Ok(())
        });
    }
}
