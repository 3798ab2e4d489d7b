//! NCCL across ranks, each a thread with simulated GPUs of its own, against CPU places in one process.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use oarlock_backend::{Collective, Communicator, Devices, Kernel, Lane, ParallelContext, Reduction, Stream};
use oarlock_cuda::{Cuda, NcclContext, seam};
use oarlock_cuda_sim::{Role, Simulator};
use oarlock_engine::handles::AllGatherOpHandle;
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{
    Lod, Runtime, RuntimeBuilder, SelectedRows, Strategy, Tensor, Training, Value, World, f16,
};
use oarlock_rendezvous::{Job, JobOptions, Rendezvous};
use oarlock_tests::assert_fails;
use oarlock_tests::ranks::{check_handles, compressed, train};

use crate::pipeline::{Batch, Model};
use crate::simulated;

const LANE: Lane = Lane::ring(0);

pub struct Rank {
    job: Arc<Job>,
    simulator: Arc<Simulator>,
}

impl Rank {
    pub fn devices(&self, places: usize) -> Result<Devices> {
        let cuda = Cuda::places((0..places).map(|place| self.job.rank() * places + place)).graphs(true);
        seam::open_in_job(cuda, Arc::clone(&self.job), self.simulator.clone())
    }

    pub fn runtime(&self, places: usize) -> Result<RuntimeBuilder> {
        Ok(Runtime::builder().devices(self.devices(places)?))
    }

    fn context(&self) -> Result<NcclContext> {
        let builder = NcclContext::builder(Arc::clone(&self.job), self.job.rank()).rings(2);
        seam::connect(builder, self.simulator.clone())
    }
}

fn on_ranks<T: Send>(size: usize, seconds: u64, work: impl Fn(usize, Rank) -> Result<T> + Sync) -> Vec<T> {
    let simulator = Simulator::new(2 * size, size as u64);
    let results = on_ranks_of(&simulator, size, seconds, work);
    assert_eq!(simulator.counts().unordered_groups, 0);
    results
}

pub fn on_ranks_of<T: Send>(
    simulator: &Arc<Simulator>,
    size: usize,
    seconds: u64,
    work: impl Fn(usize, Rank) -> Result<T> + Sync,
) -> Vec<T> {
    let folder = tempfile::tempdir().unwrap();
    let run = |rank| {
        let options = JobOptions::new(rank, size, Rendezvous::Folder(folder.path().into()));
        let job = Arc::new(options.timeout(Duration::from_secs(seconds)).join()?);
        work(rank, Rank { job, simulator: Arc::clone(simulator) })
    };
    thread::scope(|scope| {
        let ranks: Vec<_> = (0..size).map(|rank| scope.spawn(move || run(rank))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap().unwrap()).collect()
    })
}

#[test]
fn every_handle_gives_what_one_process_gives() {
    for (ranks, places) in [(3, 1), (2, 2)] {
        on_ranks(ranks, 120, |_, rank| check_handles(rank.runtime(places)?));
    }
}

#[test]
fn ranks_train_as_cpu_places_do() {
    type Configure = fn(Training) -> Training;
    let variants: [Configure; 3] = [
        |training| training.clip_norm(0.3),
        |training| training.clip_norm(0.3).strategy(Strategy::Reduce).merge_steps(2),
        compressed,
    ];
    for (places, configure) in [1, 2, 1].into_iter().zip(variants) {
        let expected = train(Runtime::builder().cpu_places(2 * places), configure).unwrap();
        let all = on_ranks(2, 120, |_, rank| train(rank.runtime(places)?, configure));
        assert_eq!(all[0], all[1]);
        assert!(all[0].iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5), "{all:?}\n{expected:?}");
    }
}

fn sparse(ids: &[i64]) -> Result<Value> {
    Ok(SelectedRows::new(9, ids.to_vec(), Tensor::vector(ids.iter().map(|&id| id as f32).collect()))?.into())
}

fn sequences(lengths: &[usize]) -> Result<Value> {
    let values = Tensor::vector(lengths.iter().flat_map(|&length| vec![length as i32; length]).collect());
    Ok(values.with_lod(Lod::from_lengths(lengths.iter().copied()))?.into())
}

#[test]
fn the_context_works_alone_on_either_stream() {
    on_ranks(3, 120, |rank, own| {
        let (context, aside) = (own.context()?, Lane::ring(1).on(Stream::Communication));
        let mut destination = context.upload(&Tensor::scalar(0i64).into())?;
        let halves = Value::from(Tensor::vector([30_000.0, 2f32.powi(-24)].map(f16::from_f32).to_vec()));
        let cases = [
            (
                Tensor::vector(vec![rank as f32; 300]).into(),
                Reduction::Sum,
                Tensor::vector(vec![3f32; 300]).into(),
            ),
            (Tensor::scalar(rank as f64).into(), Reduction::Mean, Tensor::scalar(1f64).into()),
            (Tensor::scalar(rank as i32).into(), Reduction::Max, Tensor::scalar(2i32).into()),
            (halves.clone(), Reduction::Mean, halves),
            (sparse(&vec![rank as i64; rank])?, Reduction::Sum, sparse(&[1, 2, 2])?),
        ];
        for (source, reduction, expected) in cases {
            let mut value = context.upload(&source)?;
            context.communication_waits_for_compute(1)?;
            context.all_reduce_into(&value, &mut destination, reduction, aside)?;
            context.compute_waits_for_communication(1)?;
            assert_eq!((destination.download()?, value.download()?), (expected.clone(), source.clone()));
            context.all_reduce(&mut value, reduction, LANE)?;
            assert_eq!(value.download()?, expected);

            let mut value = context.upload(&source)?;
            context.reduce(&mut value, reduction, 1, LANE)?;
            assert_eq!(value.download()?, if rank == 1 { expected } else { source });
        }
        let mut value = context.upload(&sequences(&vec![rank; rank])?)?;
        context.all_gather(&value, &mut destination, LANE)?;
        context.broadcast(&mut value, 2, LANE)?;
        assert_eq!(
            [destination.download()?, value.download()?],
            [sequences(&[1, 2, 2])?, sequences(&[2, 2])?]
        );
        context.barrier(LANE).and_then(|()| context.wait_for_compute())
    });
}

#[test]
fn headers_wait_for_the_data_before_them_on_any_ring() {
    for (stream, role) in [(Stream::Compute, Role::Compute), (Stream::Communication, Role::Communication)] {
        let sums = |_, own: Rank| {
            let context = own.context()?;
            let upload = |_| context.upload(&Tensor::scalar(1f32).into());
            let mut values = (0..60).map(upload).collect::<Result<Vec<_>>>()?;
            context.wait_for_compute()?;
            for (index, value) in values.iter_mut().enumerate() {
                context.all_reduce(value, Reduction::Sum, Lane::ring(index / 2 % 2).on(stream))?;
            }
            (0..2).try_for_each(|ring| context.compute_waits_for_communication(ring))?;
            for value in values {
                assert_eq!(value.download()?, Tensor::scalar(2f32).into());
            }
            Ok(())
        };
        on_ranks(2, 120, sums);
        let careless = Simulator::new(2, 0);
        careless.ignore_waits(Role::Transfer, role);
        on_ranks_of(&careless, 2, 120, sums);
        assert!(careless.counts().unordered_groups > 0);
    }
}

#[test]
fn threads_may_call_their_rings_in_any_order() {
    on_ranks(2, 120, |_, own| {
        let context = &own.context()?;
        let double = |ring| {
            let mut value = context.upload(&Tensor::scalar(1i32).into())?;
            context.wait_for_compute()?;
            for _ in 0..20 {
                context.all_reduce(&mut value, Reduction::Sum, Lane::ring(ring).on(Stream::Communication))?;
            }
            anyhow::Ok(value)
        };
        let values = thread::scope(|scope| {
            [0, 1].map(|ring| scope.spawn(move || double(ring))).map(|thread| thread.join().unwrap())
        });
        for (ring, value) in values.into_iter().enumerate() {
            context.compute_waits_for_communication(ring)?;
            assert_eq!(value?.download()?, Tensor::scalar(1i32 << 20).into());
        }
        Ok(())
    });
}

#[test]
fn ranks_that_call_different_rings_fail_at_the_timeout() {
    on_ranks(2, 4, |rank, own| {
        assert_fails(own.context()?.barrier(Lane::ring(rank)), &["failed in a barrier"]);
        Ok(())
    });
}

#[test]
fn a_communicator_that_cannot_be_destroyed_is_left_behind() -> Result<()> {
    let simulator = Simulator::new(2, 0);
    let devices = Cuda::places([0, 1]).timeout(Duration::from_millis(200)).open_on(simulator.clone())?;
    simulator.block_nccl_destroy(true);
    drop(devices);
    assert!(simulator.counts().live > 0);
    simulator.block_nccl_destroy(false);
    Ok(())
}

#[test]
fn calls_that_differ_are_shown_on_both_ranks() {
    on_ranks(2, 120, |rank, own| {
        let context = own.context()?;
        let mut value = context.upload(&Tensor::vector(vec![1f32; 1000 - 2 * rank]).into())?;
        assert_fails(
            context.all_reduce(&mut value, Reduction::Sum, LANE),
            &["disagree", "1000 rows", "998 rows"],
        );
        assert!(context.barrier(LANE).is_err());
        Ok(())
    });
}

#[test]
fn a_rank_that_never_calls_is_named_at_the_timeout() {
    let is_over = Barrier::new(2);
    on_ranks(2, 4, |rank, own| {
        let context = own.context()?;
        let result = (rank == 0).then(|| context.barrier(LANE));
        is_over.wait();
        result
            .into_iter()
            .for_each(|result| drop(assert_fails(result, &["rank 1 is dead, frozen", "a barrier"])));
        Ok(())
    });
}

#[test]
fn joining_ends_at_the_timeout() {
    let (simulator, cuda) = (Simulator::new(2, 0), Cuda::places([0, 1]).timeout(Duration::from_millis(50)));
    simulator.stall_nccl();
    assert_fails(cuda.open_on(simulator.clone()), &["NCCL was aborted", "connect its ranks within 50ms"]);
    assert_eq!(simulator.counts().live, 0);

    on_ranks(2, 120, |rank, own| {
        own.simulator.stall_nccl();
        let cuda = Cuda::places([rank]).timeout(Duration::from_millis(50));
        assert_fails(
            seam::open_in_job(cuda, own.job, own.simulator),
            &[&format!("rank {rank} cannot connect"), "connect its ranks within 50ms"],
        );
        Ok(())
    });
}

#[test]
fn a_first_call_ends_at_the_timeout_and_its_memory_is_kept() -> Result<()> {
    let (simulator, cuda) = (Simulator::new(2, 0), Cuda::places([0, 1]).timeout(Duration::from_millis(50)));
    let builder = simulated(&simulator, cuda);
    simulator.stall_nccl();
    let first_step = Model::new(builder, false, 1).and_then(|mut model| model.run(&Batch::new(0)));
    assert_fails(first_step, &["NCCL was aborted", "start a collective within 50ms"]);
    let counts = simulator.counts();
    assert!(counts.live > counts.allocations, "{counts:?}");
    Ok(())
}

#[test]
fn a_rank_whose_first_call_cannot_connect_names_the_silent_one() {
    let both = Barrier::new(2);
    on_ranks(2, 4, |rank, own| {
        let context = own.context();
        both.wait();
        own.simulator.stall_nccl();
        let result = (rank == 0).then(|| context.and_then(|context| context.barrier(LANE)));
        both.wait();
        if let Some(result) = result {
            assert_fails(result, &["rank 1 is dead, frozen", "start a collective within"]);
        }
        Ok(())
    });
}

/// Tells the engine of another number of ranks than the communicator has.
struct WrongWorld(Arc<dyn Communicator>);

impl Communicator for WrongWorld {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        self.0.lower(collective)
    }

    fn world(&self) -> World {
        World::new(0, 2).expect("rank 0 is one of two")
    }
}

#[test]
fn results_that_were_sized_for_other_ranks_or_places_are_refused() {
    let all_gather = |devices: Devices| {
        let mut tester = GraphTester::new(Runtime::builder().devices(devices))?;
        let (inputs, outputs) = (tester.inputs("x"), tester.outputs("all"));
        tester.add_op(AllGatherOpHandle::new(), &inputs, &outputs)?;
        tester.fill_each("x", |_| Tensor::vector(vec![1f32; 100]))?;
        tester.run()
    };
    on_ranks(3, 120, |_, rank| {
        let mut devices = rank.devices(2)?;
        devices.contexts.truncate(1);
        assert_fails(all_gather(devices), &["expect all 2 CUDA places, but the runtime has 1"]);
        let mut devices = rank.devices(1)?;
        devices.communicator = Arc::new(WrongWorld(devices.communicator));
        assert_fails(all_gather(devices), &["planned for another job than this one, of 3 ranks"]);
        Ok(())
    });
}
