//! Every row counts as much as it would on one device, however the batch is shared out or merged.

use anyhow::Result;
use oarlock_engine::{DType, Feed, LossScale, Optimizer, Place, Strategy, Tensor, Training, VarType};
use oarlock_tests::assert_fails;
use oarlock_tests::values::assert_close;

use crate::probe::Probe;

const STRATEGIES: [Strategy; 2] = [Strategy::AllReduce, Strategy::Reduce];

#[test]
fn a_place_without_rows_does_not_dilute_the_mean() -> Result<()> {
    for strategy in STRATEGIES {
        let mut probe = Probe::new(4, |training| training.strategy(strategy))?;
        assert_eq!(probe.train(&[1.0, 2.0, 6.0])?.unwrap().weight, 3.0);
        assert_eq!(probe.w()?, -3.0);
    }
    Ok(())
}

#[test]
fn uneven_shares_weigh_by_their_rows() -> Result<()> {
    let x = Tensor::vector(vec![1f32, 2.0, 3.0, 4.0, 10.0]);
    for (strategy, shares) in
        STRATEGIES.into_iter().flat_map(|s| [[3, 2], [0, 5], [1, 4]].map(|shares| (s, shares)))
    {
        let mut probe = Probe::new(2, |training| training.strategy(strategy))?;
        probe.run(&Feed::new().with("x", &x).split(&shares))?;
        assert_close(&[probe.w()?], &[-4.0], 1e-6, &format!("{strategy:?} of {shares:?}"));
    }
    Ok(())
}

#[test]
fn an_empty_batch_makes_no_update() -> Result<()> {
    let mut probe = Probe::with(3, |_, loss| Ok(Training::new(loss, Optimizer::sgd(1.0).momentum(0.5))))?;
    probe.train(&[2.0])?;
    let update = probe.train(&[])?.unwrap();
    assert_eq!((update.applied, update.non_finite, update.number, update.loss), (false, false, 1, 0.0));
    assert_eq!(probe.w()?, -2.0);
    Ok(())
}

#[test]
fn merged_steps_of_different_sizes_make_one_update() -> Result<()> {
    for (places, strategy) in [1, 2, 4].into_iter().flat_map(|places| STRATEGIES.map(|s| (places, s))) {
        let mut probe = Probe::new(places, |training| training.merge_steps(2).strategy(strategy))?;
        for group in 1..=2 {
            assert_eq!(probe.train(&[8.0])?, None);
            assert_eq!(probe.w()?, -3.0 * (group - 1) as f32);
            let update = probe.train(&[1.0, 1.0, 2.0])?.unwrap();
            assert_eq!((update.number, update.weight, probe.w()?), (group, 4.0, -3.0 * group as f32));
        }
    }
    Ok(())
}

#[test]
fn a_short_group_is_flushed_and_a_reset_drops_one() -> Result<()> {
    let mut probe = Probe::new(2, |training| training.merge_steps(3))?;
    probe.train(&[100.0])?;
    probe.step.reset(&mut probe.runtime)?;
    probe.train(&[1.0, 3.0])?;
    let nothing = Tensor::vector(Vec::<f32>::new());
    probe.step.run_and_flush(&mut probe.runtime, &Feed::new().with("x", &nothing), &[])?;
    assert_eq!(probe.w()?, -2.0);
    let updates = [probe.train(&[1.0])?, probe.train(&[1.0])?, probe.train(&[1.0])?];
    assert_eq!(updates.map(|update| update.is_some()), [false, false, true]);
    Ok(())
}

fn weighted(places: usize, merge_steps: usize) -> Result<Probe> {
    Probe::with(places, |program, loss| {
        let weights = program.input("weight", VarType::rows(DType::F32, []))?;
        Ok(Training::new(loss, Optimizer::sgd(1.0)).row_weights(weights).merge_steps(merge_steps))
    })
}

#[test]
fn row_weights_give_the_weighted_mean_and_zero_masks_a_row() -> Result<()> {
    let (x, weights) =
        (Tensor::vector(vec![1e6f32, 7.0, 2.0, 10.0]), Tensor::vector(vec![0f32, 0.0, 1.5, 0.5]));
    let feed = Feed::new().with("x", &x).with("weight", &weights);
    for places in 1..=5 {
        let mut probe = weighted(places, 1)?;
        assert!(!probe.run(&feed.clone().range(0..2))?.unwrap().applied);
        probe.run(&feed)?;
        assert_eq!(probe.w()?, -4.0);
        let update = probe.run(&feed)?.unwrap();
        assert_eq!((update.loss, update.weight), (-16.0, 2.0));

        let mut merged = weighted(places, 2)?;
        [0..3, 3..4].into_iter().try_for_each(|rows| merged.run(&feed.clone().range(rows)).map(drop))?;
        assert_eq!(merged.w()?, -4.0);
    }
    Ok(())
}

#[test]
fn a_negative_or_infinite_weight_is_refused() -> Result<()> {
    let (mut probe, x) = (weighted(2, 1)?, Tensor::vector(vec![1f32, 1.0]));
    for bad in [-1.0, f32::INFINITY, f32::NAN] {
        let weights = Tensor::vector(vec![1.0, bad]);
        let result = probe.run(&Feed::new().with("x", &x).with("weight", &weights));
        assert_fails(result, &["place 1", "`weight`", "finite and not negative", &bad.to_string()]);
        assert_eq!(probe.w()?, 0.0);
    }
    Ok(())
}

#[test]
fn a_constant_loss_scale_replaces_the_mean() -> Result<()> {
    let mut probe = Probe::new(2, |training| training.loss_scale(LossScale::Constant(0.5)))?;
    probe.train(&[1.0, 2.0, 6.0])?;
    assert_eq!(probe.w()?, -4.5);
    Ok(())
}

#[test]
fn without_reduction_each_gradient_is_its_own_share_over_the_places() -> Result<()> {
    let mut probe = Probe::new(4, |training| training.strategy(Strategy::NoReduce))?;
    probe.train(&[1.0, 3.0, 4.0, 4.0, 0.0, 16.0, -2.0, -6.0])?;
    for (place, mean) in Place::all(4).zip([2.0, 4.0, 8.0, -4.0]) {
        assert_eq!(probe.read("w", place)?, [-mean / 4.0]);
    }
    Ok(())
}
