//! Reading a full save back into a table, whole or one shard of it.

use std::io::Read;

use anyhow::{Context, Result, ensure};

use crate::memory::{DIRTY, PINS, STORED};
use crate::record::{self, STAMP};
use crate::staging::records_per_turn;
use crate::stream::Input;
use crate::{SaveHeader, SaveKind, Table, shard_of};

impl Table {
    /// Adds the rows of a [full save](Self::save), which must be all that `reader` gives. Call it for
    /// each file of a table saved in shards. An error takes the table with it, so a part is never used.
    ///
    /// The widths must agree, and no key may be in the table already. The table keeps its own rule and
    /// decay ([`SaveHeader`] has the saved ones), and takes the later date. Keys past its size limit
    /// are evicted. The reader needs no buffer.
    pub fn load(self, reader: impl Read) -> Result<Self> {
        self.load_shard(reader, 0, 1)
    }

    /// As [`load`](Self::load), for the keys that [`shard_of`] gives to `shard` of `shards`.
    pub fn load_shard(self, reader: impl Read, shard: usize, shards: usize) -> Result<Self> {
        ensure!(shard < shards, "there is no shard {shard} of {shards}: they count from 0");
        let mut input = Input::open(reader)?;
        let (header, mut previous) = (input.header, None);
        self.accept(&header)?;
        let words = record::words(&header.rule);
        while input.advance(records_per_turn(words))?.is_some() {
            let records = input.records.chunks(words);
            for record in records.clone() {
                let key = Some(record::key(record));
                ensure!(key > previous, "the saved table is damaged: its keys are out of order");
                ensure!(
                    record[STAMP] <= header.date.unwrap_or(0),
                    "the saved table is damaged: a row is newer than the table"
                );
                previous = key;
            }
            let ours = records.filter(|record| shard_of(record::key(record), shards) == shard);
            self.add(&ours.collect::<Vec<_>>(), header.date.is_some())?;
        }
        let extra =
            input.reader.take(1).read_to_end(&mut Vec::new()).context("cannot read the saved table")?;
        ensure!(extra == 0, "the saved table is damaged: more bytes follow its end");
        self.keep_to_limit()?;
        Ok(self)
    }

    fn accept(&self, header: &SaveHeader) -> Result<()> {
        let mut state = self.state();
        ensure!(
            state.fed.is_none() && state.open.is_none(),
            "cannot load a table while a pass is fed or open"
        );
        ensure!(
            header.kind == SaveKind::Full,
            "a base or delta is for serving: only a full save can be loaded"
        );
        let (saved, ours) = (header.rule.width, state.rule.width);
        ensure!(saved == ours, "the saved table's embedx has {saved} values, but this one's has {ours}");
        state.clock = state.clock.advanced(header.date.max(state.clock.date))?;
        Ok(())
    }

    fn add(&self, records: &[&[u32]], are_dated: bool) -> Result<()> {
        let keys: Vec<_> = records.iter().map(|record| record::key(record)).collect();
        let rows = self.stage(self.disk().as_mut(), &keys, PINS[0])?;
        let mut state = self.state();
        let clock = state.clock;
        for (saved, &slot) in records.iter().zip(&rows.slots) {
            let (flags, record) = state.memory.get_mut(slot);
            ensure!(*flags & STORED == 0, "key {} is in the table already", record::key(saved));
            *flags = STORED | DIRTY;
            record.copy_from_slice(saved);
            record[STAMP] = if are_dated { clock.stamp(saved[STAMP]) } else { clock.today() };
        }
        state.len += keys.len() as u64;
        Ok(())
    }

    fn keep_to_limit(&self) -> Result<()> {
        let (mut disk, mut state) = (self.disk(), self.state());
        let (excess, clock) =
            (state.len.saturating_sub(self.settings.max_keys.unwrap_or(u64::MAX)), state.clock);
        if excess > 0 {
            state.evict_lowest(disk.as_mut(), excess, &clock, 0)?;
        }
        Ok(())
    }
}
