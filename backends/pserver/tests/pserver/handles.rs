//! The op handles, in graphs built by hand.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use oarlock_engine::extend::*;
use oarlock_engine::handles::*;
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{DType, Graph, Lod, Op, Place, Runtime, SelectedRows, Tensor, Value, VarType};
use oarlock_tests::assert_fails;
use oarlock_tests::values::{floats, ramp, tensor};

use crate::{declare, on_all_ranks, options_for, read, start_servers};

const FIRST: Place = Place(0);

#[derive(Debug, PartialEq)]
struct Sent {
    block: Block,
    ids: Option<Vec<i64>>,
    values: Vec<f32>,
    address: usize,
}

/// Five servers, which only note what is sent.
#[derive(Default)]
struct Recorder(Mutex<Vec<Sent>>);

impl Communicator for Recorder {
    fn lower(&self, collective: &Collective<'_>) -> Result<Kernel> {
        InProcessCommunicator::default().lower(collective)
    }
}

impl ParameterClient for Recorder {
    fn servers(&self) -> usize {
        5
    }

    fn mode(&self) -> SyncMode {
        SyncMode::Sync
    }

    fn send(&self, gradients: &[(&Block, BlockGradient<'_>)]) -> Result<()> {
        for &(block, gradient) in gradients {
            let (ids, values) = match gradient {
                BlockGradient::Dense(values) => (None, values),
                BlockGradient::Selected(ids, values) => (Some(ids.to_vec()), values),
                _ => unreachable!(),
            };
            let address = values.as_ptr().addr();
            self.0.lock().unwrap().push(Sent { block: block.clone(), ids, values: values.to_vec(), address });
        }
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn declare(&self, _: &[Block], _: &Op) -> Result<()> {
        unreachable!()
    }

    fn assign(&self, _: &[(&Block, &[f32])], _: usize) -> Result<()> {
        unreachable!()
    }

    fn barrier(&self, _: &str) -> Result<()> {
        unreachable!()
    }

    fn all_gather(&self, _: &str, _: &[u8]) -> Result<Vec<Vec<u8>>> {
        unreachable!()
    }

    fn squared_norm(&self) -> Result<f64> {
        unreachable!()
    }

    fn update(&self, _: Option<&UpdateStep>) -> Result<()> {
        unreachable!()
    }

    fn receive(&self, _: &[&Block], _: usize, _: &mut dyn FnMut(usize, usize, &[u8])) -> Result<()> {
        unreachable!()
    }

    fn prefetch(&self, _: &[(&Block, &[i64])], _: &mut [f32]) -> Result<()> {
        unreachable!()
    }

    fn send_sparse(&self, _: &[i64], _: &[f32]) -> Result<()> {
        unreachable!()
    }

    fn prefetch_sparse(&self, _: &[u32], _: &mut [f32]) -> Result<()> {
        unreachable!()
    }

    fn exchange_rows(&self, _: &mut [f32]) -> Result<()> {
        unreachable!()
    }
}

fn run_send(client: Arc<dyn ParameterClient>, send: SendOpHandle, value: impl Into<Value>) -> Result<()> {
    let mut tester = GraphTester::new(Runtime::builder().parameter_servers(client))?;
    tester.fill("x", FIRST, value)?;
    let input = tester.input("x", FIRST);
    tester.add_op(send, &[input], &[])?;
    tester.run()
}

fn sent(split: &Split, value: impl Into<Value>) -> Result<Vec<Sent>> {
    let recorder = Arc::new(Recorder::default());
    run_send(recorder.clone(), SendOpHandle::new(split), value)?;
    Ok(std::mem::take(&mut recorder.0.lock().unwrap()))
}

#[test]
fn send_splits_a_dense_variable_where_it_lies() -> Result<()> {
    let whole = ramp(1.0, 0.0);
    for (split, expected) in [
        (Split::equal("x", &[3, 1]), [("x.block0", 3, 0..10), ("x.block1", 1, 10..20)]),
        (Split::by_sections("x", &[3, 0, 17], &[0, 1, 4]), [("x.block0", 0, 0..3), ("x.block2", 4, 3..20)]),
    ] {
        let parts = sent(&split, whole.clone())?;
        assert_eq!(parts.len(), 2);
        for (part, (name, server, rows)) in parts.iter().zip(expected) {
            assert_eq!(part.block, Block::new(name, server, rows.len(), 20));
            assert_eq!(part.values, floats(&whole)[rows.start * 20..rows.end * 20]);
            assert_eq!(part.address - parts[0].address, rows.start * 20 * size_of::<f32>());
        }
    }
    Ok(())
}

#[test]
fn send_rebases_selected_rows_and_skips_parts_without_any() -> Result<()> {
    let rows = SelectedRows::new(21, vec![0, 5, 7, 4, 20], tensor(&[5, 2], |index| index as f32))?;
    let parts = sent(&Split::by_sections("x", &[5, 5, 5, 5, 3], &[0, 1, 2, 3, 4]), rows)?;
    let parts: Vec<_> =
        parts.into_iter().map(|it| (it.block.server, it.block.rows, it.ids.unwrap(), it.values)).collect();
    let expected = [
        (0, 5, vec![0, 4], vec![0.0, 1.0, 6.0, 7.0]),
        (1, 5, vec![0, 2], vec![2.0, 3.0, 4.0, 5.0]),
        (4, 3, vec![0], vec![8.0, 9.0]),
    ];
    assert_eq!(parts, expected);

    let repeats = SelectedRows::new(4, vec![3, 2, 3], tensor(&[3, 1], |index| index as f32))?;
    assert_eq!(sent(&Split::equal("x", &[0, 1]), repeats)?[0].ids, Some(vec![1, 0, 1]));
    Ok(())
}

#[test]
fn send_refuses_splits_that_do_not_fit() -> Result<()> {
    for (split, message) in [
        (Split::equal("x", &[0, 1, 2]), "20 rows do not make 3 equal parts"),
        (Split::equal("x", &[]), "there is no endpoint"),
        (Split::equal("x", &[0, 5]), "goes to endpoint 5, but there are 5 servers"),
        (Split::by_sections("x", &[10, 9], &[0, 1]), "add up to 19 rows, not 20"),
        (Split::by_sections("x", &[10, 11], &[0, 1]), "add up to 21 rows, not 20"),
        (Split::by_sections("x", &[10, 10], &[0]), "2 sections, but 1 endpoints"),
    ] {
        assert_fails(sent(&split, ramp(1.0, 0.0)), &["(send)", message]);
    }
    let rows = SelectedRows::new(21, vec![20], tensor(&[1, 2], |_| 0.0))?;
    assert_fails(sent(&Split::by_sections("x", &[10, 10], &[0, 1]), rows), &["add up to 20 rows, not 21"]);
    assert_fails(sent(&Split::equal("x", &[0]), Tensor::vector(vec![1i64])), &["servers take f32"]);

    let mut alone = GraphTester::new(Runtime::builder())?;
    alone.add_op(BarrierOpHandle::new(), &[], &[])?;
    assert_fails(alone.run(), &["the runtime has no parameter servers"]);
    Ok(())
}

#[test]
fn a_synchronous_send_fails_itself_and_an_asynchronous_one_at_the_next_wait() -> Result<()> {
    let (servers, undeclared) = (start_servers(1)?, SendOpHandle::new(&Split::equal("x", &[0])));
    let refusal = "no block called `x.block0` was declared";
    assert_fails(
        run_send(options_for(&servers).connect()?, undeclared.clone(), ramp(1.0, 0.0)),
        &["(send)", refusal],
    );

    let client = options_for(&servers).connect()?;
    run_send(client.clone(), undeclared.asynchronous(), ramp(1.0, 0.0))?;
    assert_fails(client.wait(), &["server 0", refusal]);
    assert_fails(client.barrier("anything"), &[refusal]);
    Ok(())
}

#[test]
fn ranks_send_meet_and_receive_the_mean_update() -> Result<()> {
    let (split, ty) = (Split::by_sections("w", &[7, 6, 7], &[1, 0, 1]), ramp(0.0, 0.0).var_type());
    let all = on_all_ranks(&options_for(&start_servers(2)?), 2, |client| {
        declare(&client, &split.blocks(&ty)?)?;
        let rank = client.world().rank();
        let mut tester = GraphTester::new(Runtime::builder().parameter_servers(client))?;
        tester.fill("gradient", FIRST, ramp([1.0, 3.0][rank], 0.0))?;
        let (gradient, w) = (tester.input("gradient", FIRST), tester.output("w", FIRST));
        let (sent, updated) = (tester.dummy(), tester.dummy());
        tester.add_op(RecvOpHandle::new(&split, ty.clone()), &[updated], &[w])?;
        tester.add_op(BarrierOpHandle::updating(0.5), &[sent], &[updated])?;
        tester.add_op(SendOpHandle::new(&split).asynchronous(), &[gradient], &[sent])?;
        let text = tester.graph().to_string();
        assert_eq!(text.parse::<Graph>()?.to_string(), text);
        tester.run()?;
        tester.read("w", FIRST)
    })?;
    assert_eq!(all, [Value::from(ramp(-1.0, 0.0)), ramp(-1.0, 0.0).into()]);
    Ok(())
}

#[test]
fn prefetch_gives_rows_in_the_order_asked_for() -> Result<()> {
    let (servers, ty) = (start_servers(2)?, VarType::fixed(DType::F32, [5, 2]));
    let split = Split::by_sections("table", &[2, 3], &[1, 0]);
    let prefetch = |ids: Tensor| {
        let (client, blocks) = (options_for(&servers).connect()?, split.blocks(&ty)?);
        declare(&client, &blocks)?;
        client
            .assign(&[(&blocks[0], &[0., 1., 10., 11.]), (&blocks[1], &[20., 21., 30., 31., 40., 41.])], 0)?;
        let mut tester = GraphTester::new(Runtime::builder().parameter_servers(client))?;
        tester.fill("ids", FIRST, ids)?;
        let (ids, rows) = (tester.input("ids", FIRST), tester.output("rows", FIRST));
        tester.add_op(PrefetchOpHandle::new(&split, ty.clone()).padding_id(3), &[ids], &[rows])?;
        tester.run().and_then(|()| tester.read("rows", FIRST))
    };
    let lod = Lod::from_lengths([3, 0, 2]);
    let expected =
        Tensor::new([5, 2], vec![40f32, 41., 0., 1., 40., 41., 0., 0., 20., 21.])?.with_lod(lod.clone())?;
    assert_eq!(prefetch(Tensor::vector(vec![4i64, 0, 4, 3, 2]).with_lod(lod)?)?, expected.into());
    for id in [-1i64, 5] {
        assert_fails(prefetch(Tensor::vector(vec![id])), &[&format!("id {id} is out of range for height 5")]);
    }
    Ok(())
}

#[test]
fn values_may_exceed_the_message_limit() -> Result<()> {
    let values: Vec<f32> = (0..1_300_000).map(|index| index as f32).collect();
    let (block, ids): (_, Vec<i64>) = (Block::new("large", 0, 1300, 1000), (0..1300).collect());
    on_all_ranks(&options_for(&start_servers(1)?), 2, |client| {
        declare(&client, std::slice::from_ref(&block))?;
        let gradient = [BlockGradient::Dense(&values), BlockGradient::Selected(&ids, &values)];
        client.send(&[(&block, gradient[client.world().rank()])])?;
        let mut step = UpdateStep::new(1.0);
        step.factor = -0.5;
        client.update(Some(&step))?;
        assert!(read(&client, &block)? == values);
        let mut rows = vec![0.0; values.len()];
        client.prefetch(&[(&block, &ids)], &mut rows)?;
        assert!(rows == values);
        let bytes: &[u8] = bytemuck::cast_slice(&values);
        let own = [bytes, &bytes[..5]];
        assert!(client.all_gather("a test", own[client.world().rank()])? == own);
        Ok(())
    })
    .map(drop)
}

#[test]
fn every_collective_gives_what_one_process_gives() -> Result<()> {
    let servers = start_servers(1)?;
    for (ranks, places) in [(2, 1), (3, 2)] {
        on_all_ranks(&options_for(&servers), ranks, |client| {
            oarlock_tests::ranks::check_handles(
                Runtime::builder().cpu_places(places).parameter_servers(client),
            )
        })?;
    }
    Ok(())
}
