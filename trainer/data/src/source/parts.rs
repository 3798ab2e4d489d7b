//! Holding rows out of training.

use anyhow::{Result, ensure};

use super::dealing::{Dealing, Draw, Folds, with_folds, within};
use super::windows::{Source, Store};
use crate::rows::raw::RawRows;

impl Source {
    /// The rows to train on, and this share of them held out.
    pub fn split(mut self, share: f64, draw: Draw) -> Result<(Self, Self)> {
        let (ranges, mut lots) = ([share..1.0, 0.0..share], draw.lots());
        let (mut rows, mut kept) = ([0; 2], [Vec::new(), Vec::new()]);
        let is_kept = matches!(self.store, Store::Kept(_));
        for block in self.take_blocks()? {
            let block = block?;
            let lots = lots(&block);
            for (part, range) in ranges.iter().enumerate() {
                rows[part] += lots.iter().filter(|lot| range.contains(lot)).count();
                kept[part].extend(is_kept.then(|| within(&block, &lots, range)));
            }
        }
        ensure!(
            rows.iter().all(|&rows| rows > 0),
            "{}: --validation {share} of {} rows leaves none to {}",
            self.name,
            self.rows,
            if rows[0] == 0 { "train on" } else { "validate with" }
        );
        let [train, held] = [0, 1].map(|part| {
            let store = match &self.store {
                Store::Kept(_) => Store::Kept(std::mem::take(&mut kept[part])),
                Store::Files(files) => Store::Files(files.dealt(Dealing::Keep(draw, ranges[part].clone()))),
            };
            self.part(rows[part], store)
        });
        Ok((train, held))
    }

    /// All the rows, each with the number of its fold as its one unscaled value, and a copy of each fold that got
    /// any. A fold has about `most` rows at most, and the rows of none have the number `count`.
    pub fn in_folds(mut self, count: usize, most: usize, draw: Draw) -> Result<(Self, Vec<Option<Self>>)> {
        let folds = Folds { count, share: (1.0 / count as f64).min(most as f64 / self.rows as f64) };
        let (mut lots, mut marked) = (draw.lots(), Vec::new());
        let mut copies = Vec::from_iter((0..count).map(|_| Vec::new()));
        let is_kept = matches!(self.store, Store::Kept(_));
        for block in self.take_blocks()? {
            let block = block?;
            let lots = lots(&block);
            for (copy, fold) in copies.iter_mut().zip(0..) {
                copy.push(block.chosen(&Vec::from_iter(lots.iter().map(|&lot| folds.of(lot) == fold))));
            }
            marked.extend(is_kept.then(|| with_folds(block, &lots, folds)));
        }
        let copy = |blocks: Vec<RawRows>| {
            let rows = blocks.iter().map(|block| block.rows).sum();
            (rows > 0).then(|| self.part(rows, Store::Kept(blocks)))
        };
        let copies = copies.into_iter().map(copy).collect();
        let store = match &self.store {
            Store::Kept(_) => Store::Kept(marked),
            Store::Files(files) => Store::Files(files.dealt(Dealing::Mark(draw, folds))),
        };
        let bytes_per_row = self.bytes_per_row + size_of::<u64>();
        Ok((Self { bytes_per_row, ..self.part(self.rows, store) }, copies))
    }

    pub(super) fn part(&self, rows: usize, store: Store) -> Self {
        Self {
            name: self.name.clone(),
            key_counts: Vec::new(),
            rows,
            store,
            share: None,
            cancel: self.cancel.clone(),
            ..*self
        }
    }
}
