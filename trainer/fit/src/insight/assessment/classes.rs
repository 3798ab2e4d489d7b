//! A classifier's curves and confusions, in a size that does not grow with the rows.

use std::collections::BTreeMap;

use super::outcomes::{Outcome, Outcomes, Task};

/// The points of a ROC curve are about this far apart.
const ROC_SPACING: f64 = 0.005;
/// The rate in a smaller group of rows would be mostly chance.
const FEWEST_IN_GROUP: usize = 20;
/// A group ends when it has this share of the weight, or spans this much probability.
const GROUP_SHARE: f64 = 0.1;

/// Rows that were given about the same probability.
#[derive(Clone, Copy, Default)]
pub struct Group {
    pub rows: usize,
    weight: f64,
    expected: f64,
    happened: f64,
}

impl Group {
    /// The mean probability that the model gave, and the share of the rows in which that came true.
    pub fn rates(&self) -> [f64; 2] {
        [self.expected / self.weight, self.happened / self.weight]
    }

    fn add(&mut self, row: &Outcome, (probability, happened): (f64, bool)) {
        self.rows += 1;
        self.weight += row.weight();
        self.expected += row.weight() * probability;
        self.happened += row.weight() * f64::from(happened);
    }
}

impl Outcomes {
    /// The shares of the negatives and of the positives that are flagged, as the threshold falls. It is empty unless
    /// there are two classes and both occur.
    pub fn roc(&self) -> Vec<[f64; 2]> {
        let has_two = matches!(self.task, Task::Classes(2) | Task::Own);
        let Some(all) = has_two.then(|| self.class_weights(2)).filter(|all| !all.contains(&0.0)) else {
            return Vec::new();
        };
        let (mut kept, mut point) = (vec![[0.0; 2]], [0.0; 2]);
        for tied in self.rows.chunk_by(|a, b| a.key == b.key).rev() {
            let (before, last) = (point, kept[kept.len() - 1]);
            tied.iter().for_each(|row| point[row.actual as usize] += row.weight() / all[row.actual as usize]);
            if before != last && point[0] + point[1] - last[0] - last[1] > ROC_SPACING {
                kept.push(before);
            }
        }
        kept.push([1.0; 2]);
        kept
    }

    /// The rows in groups, by the probability of the second of two classes, or of the likeliest of more.
    pub fn calibration(&self) -> Vec<Group> {
        let claim = |row: &Outcome| match self.task {
            Task::Classes(2) => (1.0 / (1.0 + (-row.key).exp()), row.actual > 0.0),
            _ => (row.key, row.actual == row.predicted),
        };
        let (full, mut left) = (GROUP_SHARE * self.weight(), self.rows.len());
        let (mut groups, mut group, mut start) = (Vec::new(), Group::default(), 0.0);
        for tied in self.rows.chunk_by(|a, b| a.key == b.key) {
            let probability = claim(&tied[0]).0;
            let is_full = group.weight >= full || probability - start > GROUP_SHARE;
            if is_full && group.rows.min(left) >= FEWEST_IN_GROUP {
                groups.push(std::mem::take(&mut group));
            }
            if group.rows == 0 {
                start = probability;
            }
            tied.iter().for_each(|row| group.add(row, claim(row)));
            left -= tied.len();
        }
        groups.extend((group.rows > 0).then_some(group));
        groups
    }

    /// The weight of each pair of an actual and a predicted class that occurs.
    pub fn confusions(&self) -> BTreeMap<[usize; 2], f64> {
        let mut pairs = BTreeMap::new();
        for row in &self.rows {
            *pairs.entry([row.actual as usize, row.predicted as usize]).or_default() += row.weight();
        }
        pairs
    }
}
