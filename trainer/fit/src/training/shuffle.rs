//! The order of an epoch's rows, which depends on the seed, the epoch and the labels alone.

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Shuffles rows so that each class is spread evenly over the epoch. Every batch then has close to
/// the data's own mix of classes, which takes that part of the noise out of its gradient.
pub struct Shuffler {
    seed: u64,
    /// The rows of each class, in file order.
    classes: Vec<Vec<usize>>,
}

impl Shuffler {
    /// `classes` holds each row's class. Rows without classes are all given the same one.
    pub fn new(seed: u64, classes: impl Iterator<Item = usize>) -> Self {
        let mut rows_by_class: Vec<Vec<usize>> = Vec::new();
        for (row, class) in classes.enumerate() {
            rows_by_class.resize_with(rows_by_class.len().max(class + 1), Vec::new);
            rows_by_class[class].push(row);
        }
        Self { seed, classes: rows_by_class }
    }

    pub fn order(&self, epoch: usize) -> Vec<usize> {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(epoch as u64);
        // A class of n rows puts one, at random, into each nth of the epoch.
        let mut timed: Vec<(f64, usize)> = Vec::new();
        for rows in &self.classes {
            let mut rows = rows.clone();
            rows.shuffle(&mut random);
            let time = |(slot, &row): (usize, &usize)| {
                ((slot as f64 + random.random::<f64>()) / rows.len() as f64, row)
            };
            timed.extend(rows.iter().enumerate().map(time));
        }
        // The stable sort merges the classes' runs, which are already in order.
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        timed.into_iter().map(|(_, row)| row).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_epoch_is_a_new_permutation_with_the_classes_spread_evenly() {
        let class_of = |row: usize| if row < 100 { 2 } else { 0 };
        let shuffler = Shuffler::new(7, (0..1000).map(class_of));
        let mut order = shuffler.order(1);
        assert_eq!(order, shuffler.order(1));
        assert_ne!(order, shuffler.order(2));
        assert_ne!(order, Shuffler::new(8, (0..1000).map(class_of)).order(1));
        for batch in order.chunks(50) {
            assert!((4..=6).contains(&batch.iter().filter(|&&row| class_of(row) == 2).count()), "{batch:?}");
        }
        order.sort_unstable();
        assert!(order.into_iter().eq(0..1000));
    }
}
