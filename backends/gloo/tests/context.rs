//! The parallel context, with no graph.

#![cfg(feature = "gloo")]

mod common;

use anyhow::Result;
use common::on_ranks;
use oarlock_backend::{Element, Lod, SelectedRows, Tensor, Value, bf16, f16};
use oarlock_gloo::{GlooContext, Lane, ParallelContext, Reduction, Stream};
use oarlock_rendezvous::{JobOptions, Rendezvous};

const LANE: Lane = Lane::ring(0);

fn vector<T: Element>(values: impl IntoIterator<Item = T>) -> Value {
    Tensor::vector(values.into_iter().collect()).into()
}

fn sparse(ids: &[i64]) -> Result<Value> {
    let values = Tensor::new([ids.len(), 2], ids.iter().flat_map(|&id| [id as f32, 0.5]).collect())?;
    Ok(SelectedRows::new(40, ids.to_vec(), values)?.into())
}

fn sequences(lengths: &[usize]) -> Result<Value> {
    let values = Tensor::vector(lengths.iter().flat_map(|&length| vec![length as i32; length]).collect());
    Ok(values.with_lod(Lod::from_lengths(lengths.iter().copied()))?.into())
}

fn check_reductions<T: Element>(context: &GlooContext, convert: impl Fn(usize) -> T) -> Result<()> {
    let (rank, size) = (context.world().rank(), context.world().size());
    // Empty, small, and in several pieces or through Gloo's ring.
    for len in [0, 5, 600_001] {
        let pattern = |offset, scale| vector((0..len).map(|index| convert((index % 7 + offset) * scale)));
        let expectations = [
            (Reduction::Sum, pattern(size - 1, size)),
            (Reduction::Mean, pattern(size - 1, 1)),
            (Reduction::Min, pattern(0, 1)),
            (Reduction::Max, pattern(2 * (size - 1), 1)),
        ];
        for (reduction, expected) in expectations {
            let mut value = pattern(2 * rank, 1);
            context.all_reduce(&mut value, reduction, LANE)?;
            assert!(value == expected, "{reduction:?} of {len} {} on {size} ranks", T::DTYPE);
        }
    }
    Ok(())
}

#[test]
fn every_dtype_reduces_in_every_way_at_every_size() {
    for size in 1..=3 {
        on_ranks(size, |_, context| {
            check_reductions(&context, |n| f16::from_f32(n as f32))?;
            check_reductions(&context, |n| bf16::from_f32(n as f32))?;
            check_reductions(&context, |n| n as f32)?;
            check_reductions(&context, |n| n as f64)?;
            check_reductions(&context, |n| n as i32)?;
            check_reductions(&context, |n| n as i64)
        });
    }
}

#[test]
fn sums_that_depend_on_their_order_have_the_same_bits_everywhere_every_time() {
    let run = || {
        on_ranks(4, |rank, context| {
            let sum = |len| {
                let mut value = vector(vec![[1e8f32, 1.0, -1e8, 1.0][rank]; len]);
                context.all_reduce(&mut value, Reduction::Sum, LANE).map(|()| value)
            };
            Ok([sum(3)?, sum(50_000)?])
        })
    };
    let all = [run(), run()].concat();
    assert!(all.iter().all(|sums| *sums == all[0]));
}

#[test]
fn any_number_of_ranks_reduce_and_gather_values_of_any_size() {
    for size in [4, 5, 7, 8, 11] {
        let sums = on_ranks(size, |rank, context| {
            // Swapped whole, halved once or more, in several pieces, and through Gloo's ring.
            for len in [1, 20_001, 150_001, 66_000 * size] {
                let mut value = vector((0..len).map(|index| (index * 13 + (1 << rank)) as i64));
                context.all_reduce(&mut value, Reduction::Sum, LANE)?;
                let expected = (0..len).map(|index| (index * 13 * size + (1 << size) - 1) as i64);
                assert!(value == vector(expected), "{len} elements on {size} ranks");
            }
            // The partners' shares differ by several pieces.
            for len in [1, 60_001, 70_000] {
                let run = |rank: usize| {
                    (0..if rank < 4 { len } else { rank % 2 }).map(move |at| (at * rank) as i64)
                };
                let mut all = vector([0i64]);
                context.all_gather(&vector(run(rank)), &mut all, LANE)?;
                assert!(all == vector((0..size).flat_map(run)), "{len} rows on {size} ranks");
            }
            // Among many ranks, one sender's bytes go by the tree.
            let bytes =
                |rank| if rank == 3 { (0..600_001).map(|at| (at % 251) as u8).collect() } else { vec![] };
            let all = context.all_gather_bytes("a test", &bytes(rank))?;
            assert!(all.into_iter().eq((0..size).map(bytes)), "one sender among {size} ranks");
            let sum = |len| {
                let mut value = vector(vec![[1e8f32, 1.0, -1e8, 3.3, 0.1][rank % 5]; len]);
                context.all_reduce(&mut value, Reduction::Sum, LANE)?;
                anyhow::Ok(value.tensor()?.as_slice::<f32>()?.to_vec())
            };
            Ok([sum(1)?, sum(200_000)?].concat())
        });
        assert!(sums.iter().flatten().all(|sum| sum.to_bits() == sums[0][0].to_bits()), "{size} ranks");
    }
}

#[test]
fn a_destination_takes_the_result_s_type_and_size() {
    on_ranks(2, |rank, context| {
        let mut destination = vector([7i64; 9]);
        let ids: &[i64] = [&[3, 3, 39][..], &[]][rank];
        let cases = [
            (
                Tensor::new([2, 1], vec![1f32, rank as f32])?.into(),
                Tensor::new([2, 1], vec![2f32, 1.0])?.into(),
            ),
            (Tensor::scalar(4f32).into(), Tensor::scalar(8f32).into()),
            (sparse(ids)?, sparse(&[3, 3, 39])?),
            (sequences(&[0, 0])?, sequences(&[0, 0])?),
        ];
        for (source, expected) in cases {
            context.all_reduce_into(&source, &mut destination, Reduction::Sum, LANE)?;
            assert_eq!(destination, expected);
        }
        Ok(())
    });
}

#[test]
fn broadcast_reduce_and_all_gather_move_dense_sparse_and_ragged_values() {
    on_ranks(3, |rank, context| {
        let dense = |rank: usize| Ok(vector(vec![rank as u8; 70_000]));
        let makers: [&dyn Fn(usize) -> Result<Value>; 3] =
            [&dense, &|rank| sparse(&vec![rank as i64; rank]), &|rank| sequences(&vec![rank; rank + 1])];
        for make in makers {
            let mut value = make(rank)?;
            context.broadcast(&mut value, 2, LANE)?;
            assert_eq!(value, make(2)?);
        }

        let mut value = vector([rank as i32 + 1]);
        context.reduce(&mut value, Reduction::Sum, 1, LANE)?;
        assert_eq!(value, vector([[1, 6, 3][rank]]));

        // One of these is large enough for Gloo's ring.
        let run = |rank: usize| vec![rank as f64; [0, 70_000, 2][rank]];
        context.all_gather(&vector(run(rank)), &mut value, LANE)?;
        assert_eq!(value, vector((0..3).flat_map(run)));
        context.all_gather(&sequences(&vec![rank; rank])?, &mut value, LANE)?;
        assert_eq!(value, sequences(&[1, 2, 2])?);
        let mut rows = sparse(&[rank as i64, 7])?;
        context.all_reduce(&mut rows, Reduction::Sum, LANE)?;
        assert_eq!(rows, sparse(&[0, 7, 1, 7, 2, 7])?);
        context.barrier(LANE)
    });
}

#[test]
fn rings_are_independent() {
    on_ranks(2, |rank, context| {
        let sum_on = |ring: usize| {
            let mut value = vector(vec![1i32; ring + 1]);
            context.communication_waits_for_compute(ring)?;
            context.all_reduce(&mut value, Reduction::Sum, Lane::ring(ring).on(Stream::Communication))?;
            context.compute_waits_for_communication(ring)?;
            assert_eq!(value, vector(vec![2i32; ring + 1]));
            context.wait_for_compute()
        };
        if rank == 0 {
            return sum_on(1).and_then(|()| sum_on(0));
        }
        // The call on ring 0 stays open while ring 1 does its work.
        std::thread::scope(|scope| {
            let first = scope.spawn(|| sum_on(0));
            std::thread::sleep(std::time::Duration::from_millis(50));
            sum_on(1).and(first.join().unwrap())
        })
    });
}

#[test]
fn giving_up_ends_a_call_that_another_thread_waits_in() {
    let (has_failed, started) = (std::sync::Barrier::new(2), std::time::Instant::now());
    on_ranks(2, |rank, context| {
        let error = (rank == 0).then(|| {
            std::thread::scope(|scope| {
                let waiting = scope.spawn(|| context.barrier(LANE));
                std::thread::sleep(std::time::Duration::from_millis(100));
                context.abandon(&anyhow::anyhow!("out of luck"));
                format!("{:#}", waiting.join().unwrap().unwrap_err())
            })
        });
        let waited = started.elapsed();
        has_failed.wait();
        assert!(error.is_none_or(|error| error.contains("out of luck") && waited.as_secs() < 30));
        Ok(())
    });
}

#[test]
fn bad_arguments_are_errors_that_leave_the_context_usable() -> Result<()> {
    on_ranks(2, |_, context| {
        let refusals = [
            (context.barrier(Lane::ring(2)), "no ring 2"),
            (context.broadcast(&mut vector([1f32]), 2, LANE), "no rank 2"),
            (context.all_reduce(&mut vector([1u8]), Reduction::Sum, LANE), "cannot be reduced"),
            (context.all_reduce(&mut sparse(&[1])?, Reduction::Max, LANE), "only be summed"),
        ];
        for (result, expected) in refusals {
            assert!(result.unwrap_err().to_string().contains(expected), "{expected}");
        }
        context.barrier(LANE)
    });
    let folder = tempfile::tempdir()?;
    let job = JobOptions::new(0, 1, Rendezvous::Folder(folder.path().into())).join()?;
    let job = std::sync::Arc::new(job);
    let connect = |names| GlooContext::builder(job.clone()).interface(names).connect();
    for names in ["lo,absent0", "absent0, lo,", ","] {
        connect(names)?;
    }
    let error = connect("absent0,absent1").unwrap_err();
    assert!(error.to_string().contains("interface absent0,absent1"), "{error:#}");
    Ok(())
}
