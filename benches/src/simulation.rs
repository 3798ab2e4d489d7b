//! Estimates what more cores than this machine has would make of a training step.
//!
//! The step is laid out and planned for that many workers, as the trainer would. Its tasks are timed on
//! one thread, and then replayed over the plan's own edges. Passing a task to another worker costs what it
//! is measured to cost between two threads here. Contention for memory is not modelled.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use anyhow::{Result, bail};
use oarlock_engine::handles::BroadcastOpHandle;
use oarlock_engine::testkit::{GraphTester, TimedTask};
use oarlock_engine::{Optimizer, Place, Runtime, Tensor};
use oarlock_fit::config::Places;

use crate::timed;
use crate::training::{Steps, step_size};

const ROUNDS: usize = 41;

/// The time for which a ready task waits when another thread has to run it.
pub fn hand_over() -> Result<Duration> {
    const HOPS: u32 = 2000;
    // Each broadcast's copy is made by the other place's worker, which the next one then waits for.
    let mut tester = GraphTester::new(Runtime::builder().cpu_places(2).threads(2))?;
    for hop in 0..HOPS as usize {
        let (input, outputs) = (tester.input("x", Place(hop % 2)), tester.outputs("x"));
        tester.add_op(BroadcastOpHandle::new(), &[input], &outputs)?;
    }
    tester.fill_each("x", |_| Tensor::scalar(1f32))?;
    Ok(median((0..ROUNDS).map(|_| timed(|| tester.run())).collect::<Result<_>>()?) / HOPS)
}

/// How many times as fast as one worker each of these numbers of workers would be, with Adam.
pub fn speed_ups(hidden: &[usize], batch: usize, workers: &[usize], hand_over: Duration) -> Result<Vec<f64>> {
    let counts = [&[1], workers].concat();
    let lay_out = |&workers: &usize| {
        let Places::Cpu(places) = Places::for_step(step_size(hidden, batch), workers) else {
            bail!("no CPU places")
        };
        let runtime = Runtime::builder().cpu_places(places).threads(workers);
        Steps::with_optimizer(hidden, batch, runtime, Optimizer::adam(1e-3), |training| training)
    };
    let mut steps = counts.iter().map(lay_out).collect::<Result<Vec<_>>>()?;
    // The layouts take turns, so that all meet the same changes in the machine's speed.
    let mut runs = vec![Vec::new(); counts.len()];
    for _ in 0..ROUNDS {
        for (steps, runs) in steps.iter_mut().zip(&mut runs) {
            // The first run brings this layout's memory back into the caches.
            steps.time_tasks()?;
            runs.push(steps.time_tasks()?);
        }
    }
    let replayed = |(runs, &workers): (&Vec<Vec<TimedTask>>, &usize)| {
        let task = |(index, task): (usize, &TimedTask)| Task {
            duration: median(runs.iter().map(|run| run[index].duration).collect()),
            successors: task.successors.clone(),
        };
        replay(&runs[0].iter().enumerate().map(task).collect::<Vec<_>>(), workers, hand_over)
    };
    let times: Vec<Duration> = runs.iter().zip(&counts).map(replayed).collect();
    Ok(times[1..].iter().map(|&time| times[0].div_duration_f64(time)).collect())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

struct Task {
    duration: Duration,
    successors: Vec<usize>,
}

/// When the last task ends. Tasks start in the order in which they become ready, each on the worker that
/// can start it first. A worker passes on the tasks that it has made ready one after another.
fn replay(tasks: &[Task], workers: usize, hand_over: Duration) -> Duration {
    let mut waiting_for = vec![0; tasks.len()];
    tasks.iter().flat_map(|task| &task.successors).for_each(|&next| waiting_for[next] += 1);
    // For each task: when its last predecessor ends, and on which worker. The caller starts the run.
    let mut made_ready = vec![(Duration::ZERO, 0); tasks.len()];
    let roots = (0..tasks.len()).filter(|&task| waiting_for[task] == 0);
    let mut ready: BinaryHeap<_> = roots.map(|task| Reverse((Duration::ZERO, task))).collect();
    let (mut free_at, mut passed_on_at) = (vec![Duration::ZERO; workers], vec![Duration::ZERO; workers]);
    while let Some(Reverse((time, task))) = ready.pop() {
        let finder = made_ready[task].1;
        let elsewhere = time.max(passed_on_at[finder]) + hand_over;
        let start_on = |worker: usize| free_at[worker].max(if worker == finder { time } else { elsewhere });
        let worker =
            (0..workers).min_by_key(|&worker| (start_on(worker), worker != finder)).unwrap_or(finder);
        let end = start_on(worker) + tasks[task].duration;
        free_at[worker] = end;
        if worker != finder {
            passed_on_at[finder] = elsewhere;
        }
        for &next in &tasks[task].successors {
            made_ready[next] = made_ready[next].max((end, worker));
            waiting_for[next] -= 1;
            if waiting_for[next] == 0 {
                ready.push(Reverse((made_ready[next].0, next)));
            }
        }
    }
    free_at.into_iter().max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_counts_edges_workers_and_hand_overs() {
        let task = |micros, successors: &[usize]| Task {
            duration: Duration::from_micros(micros),
            successors: successors.into(),
        };
        let diamond = [task(1, &[1, 2, 3]), task(10, &[4]), task(10, &[4]), task(10, &[4]), task(2, &[])];
        let micros =
            |workers, hand_over| replay(&diamond, workers, Duration::from_micros(hand_over)).as_micros();
        assert_eq!([micros(1, 1), micros(2, 0), micros(3, 0), micros(64, 0)], [33, 23, 13, 13]);
        assert_eq!(micros(3, 1), 15);
        assert_eq!(micros(3, 100), 33);
    }
}
