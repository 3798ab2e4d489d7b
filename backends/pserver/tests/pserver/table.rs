//! The sparse table in shards, against one table in one process.

use anyhow::Result;
use oarlock_engine::extend::Communicator;
use oarlock_engine::*;
use oarlock_pserver::{ParameterClient, RemoteTable, SyncMode, UpdateStep};
use oarlock_table::{Table, TableBuilder};
use oarlock_tests::assert_fails;
use oarlock_tests::values::assert_close;

use crate::{on_all_ranks, options_for, start_servers};

const WIDE_KEYS: [u64; 7] = [0, 5, (1 << 32) + 5, 1 << 53, (1 << 53) + 1, 1 << 63, u64::MAX];
const ROWS: usize = 24;

fn settings() -> TableBuilder {
    let mut rule = SparseRule::new(3);
    (rule.embedx_threshold, rule.embedx_range) = (1.0, 0.5);
    Table::builder(rule)
}

fn pass_of(keys: &[u64]) -> Result<PassKeys> {
    let mut pass = PassKeys::new();
    pass.add(keys).map(|_| pass)
}

fn rows_of(table: &dyn SparseTable, keys: &[u64]) -> Result<Vec<f32>> {
    let mut rows = vec![0.0; keys.len() * table.rule().row_len()];
    table.read(&pass_of(keys)?, &mut rows).map(|()| rows)
}

/// Trains two passes over overlapping keys, in two slots of which some are empty. Gives the dense
/// weights, then the rows of all keys.
fn train(
    builder: RuntimeBuilder,
    table: &dyn SparseTable,
    configure: fn(Training) -> Training,
) -> Result<Vec<f32>> {
    let mut runtime = builder.build()?;
    let mut program = runtime.program();
    let (working_set, slots) = (program.sparse_table("table", &table.rule())?, program.slots_input("slots")?);
    let counts = program.input("counts", VarType::rows(DType::F32, [2]))?;
    let labels = program.input("labels", VarType::rows(DType::I64, []))?;
    let pooled =
        program.pull_pooled(working_set, slots, Some(counts), PooledPull::new(2).use_counts(true))?;
    let weight = program.parameter("weight", [12, 2], Init::GlorotUniform)?;
    let pooled = program.reshape(pooled, &[12])?;
    let logits = program.matmul(pooled, weight)?;
    let training = Training::new(program.cross_entropy(logits, labels)?, Optimizer::sgd(0.1).momentum(0.5));
    let mut step = runtime.compile_training(&program, &configure(training))?;

    let labels = Tensor::vector((0..ROWS).map(|row| i64::from(row % 3 == 0)).collect());
    let counts = Tensor::new([ROWS, 2], (0..ROWS).flat_map(|row| [1.0, f32::from(row % 3 == 0)]).collect())?;
    let slot_offsets: Vec<usize> = (0..=2 * ROWS).map(|slot| slot - slot % 3 / 2).collect();
    let lod = Lod::new(vec![(0..=ROWS).map(|row| 2 * row).collect(), slot_offsets])?;
    let world = runtime.world();
    for (date, keys) in [(100, &WIDE_KEYS[..5]), (103, &WIDE_KEYS[2..])] {
        let mut pass = PassKeys::new();
        let positions =
            pass.add(&(0..lod.rows()).map(|index| keys[index * index / 3 % 5]).collect::<Vec<_>>())?;
        let slots = Tensor::vector(positions).with_lod(lod.clone())?;
        table.feed_pass(&pass, Some(date))?;
        step.begin_pass(&mut runtime, "table", table, &pass)?;
        for rows in [0..7, 7..8, 8..17, 17..ROWS] {
            let start_of = |rank: usize| rows.start + (rows.len() * rank).div_ceil(world.size());
            let feed = Feed::new().with("slots", &slots).with("counts", &counts).with("labels", &labels);
            step.run(&mut runtime, &feed.range(start_of(world.rank())..start_of(world.rank() + 1)), &[])?;
        }
        step.end_pass(&mut runtime, "table", table)?;
    }
    step.synchronize(&mut runtime)?;
    Ok([runtime.parameter("weight")?.as_slice()?, &rows_of(table, &WIDE_KEYS)?].concat())
}

fn train_remotely(
    (servers, ranks, places): (usize, usize, usize),
    mode: SyncMode,
    configure: fn(Training) -> Training,
) -> Result<Vec<f32>> {
    let mut all = on_all_ranks(&options_for(&start_servers(servers)?).mode(mode), ranks, |client| {
        let table = RemoteTable::open(&client, &settings())?;
        train(Runtime::builder().cpu_places(places).parameter_servers(client), &table, configure)
    })?;
    assert!(all.iter().all(|own| *own == all[0]), "the ranks' bits differ");
    Ok(all.remove(0))
}

#[test]
fn sync_mode_trains_the_table_as_one_process_does() -> Result<()> {
    for configure in [|training| training, |training: Training| training.merge_steps(2).clip_norm(0.2)] {
        let alone = train(Runtime::builder(), &settings().build()?, configure)?;
        assert_eq!(train_remotely((2, 1, 1), SyncMode::Sync, configure)?, alone);
        for shape in [(1, 2, 2), (3, 3, 1)] {
            assert_close(
                &train_remotely(shape, SyncMode::Sync, configure)?,
                &alone,
                1e-5,
                &format!("{shape:?}"),
            );
        }
    }
    Ok(())
}

#[test]
fn async_and_geo_mode_count_every_show_once_and_are_exact_for_one_rank() -> Result<()> {
    let (configure, rule) = (|training: Training| training.geo_steps(3), settings().build()?.rule());
    let alone = train(Runtime::builder(), &settings().build()?, configure)?;
    let counts =
        |all: &[f32]| all[24..].chunks(rule.row_len()).flat_map(|row| [row[0], row[1]]).collect::<Vec<_>>();
    for mode in [SyncMode::Async, SyncMode::Geo] {
        assert_close(&train_remotely((2, 1, 2), mode, configure)?, &alone, 1e-5, &mode.to_string());
        assert_close(
            &counts(&train_remotely((2, 3, 1), mode, configure)?),
            &counts(&alone),
            1e-4,
            &mode.to_string(),
        );
    }
    Ok(())
}

#[test]
fn keys_keep_all_64_bits_through_shards_eviction_saves_and_other_numbers_of_shards() -> Result<()> {
    // Each key is shown another number of times. The third is shown once, which `shrink` evicts.
    let shows = [20.0, 30.0, 1.0, 40.0, 50.0, 60.0, 70.0];
    let pushes: Vec<f32> = shows.iter().flat_map(|&show| [show, 0.0, 1.0, 0.0, 0.0, 0.0]).collect();
    let (alone, pass) = (settings().build()?, pass_of(&WIDE_KEYS)?);
    alone.feed_pass(&pass, Some(9))?;
    alone.begin_held().and_then(|()| alone.push(&WIDE_KEYS, &pushes, 1.0)).and_then(|()| alone.end_held())?;
    let mut expected = Vec::new();
    alone.shrink().and_then(|_| alone.save(&mut expected))?;

    // The two ranks feed different keys.
    on_all_ranks(&options_for(&start_servers(3)?), 2, |client| {
        let (table, own) =
            (RemoteTable::open(&client, &settings())?, [0..3, 3..7][client.world().rank()].clone());
        let mut working_set = vec![0.0; own.len() * table.rule().row_len()];
        table.feed_pass(&pass_of(&WIDE_KEYS[own.clone()])?, Some(9))?;
        table.begin_pass(&mut working_set)?;
        client
            .send_sparse(&(0..own.len() as i64).collect::<Vec<_>>(), &pushes[own.start * 6..own.end * 6])?;
        client.update(Some(&UpdateStep::new(0.0)))?;
        table.end_pass(&working_set)?;
        if client.world().rank() == 0 {
            assert_eq!((table.key_count()?, table.shrink()?, table.key_count()?), (7, 1, 6));
            let mut saved = Vec::new();
            assert_eq!((table.save(&mut saved)?, &saved), (6, &expected));
        }
        Ok(())
    })?;

    for servers in [5, 1] {
        let servers = start_servers(servers)?;
        let table = RemoteTable::open(&options_for(&servers).connect()?, &settings())?;
        table.load(&expected[..])?;
        let (rows, len) = (rows_of(&table, &WIDE_KEYS)?, table.rule().row_len());
        assert_eq!(
            rows.iter().step_by(len).collect::<Vec<_>>(),
            [&20.0, &30.0, &0.0, &40.0, &50.0, &60.0, &70.0]
        );
        assert_eq!((rows, table.date()?), (rows_of(&alone, &WIDE_KEYS)?, Some(9)));
    }
    let servers = start_servers(2)?;
    let table = RemoteTable::open(&options_for(&servers).connect()?, &settings())?;
    assert_fails(table.load(&expected[..expected.len() - 9]), &["cut short"]);
    assert_fails(table.key_count(), &["cut short"]);
    Ok(())
}

#[test]
fn a_table_larger_than_a_message_travels_and_keeps_to_its_limit() -> Result<()> {
    let (servers, rule) = (start_servers(1)?, SparseRule::new(1000));
    let client = options_for(&servers).connect()?;
    let table = RemoteTable::open(&client, &Table::builder(rule).max_keys(1500))?;
    let mut working_set = vec![0.0; 1200 * rule.row_len()];
    for first in [0, 1200, 2400] {
        table.feed_pass(&pass_of(&(first..first + 1200).collect::<Vec<_>>())?, None)?;
        table.begin_pass(&mut working_set)?;
        client.send_sparse(&(0..1200).collect::<Vec<_>>(), &vec![1.0; 1200 * rule.pulled_len()])?;
        client.update(Some(&UpdateStep::new(0.0)))?;
        table.end_pass(&working_set)?;
        assert!((1200..=1500).contains(&table.key_count()?));
    }
    let (mut saved, mut again) = (Vec::new(), Vec::new());
    table.save(&mut saved)?;
    let table = RemoteTable::open(&client, &Table::builder(rule))?;
    table.load(&saved[..]).and_then(|()| table.save(&mut again))?;
    assert!(saved.len() > 4 << 20 && saved == again);
    Ok(())
}
