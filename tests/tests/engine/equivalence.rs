//! Places, strategies and merging change a result only by rounding. Threads and fusion do not at all.

use anyhow::Result;
use oarlock_engine::{Optimizer, Runtime, RuntimeBuilder, Strategy, Training, Var};
use oarlock_tests::models::{Model, Trained};
use oarlock_tests::values::assert_close;

const MODELS: [Model; 2] = [Model::SMALL_MLP, Model::BagOfWords];

fn cpu(places: usize) -> RuntimeBuilder {
    Runtime::builder().cpu_places(places)
}

#[track_caller]
fn assert_same_up_to_rounding(found: &Trained, expected: &Trained, case: &str) {
    assert_close(&found.losses, &expected.losses, 1e-6, case);
    assert_close(&found.weights, &expected.weights, 1e-5, case);
}

#[test]
fn four_places_match_one_on_a_deep_mlp_with_either_strategy() -> Result<()> {
    let model = Model::Mlp(&[784, 200, 200, 200, 200, 10]);
    let train = |places, strategy| {
        model.train(cpu(places), &[32; 7], |loss| {
            Training::new(loss, Optimizer::adam(0.001)).strategy(strategy)
        })
    };
    let (one, four) = (train(1, Strategy::AllReduce)?, train(4, Strategy::AllReduce)?);
    assert_close(&four.losses, &one.losses, 1e-6, "four places");
    assert!(train(4, Strategy::Reduce)? == four);
    Ok(())
}

#[test]
fn any_places_and_strategy_match_one_place_on_uneven_batches() -> Result<()> {
    let batches = [17, 3, 1, 32, 0, 9];
    for (model, clip) in MODELS.into_iter().flat_map(|model| [(model, 0.3), (model, 1e3)]) {
        let training =
            |loss| Training::new(loss, Optimizer::sgd(0.1).momentum(0.9).weight_decay(0.01)).clip_norm(clip);
        let expected = model.train(cpu(1), &batches, training)?;
        for (places, strategy) in
            [2, 3, 8].into_iter().flat_map(|n| [(n, Strategy::AllReduce), (n, Strategy::Reduce)])
        {
            let found = model.train(cpu(places), &batches, |loss| training(loss).strategy(strategy))?;
            assert_same_up_to_rounding(&found, &expected, &format!("{model:?}, {strategy:?} on {places}"));
        }
    }
    Ok(())
}

#[test]
fn merged_steps_match_one_larger_batch() -> Result<()> {
    for (model, rate) in MODELS.into_iter().flat_map(|model| [(model, 0.001), (model, 0.1)]) {
        let training = |loss| Training::new(loss, Optimizer::sgd(rate).momentum(0.9)).clip_norm(0.5);
        let expected = model.train(cpu(1), &[19, 8, 16, 5], training)?;
        for (places, strategy, fuse) in [
            (1, Strategy::AllReduce, true),
            (2, Strategy::AllReduce, false),
            (3, Strategy::AllReduce, true),
            (3, Strategy::Reduce, false),
            (8, Strategy::Reduce, true),
        ] {
            let merged = |loss| training(loss).merge_steps(2).strategy(strategy).fuse(fuse);
            let found = model.train(cpu(places), &[2, 17, 8, 0, 8, 8, 5], merged)?;
            assert_same_up_to_rounding(&found, &expected, &format!("{model:?}, {strategy:?} on {places}"));
        }
    }
    Ok(())
}

#[test]
fn threads_fusion_buckets_and_memory_reuse_keep_the_bits() -> Result<()> {
    // The last has products that are cut into parts, and all-reduces that are cut into chunks.
    let cases = [(MODELS[0], 23), (MODELS[1], 23), (Model::Mlp(&[200, 200, 3]), 400)];
    for ((model, rows), strategy) in
        cases.into_iter().flat_map(|c| [(c, Strategy::AllReduce), (c, Strategy::Reduce)])
    {
        let training =
            |loss: Var| Training::new(loss, Optimizer::adamw(0.01)).clip_norm(0.2).strategy(strategy);
        let expected =
            model.train(cpu(3).threads(1).reuse_memory(false), &[rows; 3], |l| training(l).fuse(false))?;
        for (threads, fuse, bucket) in
            [(1, true, 1 << 22), (2, true, 1), (2, false, 1), (3, true, 200), (8, true, 3000)]
        {
            let builder = cpu(3).threads(threads).always_parallel(threads > 2);
            let found =
                model.train(builder, &[rows; 3], |loss| training(loss).fuse(fuse).bucket_bytes(bucket))?;
            assert!(found == expected, "{model:?}, {strategy:?}, {threads} threads, buckets of {bucket}");
        }
    }
    Ok(())
}

#[test]
fn starting_values_depend_on_the_seed_and_not_on_the_places() -> Result<()> {
    let start = |places, seed| {
        MODELS[0].train(cpu(places).seed(seed), &[], |l| Training::new(l, Optimizer::sgd(0.1)))
    };
    assert_eq!(start(1, 5)?, start(3, 5)?);
    assert_ne!(start(1, 5)?, start(1, 6)?);
    Ok(())
}
