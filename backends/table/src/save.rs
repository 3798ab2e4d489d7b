//! Saving a table: whole, for training on, or as a base or a delta, for serving.

use std::io::Write;

use anyhow::Result;

use crate::disk::Disk;
use crate::record::{self, STAMP};
use crate::scan::Change;
use crate::state::State;
use crate::stream::Output;
use crate::{SaveHeader, SaveKind, Selection, Table};

impl Table {
    /// Writes every row with all its state, for [`load`](Self::load), and says how many.
    ///
    /// For this and every other save, a pass may be fed but not open, and other calls wait until it is
    /// done. Equal tables give equal bytes, on any tier. The writer needs no buffer, and is flushed.
    pub fn save(&self, writer: impl Write) -> Result<u64> {
        let (disk, state) = (self.disk(), self.state());
        state.ensure_closed("save the table")?;
        let mut output = Output::new(writer, state.header(SaveKind::Full, state.len));
        let write = |record: &[u32]| {
            output.record(&[&record[..STAMP], &[state.clock.day(record[STAMP])], &record[STAMP + 1..]])
        };
        state.scan_sorted(disk.as_ref(), |_| true, write)?;
        output.finish()
    }

    /// Writes a base or a delta, and says how many keys it holds. The table does not change.
    pub fn export(&self, selection: Selection, writer: impl Write) -> Result<u64> {
        let (disk, state) = (self.disk(), self.state());
        state.export(disk.as_ref(), selection, writer)
    }

    /// Zeroes the delta scores of the keys that [`export`](Self::export) would write, so that the next
    /// delta starts from here.
    pub fn reset_delta_scores(&self, selection: Selection) -> Result<()> {
        let (mut disk, mut state) = (self.disk(), self.state());
        state.reset_delta_scores(disk.as_mut(), selection)
    }

    /// [`export`](Self::export) and then, if that succeeded,
    /// [`reset_delta_scores`](Self::reset_delta_scores), with no other call between them.
    pub fn export_and_reset(&self, selection: Selection, writer: impl Write) -> Result<u64> {
        let (mut disk, mut state) = (self.disk(), self.state());
        let keys = state.export(disk.as_ref(), selection, writer)?;
        state.reset_delta_scores(disk.as_mut(), selection)?;
        Ok(keys)
    }
}

impl State {
    fn header(&self, kind: SaveKind, keys: u64) -> SaveHeader {
        SaveHeader { kind, keys, rule: self.rule, date: self.clock.date, decay: self.clock.decay }
    }

    fn export(&self, disk: Option<&Disk>, selection: Selection, writer: impl Write) -> Result<u64> {
        self.ensure_closed("export the table")?;
        selection.validate()?;
        let wanted = |record: &[u32]| selection.holds(record, &self.clock);
        let mut keys = 0;
        self.scan(disk, |_, record| keys += u64::from(wanted(record)))?;
        let mut output = Output::new(writer, self.header(selection.kind, keys));
        let (mut row, mut pulled) = (vec![0.0; self.rule.row_len()], vec![0.0; self.rule.pulled_len()]);
        self.scan_sorted(disk, wanted, |record| {
            record::to_row(record, &self.clock, &mut row);
            self.rule.pull(&row, &mut pulled);
            output.record(&[&record[..STAMP], bytemuck::cast_slice(&pulled)])
        })?;
        output.finish()
    }

    fn reset_delta_scores(&mut self, disk: Option<&mut Disk>, selection: Selection) -> Result<()> {
        self.ensure_closed("reset delta scores")?;
        selection.validate()?;
        let clock = self.clock;
        let chosen =
            |_, record: &[u32]| record::delta_score(record) != 0.0 && selection.holds(record, &clock);
        self.change(disk, Change::ResetDeltaScore, chosen).map(drop)
    }
}
