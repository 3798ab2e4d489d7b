//! Rows that meet, as methods of a program.

use anyhow::Result;
use oarlock_ir::{Program, Var};

use super::ops::Ops;
use crate::comm::rows;

impl BatchOps for Program {}

/// Lets the rows of a batch meet, as in-batch negatives do, with one device's result on any places and ranks.
///
/// A value that holds all rows has a fixed shape, so any op may work along its axis 0. The program then takes
/// only batches of that size, and cannot be trained with merged steps.
pub trait BatchOps: Ops {
    /// `x` for all `rows` rows of the batch, in the order of the ranks and their places. For `f32`, `i32`, `i64`
    /// and `bool`. A batch of another size fails the run.
    fn all_rows(&mut self, x: Var, rows: usize) -> Result<Var> {
        rows::all_rows(self.program(), x, rows)
    }

    /// The number of rows on all places and ranks, as an `f32`. It needs no particular size of batch.
    fn count_rows(&mut self) -> Result<Var> {
        rows::count(self.program())
    }

    /// Each place's own rows of a fixed value that has an entry for every row of the batch.
    fn own_rows(&mut self, x: Var) -> Result<Var> {
        rows::own_rows(self.program(), x)
    }
}
