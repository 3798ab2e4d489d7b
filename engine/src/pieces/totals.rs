//! Adding sums up over the pieces of a batch, and putting them into their buffers.

use anyhow::Result;
use oarlock_backend::Tensor;
use oarlock_ir::World;

use super::rewrite::{Pieces, Sum};
use crate::{Executable, Feed, Runtime};

/// Takes one piece of a batch.
pub type AddPiece<'a> = &'a mut dyn FnMut(&mut Runtime, &Feed<'_>) -> Result<()>;

#[derive(Debug)]
pub(crate) struct Totals {
    /// A run does only what leads to the sums that it fetches.
    executable: Executable,
    rounds: Vec<Vec<Sum>>,
}

impl Totals {
    /// The sums take in the ranks of `world`.
    pub fn compile(runtime: &Runtime, pieces: &Pieces, world: World) -> Result<Self> {
        Ok(Self { executable: runtime.compile_for(&pieces.program, world)?, rounds: pieces.rounds.clone() })
    }

    pub fn executable(&self) -> &Executable {
        &self.executable
    }

    pub fn fill(
        &self,
        runtime: &mut Runtime,
        mut pieces: impl FnMut(&mut Runtime, AddPiece<'_>) -> Result<()>,
    ) -> Result<()> {
        for round in &self.rounds {
            let names: Vec<&str> = round.iter().map(|sum| sum.piece.as_str()).collect();
            let mut totals: Vec<Vec<f64>> =
                round.iter().map(|sum| vec![0.0; sum.dims.iter().product()]).collect();
            pieces(runtime, &mut |runtime, feed| {
                let fetched = runtime.run(&self.executable, feed, &names)?;
                for (name, total) in names.iter().zip(&mut totals) {
                    let terms = fetched.tensor(name)?.as_slice::<f32>()?;
                    total.iter_mut().zip(terms).for_each(|(total, &term)| *total += f64::from(term));
                }
                Ok(())
            })?;
            for (sum, total) in round.iter().zip(totals) {
                let values = total.into_iter().map(|value| value as f32).collect();
                runtime.set_everywhere(&sum.whole, &Tensor::new(&sum.dims, values)?.into())?;
            }
        }
        Ok(())
    }
}
