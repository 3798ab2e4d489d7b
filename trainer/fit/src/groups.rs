//! How well a model ranks the rows within each group, such as those that one user saw.

use std::collections::BTreeMap;

use anyhow::Result;
use oarlock_data::{Loss, Spread};
use oarlock_messages::{ensure_usage, note};

use crate::metrics::{Ranked, area_under_curve};
use crate::model::Model;

/// NDCG looks at this many of a group's first rows.
const CUTOFF: usize = 10;

struct Row {
    /// Log-odds, or the amount.
    score: f64,
    /// The class, or the amount in the label's own units.
    gain: f64,
    weight: f64,
}

/// Gathers rows by group.
pub struct GroupScorer {
    has_classes: bool,
    spread: Option<Spread>,
    groups: BTreeMap<u64, Vec<Row>>,
}

/// Fails unless the model's predictions put rows in an order.
pub fn check_ranks_rows(model: &Model) -> Result<()> {
    ensure_usage!(
        model.loss != Loss::Own || model.ranker().is_some(),
        "with a model's own loss, --group needs a label column (see --label), and an output beside the loss \
         that has one number for each row"
    );
    let classes = model.schema.class_names().len();
    ensure_usage!(
        classes <= 2,
        "--group needs a label of two classes or an amount, but there are {classes} classes: see --positive"
    );
    Ok(())
}

impl GroupScorer {
    pub fn new(model: &Model) -> Self {
        let has_classes = model.schema.has_clicks();
        Self { has_classes, spread: model.schema.amount_spread(), groups: BTreeMap::new() }
    }

    pub fn add(&mut self, group: u64, logits: &[f32], target: f32, weight: f32) {
        let score = match *logits {
            [negative, positive] => f64::from(positive) - f64::from(negative),
            _ => f64::from(logits[0]),
        };
        let gain = self.spread.map_or(target.into(), |spread| {
            // The label has been through an `f32`, and one of 0 must not come back as a small gain or loss.
            let amount = spread.restore(target);
            if amount.abs() <= spread.mean.abs() * f64::from(f32::EPSILON) { 0.0 } else { amount }
        });
        if weight > 0.0 {
            self.groups.entry(group).or_default().push(Row { score, gain, weight: weight.into() });
        }
    }

    /// The mean AUC of the groups that have both classes, each weighted by its rows.
    pub fn auc(&self) -> Option<f64> {
        let of_group = |rows: &Vec<Row>| {
            let ranked =
                |row: &Row| Ranked { score: row.score, positive: row.gain > 0.0, weight: row.weight };
            let auc = area_under_curve(rows.iter().map(ranked).collect())?;
            Some((auc, rows.iter().map(|row| row.weight).sum()))
        };
        mean(self.groups.values().filter(|_| self.has_classes).filter_map(of_group))
    }

    /// The mean NDCG of the groups that have anything to gain. There is none if a label is negative.
    pub fn ndcg(&mut self) -> Option<f64> {
        if self.groups.values().flatten().any(|row| row.gain < 0.0) {
            note(format_args!("There is no NDCG: it takes the labels for gains, and some are negative"));
            return None;
        }
        let of_group = |rows: &mut Vec<Row>| {
            let best = discounted_gain(rows, |row| row.gain);
            (best > 0.0).then(|| (discounted_gain(rows, |row| row.score) / best, 1.0))
        };
        mean(self.groups.values_mut().filter_map(of_group))
    }
}

/// Of values with their weights.
fn mean(values: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let (sum, weight) =
        values.fold((0.0, 0.0), |(sum, all), (value, weight)| (sum + value * weight, all + weight));
    (weight > 0.0).then(|| sum / weight)
}

/// With the rows of the highest `key` first. Rows that tie share their places, so the file's order does not count.
fn discounted_gain(rows: &mut [Row], key: fn(&Row) -> f64) -> f64 {
    rows.sort_by(|a, b| key(b).total_cmp(&key(a)));
    let mut discounts = (0..CUTOFF).map(|place| 1.0 / (place as f64 + 2.0).log2());
    let of_tied = |tied: &[Row]| {
        let gain = tied.iter().map(|row| row.gain).sum::<f64>() / tied.len() as f64;
        gain * discounts.by_ref().take(tied.len()).sum::<f64>()
    };
    rows.chunk_by(|a, b| key(a) == key(b)).map(of_tied).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scorer(rows: &[(u64, f32, f32, f32)]) -> GroupScorer {
        let mut scorer = GroupScorer { has_classes: true, spread: None, groups: BTreeMap::new() };
        rows.iter().for_each(|&(group, logit, label, weight)| scorer.add(group, &[logit], label, weight));
        scorer
    }

    #[test]
    fn groups_of_one_class_have_no_auc_and_those_of_negatives_no_ndcg() {
        let right = [(1, 2.0, 1.0, 1.0), (1, 1.0, 0.0, 2.0), (1, 9.0, 0.0, 0.0)];
        let tied = [(2, 1.0, 1.0, 1.0), (2, 1.0, 0.0, 1.0)];
        let mut scorer = scorer(&[&right[..], &tied, &[(3, 0.0, 0.0, 1.0), (4, 0.0, 1.0, 1.0)]].concat());
        assert_eq!(scorer.auc(), Some((3.0 * 1.0 + 2.0 * 0.5) / 5.0));
        let shared_places = (1.0 + 1.0 / 3f64.log2()) / 2.0;
        assert_eq!(scorer.ndcg(), Some((1.0 + shared_places + 1.0) / 3.0));
    }

    #[test]
    fn ndcg_ends_at_the_tenth_row() {
        let ndcg = |place: usize| {
            let rows: Vec<_> = (1..=12).map(|row| (0, -(row as f32), f32::from(row == place), 1.0)).collect();
            scorer(&rows).ndcg()
        };
        assert_eq!((ndcg(10), ndcg(11)), (Some(1.0 / 11f64.log2()), Some(0.0)));
    }
}
