//! Scoring a model by its own loss.

use anyhow::{Result, ensure};
use oarlock_data::Source;
use oarlock_engine::{AddPiece, DType, Feed, Layout, Ops, Piecewise, Program, Runtime, Var, VarType};

use crate::batches::{Batch, BySize, for_each_batch};
use crate::metrics::Scores;
use crate::model::{Model, ROW_WEIGHT};
use crate::sparse::Store;
use crate::unknown_keys::UnknownKeys;

const LOSS: &str = "batch loss";
const WEIGHT: &str = "batch weight";

/// The loss that one batch of many pieces would have. It is compiled when it is first needed.
#[derive(Default)]
pub struct WholeLoss(Option<Piecewise>);

impl WholeLoss {
    /// The model, and whether its rows have weights, must be the same each time.
    pub fn evaluate(
        &mut self,
        model: &Model,
        has_weights: bool,
        runtime: &mut Runtime,
        pieces: impl FnMut(&mut Runtime, AddPiece<'_>) -> Result<()>,
    ) -> Result<f64> {
        let compiled = match self.0.take() {
            Some(compiled) => compiled,
            None => {
                let mut program = runtime.program();
                let loss = add_loss(model, has_weights, &mut program)?;
                runtime.compile_piecewise(&program, loss)?
            }
        };
        Ok(self.0.insert(compiled).evaluate(runtime, pieces)?.as_slice::<f32>()?[0].into())
    }
}

pub struct OwnScorer<'a> {
    pub model: &'a Model,
    pub store: Option<&'a Store>,
    pub data: &'a Source,
    /// The rows that are run at once, on all ranks together.
    pub batch: usize,
}

impl OwnScorer<'_> {
    pub fn score(&self, runtime: &mut Runtime, whole: &mut WholeLoss) -> Result<Scores> {
        let (loss, unknown_keys) =
            if self.model.rows_meet() { self.by_batch(runtime) } else { self.as_one_batch(runtime, whole) }?;
        ensure!(loss.is_finite(), "{}: the model's loss on these rows is {loss}", self.data.name());
        Ok(Scores::of_loss(self.data.rows(), loss, unknown_keys))
    }

    /// The loss that one batch of all the rows would have.
    fn as_one_batch(&self, runtime: &mut Runtime, whole: &mut WholeLoss) -> Result<(f64, UnknownKeys)> {
        let mut unknown = UnknownKeys::default();
        let loss = whole.evaluate(self.model, self.data.has_weights(), runtime, |runtime, add| {
            let visit = |runtime: &mut Runtime, batch: Batch<'_>| add(runtime, &self.weighed(&batch));
            for_each_batch(self.model, runtime, self.store, self.data, self.batch, visit)
                .map(|it| unknown = it)
        })?;
        Ok((loss, unknown))
    }

    /// The mean of the batches' losses, by their rows.
    fn by_batch(&self, runtime: &mut Runtime) -> Result<(f64, UnknownKeys)> {
        let (mut programs, mut total, mut weight) = (BySize::default(), 0.0, 0.0);
        let add = |model: &Model, program: &mut Program| {
            add_loss(model, self.data.has_weights(), program).and_then(|loss| program.name(loss, LOSS))
        };
        programs.get(self.model, runtime, self.batch.min(self.data.rows()), add)?;
        let unknown =
            for_each_batch(self.model, runtime, self.store, self.data, self.batch, |runtime, batch| {
                let executable = programs.get(self.model, runtime, batch.rows.len(), add)?;
                let has_weights = self.data.has_weights();
                let names = &[LOSS, WEIGHT][..1 + usize::from(has_weights)];
                let fetched = runtime.run(executable, &self.weighed(&batch), names)?;
                let number = |name| anyhow::Ok(f64::from(fetched.tensor(name)?.as_slice::<f32>()?[0]));
                let own = if has_weights { number(WEIGHT)? } else { batch.rows.len() as f64 };
                if own > 0.0 {
                    (total, weight) = (total + own * number(LOSS)?, weight + own);
                }
                Ok(())
            })?;
        Ok((total / weight, unknown))
    }

    fn weighed<'a>(&self, batch: &Batch<'a>) -> Feed<'a> {
        batch.weights.into_iter().fold(batch.feed.clone(), |feed, weights| feed.with(ROW_WEIGHT, weights))
    }
}

/// Adds the loss as one number.
fn add_loss(model: &Model, has_weights: bool, program: &mut Program) -> Result<Var> {
    let loss = model.add_objective(program, false)?;
    if program.var_type(loss)?.layout() == Layout::Fixed {
        return Ok(loss);
    }
    if !has_weights {
        return program.reduce_mean(loss, &[0], false);
    }
    let weights = program.input(ROW_WEIGHT, VarType::rows(DType::F32, []))?;
    let (weighted, weight) = (program.mul(loss, weights)?, program.sum_rows(weights)?);
    program.name(weight, WEIGHT)?;
    program.sum_rows(weighted).and_then(|total| program.div(total, weight))
}
