//! Carrying a tabular model's state over to a run whose categories have gained levels.

use anyhow::Result;
use oarlock_data::Features;
use oarlock_engine::{Snapshot, Tensor};

use super::expansion::Expansion;

/// The rows of a parameter, as runs that each have a length before and after.
type Runs = Vec<[usize; 2]>;

/// Gives each new level rows of zeros, in the weights and in the optimizer's state.
pub fn grow(state: &mut Snapshot, earlier: &Features, now: &Features) -> Result<()> {
    let expansion = Expansion::new(earlier);
    let (mut inputs, mut embedding) =
        (vec![[expansion.width() - expansion.levels.sources.len(); 2]], Runs::new());
    for (then, now) in earlier.categories.iter().zip(&now.categories) {
        let levels = [then, now].map(|category| category.levels.len());
        if then.is_embedded { embedding.push(levels.map(|levels| 1 + levels)) } else { inputs.push(levels) }
    }
    let mut grown = Vec::new();
    for (name, tensor) in state.iter() {
        let weight = name.split('@').next().and_then(|weight| weight.split_once('.'));
        let runs = match weight.map(|(_member, part)| part) {
            Some("scale" | "direct" | "0.weight") => &inputs,
            Some("embedding") => &embedding,
            _ => continue,
        };
        // Any other shape is refused when the state is restored.
        if let &[rows, width] = tensor.shape()
            && rows == runs.iter().map(|[before, _]| before).sum::<usize>()
        {
            grown.push((name.to_owned(), padded(tensor.as_slice()?, width, runs)?));
        }
    }
    grown.into_iter().for_each(|(name, tensor)| state.insert(&name, tensor));
    Ok(())
}

fn padded(mut rest: &[f32], width: usize, runs: &Runs) -> Result<Tensor> {
    let (mut values, mut rows) = (Vec::new(), 0);
    for &[before, after] in runs {
        let (own, later) = rest.split_at(before * width);
        (rest, rows) = (later, rows + after);
        values.extend_from_slice(own);
        values.resize(rows * width, 0.0);
    }
    Tensor::new([rows, width], values)
}
