//! The working set of a pass, when the table holds it and not the caller.

use anyhow::{Context, Result};
use oarlock_backend::PassKeys;

#[derive(Default)]
pub(crate) struct Held {
    /// `None` between passes.
    pub keys: Option<PassKeys>,
    /// The working set, and room to spare.
    pub rows: Vec<f32>,
    pub merged: Merged,
}

impl Held {
    pub fn keys(&self, action: &str) -> Result<&PassKeys> {
        self.keys.as_ref().with_context(|| format!("cannot {action}: no pass was begun with `begin_held`"))
    }
}

/// One update's pushes, summed by key.
#[derive(Default)]
pub(crate) struct Merged {
    pub positions: Vec<i32>,
    pub sums: Vec<f32>,
    /// For each position of the pass, its place in `positions` plus one, or 0.
    places: Vec<u32>,
}

impl Merged {
    pub fn merge(&mut self, pass_len: usize, positions: &[i32], values: &[f32], len: usize) {
        self.positions.drain(..).for_each(|position| self.places[position as usize] = 0);
        self.sums.clear();
        self.places.resize(pass_len, 0);
        for (&position, values) in positions.iter().zip(values.chunks_exact(len)) {
            match self.places[position as usize] as usize {
                0 => {
                    self.positions.push(position);
                    self.sums.extend_from_slice(values);
                    self.places[position as usize] = self.positions.len() as u32;
                }
                place => {
                    let sums = &mut self.sums[(place - 1) * len..][..len];
                    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
                }
            }
        }
    }
}
