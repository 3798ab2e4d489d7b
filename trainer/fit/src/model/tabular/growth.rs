//! Carrying a tabular model's state over to a run that has gained columns, or levels of its categories.

use anyhow::Result;
use oarlock_data::Features;
use oarlock_engine::{Snapshot, Tensor};

use super::expansion::Expansion;

/// The rows of a parameter, as runs that each have a length before and after.
type Runs = Vec<[usize; 2]>;

/// Gives each new input rows of zeros, in the weights and in the optimizer's state.
pub fn grow(state: &mut Snapshot, earlier: &Features, now: &Features) -> Result<()> {
    // These are in the order of the inputs, and what is new comes last in each.
    let groups = |features: &Features| {
        let (numbers, expansion) = (features.numbers.len(), Expansion::new(features));
        let flags = features.flagged().count();
        [numbers, numbers, expansion.ramps.sources.len(), flags, expansion.flags.len() - flags]
    };
    let mut inputs = Runs::from_iter(groups(earlier).into_iter().zip(groups(now)).map(<[usize; 2]>::from));
    let mut embedding = Runs::new();
    for (at, category) in now.categories.iter().enumerate() {
        let levels = [earlier.categories.get(at).map_or(0, |then| then.levels.len()), category.levels.len()];
        if category.is_embedded {
            embedding.push(levels.map(|levels| 1 + levels))
        } else {
            inputs.push(levels)
        }
    }
    if inputs.iter().all(|&[before, _]| before == 0) {
        // A model of embeddings alone has one idle input. The first new one starts from its weights.
        inputs = vec![[1, Expansion::new(now).width()]];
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
