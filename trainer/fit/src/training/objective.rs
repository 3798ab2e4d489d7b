//! The programs of a training step. A model whose rows meet has one for each size of batch.

use anyhow::{Context, Result};
use oarlock_engine::{DType, Layout, Optimizer, Program, Runtime, TrainStep, Training, VarType};
use oarlock_messages::{counted, ensure_usage};
use oarlock_pserver::{ParameterClient, SyncMode};

use crate::course::Course;
use crate::model::{Model, ROW_WEIGHT};
use crate::ranks::Ranks;

/// What a step minimises, and how.
pub struct Objective<'a> {
    pub model: &'a Model,
    pub has_weights: bool,
    pub optimizer: Optimizer,
    /// Adds the other settings.
    pub configure: &'a dyn Fn(Training) -> Training,
}

/// The number of the step's variant for a batch of this many rows. Only an epoch's last batch can be short.
pub fn variant_for(model: &Model, course: &Course, rows: usize) -> usize {
    usize::from(model.rows_meet() && rows < course.batch.min(course.rows))
}

impl Objective<'_> {
    pub fn compile(&self, runtime: &mut Runtime, course: &Course, ranks: &Ranks) -> Result<TrainStep> {
        if self.model.rows_meet() {
            check_whole_batches(course, ranks)?;
        }
        let full = course.batch.min(course.rows);
        let (program, training) = self.program(runtime, full)?;
        let mut step = runtime.compile_training(&program, &training)?;
        let short = course.rows % full;
        if short > 0 && self.model.rows_meet() {
            let context = || format!("an epoch's last batch has {}", counted(short, "row"));
            let (program, training) = self.program(runtime, short).with_context(context)?;
            step.add_variant(runtime, &program, &training).with_context(context)?;
        }
        Ok(step)
    }

    fn program(&self, runtime: &Runtime, rows: usize) -> Result<(Program, Training)> {
        let mut program = runtime.program();
        let loss = self.model.for_batch(rows).add_objective(&mut program, true)?;
        let is_of_batch = program.var_type(loss)?.layout() == Layout::Fixed;
        ensure_usage!(
            !(is_of_batch && self.has_weights),
            "--weight needs a loss for each row, but the model's is one number for the batch: give the model \
             the weights as an input, or export its loss with reduction=\"none\""
        );
        let new = if is_of_batch { Training::of_batch } else { Training::new };
        let mut training = (self.configure)(new(loss, self.optimizer.clone()));
        if self.has_weights {
            training = training.row_weights(program.input(ROW_WEIGHT, VarType::rows(DType::F32, []))?);
        }
        Ok((program, training))
    }
}

/// Refuses the ways of training in which a step sees only some rows of its batch.
fn check_whole_batches(course: &Course, ranks: &Ranks) -> Result<()> {
    const CAUSE: &str = "the rows of a batch meet in this model, as in-batch negatives do";
    ensure_usage!(
        course.update_rows == course.batch,
        "{CAUSE}, so merged steps would not equal one larger batch: leave out --merge-steps"
    );
    ensure_usage!(
        ranks.size() == 1 || ranks.servers().is_none_or(|servers| servers.mode() == SyncMode::Sync),
        "{CAUSE}, but in async and geo mode the ranks do not wait for each other's rows: use the sync mode"
    );
    Ok(())
}
