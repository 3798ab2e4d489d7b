//! Parameter servers on loopback, whose ranks are threads with simulated GPUs of their own.

use std::convert::identity;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::Simulator;
use oarlock_engine::extend::{Communicator, Kernel, update_rule};
use oarlock_engine::handles::{PrefetchOpHandle, Split};
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{
    DType, Device, Lod, Op, Place, Registry, Resident, Runtime, RuntimeBuilder, Tensor, Training, VarType,
    World,
};
use oarlock_pserver::{Client, ClientOptions, ParameterClient, RemoteTable, Server, ServerOptions, SyncMode};
use oarlock_tests::ranks::{check_handles, train_layers};
use oarlock_tests::values::{self, tensor};
use oarlock_tests::{Outcome, assert_fails};

use crate::simulated;
use crate::workloads::{CLICK_512, CLICK_APART, Pass, Trainer, WIDE, WORD_BAGS, Workload, assert_close};

const TOKEN: &str = "a test's token";

fn start_servers(count: usize) -> Result<(Vec<Server>, ClientOptions)> {
    let start = |shard| ServerOptions::new(shard, count, TOKEN, update_rule).memory(1 << 30).start();
    let servers = (0..count).map(start).collect::<Result<Vec<_>>>()?;
    let addresses: Vec<String> = servers.iter().map(|server| server.address().to_string()).collect();
    Ok((servers, ClientOptions::new(&addresses, TOKEN).timeout(Duration::from_secs(120))))
}

/// Runs `work` as each rank of a job with two servers.
fn on_ranks<T: Send>(
    mode: SyncMode,
    ranks: usize,
    work: impl Fn(&Arc<Client>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (_servers, options) = start_servers(2)?;
    let as_rank = |rank| work(&options.clone().mode(mode).world(World::new(rank, ranks)?).connect()?);
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..ranks).map(|rank| scope.spawn(move || as_rank(rank))).collect();
        threads.into_iter().map(|thread| thread.join().expect("no rank panics")).collect()
    })
}

/// A place on each of these GPUs. Ops are not fused, since each generated kernel would have to be compiled.
fn on_gpus(gpus: &[usize], client: &Arc<Client>) -> RuntimeBuilder {
    let simulator = Simulator::new(2, client.world().rank() as u64);
    let cuda = Cuda::places(gpus.iter().copied()).graphs(true);
    simulated(&simulator, cuda).fuse_ops(false).parameter_servers(client.clone())
}

fn trainer(
    builder: RuntimeBuilder,
    client: &Arc<Client>,
    workload: Workload,
    configure: impl Fn(Training) -> Training,
) -> Result<Trainer> {
    let mut trainer = Trainer::new(builder, workload, |training| configure(training.min_block_elements(16)))?;
    trainer.replace_table(|settings| RemoteTable::open(client, settings))?;
    Ok(trainer)
}

#[test]
fn sync_mode_gives_the_result_of_one_cpu_place() -> Outcome {
    type Configure = fn(Training) -> Training;
    let (plain, merged): (Configure, Configure) =
        (identity, |training| training.merge_steps(2).clip_norm(0.3));
    let cases: [(Workload, usize, &[usize], bool, Configure); _] = [
        (WIDE, 1, &[0], true, plain),
        (WIDE, 2, &[0, 1], false, merged),
        (WORD_BAGS, 2, &[0, 0], false, plain),
        (CLICK_512, 2, &[0], true, plain),
        (CLICK_512, 2, &[0, 1], false, merged),
        (CLICK_APART, 3, &[1, 0], false, plain),
    ];
    for (workload, ranks, gpus, fuses, configure) in cases {
        // The last batch of each pass has one row, which leaves the other places and ranks with none.
        let passes = || {
            let pass = |number| Pass::new(workload.network, number, 2 * workload.batch + 1, |_| 3);
            (0..2).map(pass).collect::<Result<Vec<_>>>()
        };
        let all = on_ranks(SyncMode::Sync, ranks, |client| {
            let (builder, passes) = (on_gpus(gpus, client).fuse_ops(fuses), passes()?);
            let mut trainer = trainer(builder, client, workload, configure)?;
            passes.iter().try_for_each(|pass| trainer.train(pass))?;
            trainer.results(&passes)
        })?;
        assert!(all.iter().all(|own| *own == all[0]), "the ranks' bits differ");
        workload.assert_like_cpu(&all[0], &passes()?, configure)?;
    }
    Ok(())
}

#[test]
fn batch_norm_dropout_and_every_collective_span_the_ranks() -> Outcome {
    on_ranks(SyncMode::Sync, 2, |client| check_handles(on_gpus(&[0, 1], client)))?;
    let all = on_ranks(SyncMode::Sync, 2, |client| train_layers(on_gpus(&[0, 1], client), identity))?;
    values::assert_close(&all[1], &train_layers(Runtime::builder(), identity)?, 1e-4, "the layers");
    Ok(())
}

/// The ranks train one after the other, so that nothing depends on timing.
#[test]
fn async_and_geo_mode_train_as_on_cpu_places() -> Outcome {
    for (workload, mode) in
        [WIDE, CLICK_512].into_iter().flat_map(|it| [(it, SyncMode::Async), (it, SyncMode::Geo)])
    {
        let train = |builder: fn(&Arc<Client>) -> RuntimeBuilder| {
            on_ranks(mode, 2, |client| {
                let mut trainer =
                    trainer(builder(client), client, workload, |training| training.geo_steps(2))?;
                let passes = workload.passes(1, 7)?;
                trainer.feed_table(&passes[0]).and_then(|()| trainer.begin(&passes[0]))?;
                trainer.step.synchronize(&mut trainer.runtime)?;
                let first = trainer.runtime.parameter("p1")?;
                for turn in 0..2 {
                    if turn == client.world().rank() {
                        trainer.submit(&passes[0])?;
                        trainer.step.finish(&mut trainer.runtime)?;
                    }
                    client.barrier("the end of a turn")?;
                }
                trainer.end().and_then(|()| trainer.step.synchronize(&mut trainer.runtime))?;
                assert_ne!(trainer.runtime.parameter("p1")?, first);
                trainer.results(&passes)
            })
        };
        let found = train(|client| on_gpus(&[0, 1], client))?;
        let expected = train(|client| Runtime::builder().threads(1).parameter_servers(client.clone()))?;
        found.iter().zip(&expected).for_each(|(found, expected)| assert_close(workload, found, expected));
    }
    Ok(())
}

#[test]
fn geo_steps_are_replayed_between_their_exchanges() -> Outcome {
    let simulator = Simulator::new(1, 0);
    on_ranks(SyncMode::Geo, 1, |client| {
        let builder =
            simulated(&simulator, Cuda::places([0])).fuse_ops(false).parameter_servers(client.clone());
        let passes = WIDE.passes(1, 12)?;
        let mut trainer = trainer(builder, client, WIDE, |training| training.geo_steps(5))?;
        trainer.train(&passes[0]).and_then(|()| trainer.step.synchronize(&mut trainer.runtime))?;
        WIDE.assert_like_cpu(&trainer.results(&passes)?, &passes, identity)
    })?;
    assert!(simulator.counts().replays >= 6, "{}", simulator.counts().replays);
    Ok(())
}

#[test]
fn a_checkpoint_resumes_to_the_same_bits() -> Outcome {
    let start = |client: &Arc<Client>| trainer(on_gpus(&[0, 1], client), client, WIDE, identity);
    let finish = |mut trainer: Trainer| {
        trainer.losses.clear();
        trainer.train(&WIDE.passes(2, 3)?[1]).and_then(|()| trainer.results(&[]))
    };
    let whole = on_ranks(SyncMode::Sync, 2, |client| {
        let mut trainer = start(client)?;
        trainer.train(&WIDE.passes(1, 3)?[0])?;
        Ok((trainer.step.save(&mut trainer.runtime)?, finish(trainer)?))
    })?;
    let resumed = on_ranks(SyncMode::Sync, 2, |client| {
        let mut trainer = start(client)?;
        trainer.step.restore(&mut trainer.runtime, &whole[0].0)?;
        finish(trainer)
    })?;
    assert_eq!(resumed[1], whole[1].1);
    Ok(())
}

#[test]
fn bad_data_ends_the_job_before_its_rank_sends_anything() -> Outcome {
    on_ranks(SyncMode::Sync, 2, |client| {
        let (sends, mut registry) = (Arc::new(AtomicUsize::new(0)), Registry::default());
        let counted = Arc::clone(&sends);
        registry.add_kernel("send", Device::CPU, DType::F32, move |_| {
            let counted = Arc::clone(&counted);
            Ok(Kernel::new(move |_| Ok(_ = counted.fetch_add(1, Ordering::Relaxed))))
        })?;
        let mut trainer = trainer(on_gpus(&[0, 1], client).registry(registry), client, WIDE, identity)?;
        let mut passes = WIDE.passes(1, 1)?;
        trainer.train(&passes[0])?;
        assert!(sends.swap(0, Ordering::Relaxed) > 0);
        let before = trainer.results(&[])?;
        client.barrier("the end of the good step")?;

        // This row is the second rank's, on the place that does not talk to the servers.
        *passes[0].input_mut("label") = Resident::new(Tensor::vector(vec![0i64, 0, 0, 0, 0, 0, 0, 7]));
        assert_fails(trainer.train(&passes[0]), &["label 7 is out of range", "place 1"]);
        assert!(client.world().rank() == 0 || sends.load(Ordering::Relaxed) == 0);
        assert_eq!(trainer.results(&[])?, before);
        Ok(())
    })
    .map(drop)
}

#[test]
fn a_key_that_was_not_fed_is_refused() -> Outcome {
    on_ranks(SyncMode::Sync, 1, |client| {
        let (mut trainer, mut passes) =
            (trainer(on_gpus(&[0], client), client, CLICK_512, identity)?, CLICK_512.passes(1, 1)?);
        let lod = Lod::new(vec![(0..=16).map(|row| 3 * row).collect(), (0..=48).collect()])?;
        *passes[0].input_mut("ids") = Resident::new(Tensor::vector(vec![1000i32; 48]).with_lod(lod)?);
        assert_fails(trainer.train(&passes[0]), &["position 1000 is of a key that was not fed"]);
        Ok(())
    })
    .map(drop)
}

#[test]
fn a_step_fails_when_its_server_has_gone() -> Outcome {
    let (servers, options) = start_servers(1)?;
    let (client, passes) = (options.connect()?, WIDE.passes(1, 1)?);
    let mut trainer = trainer(on_gpus(&[0, 1], &client), &client, WIDE, identity)?;
    trainer.train(&passes[0])?;
    drop(servers);
    assert_fails(trainer.train(&passes[0]), &["server 0"]);
    Ok(())
}

#[test]
fn a_graph_built_by_hand_prefetches_sequences_of_rows() -> Outcome {
    let (split, ty) = (Split::by_sections("table", &[2, 1], &[1, 0]), VarType::fixed(DType::F32, [3, 2]));
    on_ranks(SyncMode::Sync, 1, |client| {
        let (blocks, sgd) =
            (split.blocks(&ty)?, Op::new("sgd").with("momentum", 0.0).with("weight_decay", 0.0));
        client.declare(&blocks, &sgd)?;
        client.assign(&[(&blocks[0], &[0.0, 1.0, 2.0, 3.0]), (&blocks[1], &[4.0, 5.0])], 0)?;
        let (mut tester, lod) = (GraphTester::new(on_gpus(&[0, 1], client))?, Lod::from_lengths([1, 0, 1]));
        tester.fill("ids", Place(1), Tensor::vector(vec![1i64, 2]).with_lod(lod.clone())?)?;
        let (ids, rows) = (tester.input("ids", Place(1)), tester.output("rows", Place(1)));
        tester.add_op(PrefetchOpHandle::new(&split, ty.clone()), &[ids], &[rows])?;
        tester.run()?;
        let expected = tensor(&[2, 2], |index| index as f32 + 2.0).with_lod(lod)?;
        assert_eq!(tester.read("rows", Place(1))?, expected.into());
        Ok(())
    })
    .map(drop)
}
