//! Gradients that wait for their update.

use crate::wire::{VALUE_BYTES, copy_floats};

/// Rows with their ids. The allocations are kept from update to update.
#[derive(Clone, Default)]
pub(super) struct Rows {
    pub ids: Vec<i64>,
    pub values: Vec<f32>,
}

impl Rows {
    pub fn extend(&mut self, ids: impl Iterator<Item = i64>, values: &[u8]) {
        self.ids.extend(ids);
        let start = self.values.len();
        self.values.resize(start + values.len() / VALUE_BYTES, 0.0);
        copy_floats(values, &mut self.values[start..]);
    }

    pub fn clear(&mut self) {
        self.ids.clear();
        self.values.clear();
    }

    pub fn take_from(&mut self, other: &mut Self) {
        self.ids.append(&mut other.ids);
        self.values.append(&mut other.values);
    }

    /// Leaves each id once, in rising order, with the sum of its rows taken in their given order.
    pub fn merge(&mut self, width: usize) {
        if self.ids.is_sorted_by(|a, b| a < b) {
            return;
        }
        let mut order: Vec<(i64, usize)> = self.ids.drain(..).zip(0..).collect();
        // The stable sort makes use of the runs that the ranks have sorted.
        order.sort();
        let mut merged = Vec::with_capacity(self.values.len());
        for group in order.chunk_by(|a, b| a.0 == b.0) {
            let (start, row) =
                (merged.len(), |&(_, row): &(i64, usize)| &self.values[row * width..][..width]);
            self.ids.push(group[0].0);
            merged.extend_from_slice(row(&group[0]));
            group[1..].iter().for_each(|entry| add(&mut merged[start..], row(entry), 1.0));
        }
        self.values = merged;
    }

    /// Adds `factor` times each row to its row of `dense`.
    pub fn scatter(&self, dense: &mut [f32], width: usize, factor: f32) {
        for (&id, row) in self.ids.iter().zip(self.values.chunks_exact(width.max(1))) {
            add(&mut dense[id as usize * width..][..width], row, factor);
        }
    }
}

pub(super) fn add(total: &mut [f32], term: &[f32], factor: f32) {
    total.iter_mut().zip(term).for_each(|(total, term)| *total += factor * term);
}

/// What one rank has pushed for one block.
#[derive(Clone, Default)]
pub(super) struct Staged {
    /// Of the block's size, once it has been used.
    pub dense: Vec<f32>,
    /// The number of dense elements that have come. Beyond the block's size, they were added.
    pub received: usize,
    pub rows: Rows,
}

impl Staged {
    /// Takes the next piece of a dense gradient.
    pub fn append(&mut self, bytes: &[u8], block_len: usize) {
        let count = bytes.len() / VALUE_BYTES;
        self.dense.resize(block_len, 0.0);
        let stretch = &mut self.dense[self.received % block_len.max(1)..][..count];
        if self.received < block_len {
            copy_floats(bytes, stretch);
        } else {
            let terms = bytes.as_chunks().0.iter().map(|term| f32::from_le_bytes(*term));
            stretch.iter_mut().zip(terms).for_each(|(total, term)| *total += term);
        }
        self.received += count;
    }

    /// Adds another rank's gradient, and empties that.
    pub fn take_from(&mut self, other: &mut Self) {
        match (self.received, std::mem::take(&mut other.received)) {
            (_, 0) => {}
            (0, received) => {
                std::mem::swap(&mut self.dense, &mut other.dense);
                self.received = received;
            }
            _ => add(&mut self.dense, &other.dense, 1.0),
        }
        self.rows.take_from(&mut other.rows);
    }

    /// Leaves either a dense gradient, or rows with rising ids.
    pub fn settle(&mut self, width: usize) {
        if self.received == 0 {
            return self.rows.merge(width);
        }
        self.rows.scatter(&mut self.dense, width, 1.0);
        self.rows.clear();
    }
}
