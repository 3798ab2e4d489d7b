//! Every op handle and strategy across ranks, against as many places in one process.

#![cfg(feature = "gloo")]

mod common;

use anyhow::Result;
use common::on_ranks;
use oarlock_engine::{Runtime, Strategy, Training};
use oarlock_tests::ranks::{check_handles, compressed, train, train_layers};
use oarlock_tests::values::assert_close;

/// Ranks, and places in each.
const SHAPES: [(usize, usize); 4] = [(2, 1), (2, 2), (3, 1), (3, 2)];

#[test]
fn every_handle_gives_what_one_process_gives() {
    for (ranks, places) in SHAPES {
        on_ranks(ranks, |_, context| {
            check_handles(Runtime::builder().cpu_places(places).communicator(context.communicator()))
        });
    }
}

/// The ranks end with the same bits, which are `expected` up to rounding.
fn check_training(
    ranks: usize,
    places: usize,
    configure: impl Fn(Training) -> Training + Sync,
    expected: &[f32],
) {
    let all = on_ranks(ranks, |_, context| {
        train(Runtime::builder().cpu_places(places).communicator(context.communicator()), &configure)
    });
    assert!(all.iter().all(|own| *own == all[0]), "the ranks' bits differ");
    assert!(all[0].iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{:?}\n{expected:?}", all[0]);
}

#[test]
fn every_strategy_and_merge_variant_trains_as_one_place_does() -> Result<()> {
    for (merge_steps, fuse) in [(1, true), (2, true), (2, false)] {
        let common = |training: Training| training.clip_norm(0.3).merge_steps(merge_steps).fuse(fuse);
        let alone = train(Runtime::builder(), common)?;
        for strategy in [Strategy::AllReduce, Strategy::Reduce] {
            for (ranks, places) in SHAPES {
                check_training(ranks, places, |training| common(training).strategy(strategy), &alone);
            }
        }
    }
    Ok(())
}

#[test]
fn batch_norm_and_dropout_span_the_ranks() -> Result<()> {
    let alone = train_layers(Runtime::builder(), |training| training)?;
    for (ranks, places) in [(2, 2), (3, 1)] {
        for own in on_ranks(ranks, |_, context| {
            train_layers(
                Runtime::builder().cpu_places(places).communicator(context.communicator()),
                |training| training,
            )
        }) {
            assert_close(&own, &alone, 1e-4, &format!("{ranks} ranks"));
        }
    }
    Ok(())
}

#[test]
fn ranks_compress_as_places_do() -> Result<()> {
    check_training(3, 1, compressed, &train(Runtime::builder().cpu_places(3), compressed)?);
    Ok(())
}
