//! The keys that a server must drop when it takes a delta.

use std::io::{BufReader, Read};

use anyhow::{Result, ensure};

use crate::stream::Input;
use crate::{SaveHeader, SaveKind, Selection, Table, record};

impl SaveHeader {
    /// Visits the keys of a full save in ascending order, without loading it. Damage may show only after
    /// the last of them, as an error. The reader needs no buffer.
    pub fn read_keys(reader: impl Read, mut visit: impl FnMut(u64) -> Result<()>) -> Result<Self> {
        let mut input = Input::open(BufReader::with_capacity(1 << 20, reader))?;
        ensure!(input.header.kind == SaveKind::Full, "expected a full save, but found a base or a delta");
        while let Some(key) = input.advance(1)? {
            visit(key)?;
        }
        Ok(input.header)
    }
}

impl Table {
    /// Visits the keys that a server must drop, to get from an export of an earlier table to one of this
    /// table: those that were evicted, and those that no longer meet the `selection`'s score and age.
    ///
    /// `earlier_keys` are that table's keys in ascending order, and `earlier_date` is its date. It had this
    /// table's decay, and the delta scores were reset since. No pass may be open.
    pub fn removed_since(
        &self,
        earlier_keys: impl IntoIterator<Item = Result<u64>>,
        earlier_date: Option<u32>,
        selection: Selection,
        mut visit: impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let (disk, state) = (self.disk(), self.state());
        state.ensure_closed("list the removed keys")?;
        selection.validate()?;
        let (served, mut then) = (selection.of_base(), state.clock);
        then.date = earlier_date.or(then.date);
        // A row that has changed no longer shows whether it was served.
        let may_have_been_served =
            |record: &[u32]| record::delta_score(record) > 0.0 || served.holds(record, &then);
        let stays = |record: &[u32]| served.holds(record, &state.clock) || !may_have_been_served(record);
        let mut earlier = earlier_keys.into_iter();
        let mut next = earlier.next().transpose()?;
        state.scan_sorted(disk.as_ref(), stays, |record| {
            let staying = record::key(record);
            while let Some(key) = next.filter(|&key| key <= staying) {
                if key < staying {
                    visit(key)?;
                }
                next = earlier.next().transpose()?;
            }
            Ok(())
        })?;
        next.map(Ok).into_iter().chain(earlier).try_for_each(|key| visit(key?))
    }
}
