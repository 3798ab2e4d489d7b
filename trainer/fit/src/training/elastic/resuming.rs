//! The training loop, entered wherever the kept state is.

use anyhow::{Context, Result};
use oarlock_pserver::ParameterClient;

use super::shelf::{Shelf, StandIn};
use crate::model::TABLE;
use crate::sparse::Store;
use crate::training::keeper::{Memento, Stage};
use crate::training::passes::Pass;
use crate::training::updates::{Loop, Trained};

impl Loop<'_, '_> {
    fn memento(&self) -> Result<&Memento> {
        Ok(&self.keeper.as_deref().context("no state is kept")?.memento)
    }

    /// The runtime must hold the keeper's state.
    pub(super) fn go_on(&mut self, shelf: &mut Shelf) -> Result<Trained> {
        if self.memento()?.marks.stage == Stage::Updated {
            shelf.forget(self.submitted - 1)?;
            let (pass, last) = shelf.after(self.submitted - 1)?;
            let next = last.saturating_add(self.ledger.course.update_rows);
            self.reopen(&pass)?;
            self.after_update(next >= pass.rows.end)?;
            self.train_from(&pass, next)?;
        } else if self.pauses.stop.is_some() {
            self.checkpoint()?;
        }
        while !self.is_over() {
            shelf.forget(self.memento()?.marks.totals.steps.saturating_sub(1))?;
            let (pass, first) = shelf.after(self.submitted)?;
            if let Some(store) = self.store {
                store.table().feed_pass(&pass.keys, None)?;
                self.step.begin_pass(self.runtime, TABLE, store.table(), &pass.keys)?;
            }
            self.train_from(&pass, first)?;
        }
        self.wind_up()
    }

    /// Opens a pass with the kept working set. Its end stores whole rows, so it does not matter whether the table
    /// has seen that end before.
    fn reopen(&mut self, pass: &Pass) -> Result<()> {
        let (Some(store), Some(rows)) = (self.store, self.memento()?.open_rows()?) else { return Ok(()) };
        let table = store.table();
        table.feed_pass(&pass.keys, None)?;
        let mut buffer = vec![0.0; pass.keys.keys().len() * table.rule().row_len()];
        table.begin_pass(&mut buffer)?;
        rows.clone_into(&mut buffer);
        if let Store::Served(table, client) = store {
            if self.runtime.world().rank() == 0 {
                table.set_open_rows(rows)?;
            }
            client.barrier("the reopening of the pass")?;
        }
        self.step.begin_pass(self.runtime, TABLE, &StandIn(table.rule(), buffer), &pass.keys)
    }
}
