//! A loss of the whole batch, as the loss of each row that the rest of a step expects.
//!
//! Every row is given the batch's loss. The mean over the rows is then that loss, and the places' parts of its
//! gradient add up to 1, however the rows are shared out.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{DType, Layout, Program, Var};
use oarlock_ops::Ops;

use crate::Runtime;
use crate::passes::Training;
use crate::pieces::{Purpose, Totals, for_pieces};

pub(super) struct ByRow {
    pub program: Program,
    pub loss: Var,
    /// The sums that a group of merged steps must know before it starts, if there are any.
    pub totals: Option<Totals>,
}

pub(super) fn by_row(runtime: &Runtime, forward: &Program, training: &Training) -> Result<ByRow> {
    let ty = forward.var_type(training.loss)?;
    let is_number = ty.dtype() == DType::F32 && ty.layout() == Layout::Fixed && ty.width() == 1;
    ensure!(is_number, "the loss of a batch must be one f32, but is {ty}");
    ensure!(
        training.row_weights.is_none(),
        "rows can be weighed only in a loss of each row: a loss of the batch must apply any weights itself"
    );
    let (mut program, totals) = if training.merge_steps == 1 {
        (forward.clone(), None)
    } else {
        let pieces = for_pieces(forward, training.loss, &training.name, Purpose::Training, runtime.schemas())
            .context("merged steps would not equal one larger batch")?;
        let totals = Totals::compile(runtime, &pieces, runtime.training_world())?;
        (pieces.program, (!pieces.rounds.is_empty()).then_some(totals))
    };
    let has_rows = |var: &Var| forward.var_type(*var).is_ok_and(|ty| ty.layout() == Layout::Rows);
    let like = forward.leading_to(&[training.loss]).into_iter().find(has_rows);
    let loss = program.reshape(training.loss, &[])?;
    let loss = program.expand_rows(loss, like.context("the loss does not depend on the batch's rows")?)?;
    Ok(ByRow { program, loss, totals })
}
