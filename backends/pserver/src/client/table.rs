//! A sparse table whose shards are on the servers.

use std::fmt;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use oarlock_backend::{PassKeys, SparseRule, SparseTable, SyncMode};
use oarlock_table::{TableBuilder, merge_saves};

use super::connections::Connections;
use super::keys::{NO_PASS, OpenPass, Routed};
use super::{Client, lock};
use crate::geo;
use crate::wire::*;

/// The sparse table of a job with parameter servers, which hold a shard each.
///
/// Every rank opens it, and feeds, begins and ends each pass. Ranks may feed different keys. One rank
/// alone loads, shrinks or saves it, while the others wait at a barrier.
///
/// In sync and async mode a step works on the servers' rows, so a rank's working set stays as it was
/// when the pass began.
pub struct RemoteTable {
    client: Arc<Client>,
    rule: SparseRule,
    fed: Mutex<Option<PassKeys>>,
}

impl RemoteTable {
    /// Replaces the servers' table with an empty one. Each shard gets the settings' whole memory budget
    /// and an equal share of their size limit. The scratch folder is each server's own.
    pub fn open(client: &Arc<Client>, settings: &TableBuilder) -> Result<Self> {
        let rule = settings.settings().rule;
        rule.validate()?;
        let mut each = TableSettings::of(settings);
        each.max_keys = each.max_keys.map(|keys| keys / client.connections.servers() as u64);
        ensure!(each.max_keys != Some(0), "the table's size limit must be at least 1 key for each server");
        client.connections.call_all(&OpenTableRequest { caller: None, settings: Some(each) })?;
        Ok(Self { client: Arc::clone(client), rule, fed: Mutex::default() })
    }

    /// The table that the job's last generation has left on the servers.
    #[doc(hidden)]
    pub fn inherit(client: &Arc<Client>, rule: SparseRule) -> Result<Self> {
        let table = Self { client: Arc::clone(client), rule, fed: Mutex::default() };
        table.describe().context("a server no longer has the job's table").map(|_| table)
    }

    /// The open pass's working set, as the servers now have it.
    #[doc(hidden)]
    pub fn open_rows(&self) -> Result<Vec<f32>> {
        let (pass, len) = (lock(&self.client.pass), self.rule.row_len());
        let keys = pass.as_ref().context(NO_PASS)?.keys.keys();
        let mut rows = vec![0.0; keys.len() * len];
        self.client.connections.pull_keys(keys, false, len, &mut rows).map(|()| rows)
    }

    /// Puts back what [`open_rows`](Self::open_rows) gave for the same keys. One rank does it for all.
    #[doc(hidden)]
    pub fn set_open_rows(&self, rows: &[f32]) -> Result<()> {
        let pass = lock(&self.client.pass);
        let keys = pass.as_ref().context(NO_PASS)?.keys.keys();
        self.client.connections.send_keys(keys, self.rule.row_len(), rows, true)?;
        self.client.connections.wait()
    }

    fn describe(&self) -> Result<Vec<DescribeTableReply>> {
        self.client.connections.call_all(&DescribeTableRequest::default())
    }

    /// The number of keys in all shards, as of the last pass that ended.
    pub fn key_count(&self) -> Result<u64> {
        Ok(self.describe()?.iter().map(|shard| shard.keys).sum())
    }

    /// The table's date, in days from 1970.
    pub fn date(&self) -> Result<Option<u32>> {
        Ok(self.describe()?.iter().find_map(|shard| shard.date))
    }

    /// How many keys the size limit has evicted.
    pub fn evicted(&self) -> Result<u64> {
        Ok(self.describe()?.iter().map(|shard| shard.evicted).sum())
    }

    /// Zeroes every key's delta score, so that the next delta holds only what changes from here on.
    pub fn start_delta(&self) -> Result<()> {
        self.client.connections.call_all(&StartDeltaRequest::default()).map(drop)
    }

    /// Evicts keys as [`Table::shrink`](oarlock_table::Table::shrink) does, and says how many.
    pub fn shrink(&self) -> Result<u64> {
        let shards = self.client.connections.call_all(&ShrinkTableRequest::default())?;
        Ok(shards.iter().map(|shard| shard.evicted).sum())
    }

    /// Forgets the pass that was fed, if any. Every rank calls this, once its own feed has returned.
    pub fn drop_fed_pass(&self) -> Result<()> {
        *lock(&self.fed) = None;
        self.client.connections.call_all(&DropFedPassRequest::default()).map(drop)
    }

    /// Writes the bytes that [`Table::save`](oarlock_table::Table::save) gives for the whole table, and
    /// says how many keys they hold.
    pub fn save(&self, writer: impl Write) -> Result<u64> {
        let connections = &*self.client.connections;
        let firsts = connections.call_all(&SaveTableRequest { caller: None, start: true })?;
        let reader =
            |(server, SaveTableReply { data, more })| ShardReader { connections, server, data, more };
        merge_saves(firsts.into_iter().enumerate().map(reader), writer)
    }

    /// Adds the rows of a save, as [`Table::load`](oarlock_table::Table::load) does. Each server keeps
    /// its own keys. If they refuse the save, the job fails.
    pub fn load(&self, mut reader: impl Read) -> Result<()> {
        let connections = &self.client.connections;
        loop {
            let mut data = Vec::new();
            let read = reader.by_ref().take(MAX_DATA_BYTES as u64).read_to_end(&mut data);
            let more = read
                .context("cannot read the saved table")
                .inspect_err(|error| connections.give_up(error))?
                > 0;
            connections.call_all(&LoadTableRequest { caller: None, data: data.into(), more })?;
            if !more {
                return Ok(());
            }
        }
    }
}

impl SparseTable for RemoteTable {
    fn rule(&self) -> SparseRule {
        self.rule
    }

    fn feed_pass(&self, keys: &PassKeys, date: Option<u32>) -> Result<()> {
        let (connections, mut fed) = (&self.client.connections, lock(&self.fed));
        ensure!(fed.is_none(), "cannot feed a pass: the one fed before it has not begun");
        let routed = Routed::new(keys.keys(), connections.servers());
        let request = |keys, more| FeedPassRequest { caller: None, keys, date, more };
        connections.scatter(routed.items(0), |pieces| request(routed.keys_in(pieces), true))?;
        connections.call_all(&request(Vec::new(), false))?;
        *fed = Some(keys.clone());
        Ok(())
    }

    fn begin_pass(&self, working_set: &mut [f32]) -> Result<()> {
        let (Self { client, rule, .. }, mut fed) = (self, lock(&self.fed));
        ensure!(lock(&client.pass).is_none(), "cannot begin a pass: one is open");
        let keys = fed.take().context("cannot begin a pass: none was fed")?;
        client.connections.call_all(&BeginPassRequest::default())?;
        client.connections.pull_keys(keys.keys(), false, rule.row_len(), working_set)?;
        let mut snapshot = Vec::new();
        if client.mode == SyncMode::Geo {
            snapshot = working_set.to_vec();
            // A quicker rank may have pushed to some rows already.
            working_set.chunks_exact_mut(rule.row_len()).for_each(|row| geo::forget_push(rule, row));
        }
        *lock(&client.pass) = Some(OpenPass { rule: *rule, keys, snapshot });
        Ok(())
    }

    fn end_pass(&self, working_set: &[f32]) -> Result<()> {
        if self.client.mode == SyncMode::Geo {
            self.client.send_moves(&mut working_set.to_vec(), false)?;
        }
        lock(&self.client.pass).take().context("cannot end a pass: none is open")?;
        self.client.connections.call_all(&EndPassRequest::default()).map(drop)
    }

    fn read(&self, keys: &PassKeys, working_set: &mut [f32]) -> Result<()> {
        self.client.connections.pull_keys(keys.keys(), true, self.rule.row_len(), working_set)
    }
}

impl fmt::Debug for RemoteTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteTable").field("client", &self.client).field("rule", &self.rule).finish()
    }
}

/// One server's save, as it comes.
struct ShardReader<'a> {
    connections: &'a Connections,
    server: usize,
    data: Bytes,
    more: bool,
}

impl Read for ShardReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.data.is_empty() && self.more {
            let reply = self.connections.queue(self.server, SaveTableRequest::default()).wait();
            SaveTableReply { data: self.data, more: self.more } = reply.map_err(io::Error::other)?;
        }
        (&mut self.data).reader().read(buffer)
    }
}
