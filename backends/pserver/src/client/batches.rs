//! Cutting data into messages, and keeping every server's queue filled with them.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::{Result, ensure};

use super::call::Call;
use super::connections::{Connections, QUEUE_LENGTH};
use crate::wire::{MAX_DATA_BYTES, PullReply};

/// Large enough to hide a call's cost, and small enough to be copied within the caches.
const MESSAGE_BYTES: usize = 512 << 10;
/// Charged for each piece, which bounds their number, and with it the room that their names take.
const PIECE_BYTES: usize = 2048;

/// Something for one server, which can be cut between any two of its `units`.
pub(super) struct Item {
    pub server: usize,
    pub units: usize,
    pub unit_bytes: usize,
}

/// Which units of which items one message holds.
pub(super) type Pieces = [(usize, Range<usize>)];

impl Connections {
    /// The messages take turns between the servers, so that all work at once.
    fn batches(&self, items: impl Iterator<Item = Item>) -> Result<Vec<(usize, Box<Pieces>)>> {
        let (mut batches, servers) = (Vec::new(), self.servers());
        // For each server: the message that is being filled, its room, and the number of messages.
        let mut open = vec![(0, 0, 0); servers];
        for (index, Item { server, units, unit_bytes }) in items.enumerate() {
            ensure!(server < servers, "there is no server {server} among {servers}");
            ensure!(unit_bytes <= MAX_DATA_BYTES, "a row of {unit_bytes} bytes is too large for a message");
            let ((batch, room, turns), mut start) = (&mut open[server], 0);
            while start < units {
                if *room < PIECE_BYTES + unit_bytes {
                    batches.push((*turns, server, Vec::new()));
                    (*batch, *room, *turns) =
                        (batches.len() - 1, PIECE_BYTES + MESSAGE_BYTES.max(unit_bytes), *turns + 1);
                }
                let count = ((*room - PIECE_BYTES) / unit_bytes.max(1)).clamp(1, units - start);
                batches[*batch].2.push((index, start..start + count));
                (start, *room) = (start + count, *room - PIECE_BYTES - count * unit_bytes);
            }
        }
        batches.sort_by_key(|&(turn, server, _)| (turn, server));
        Ok(batches.into_iter().map(|(_, server, pieces)| (server, pieces.into())).collect())
    }

    /// Queues the items. Only a few messages exist at a time.
    pub fn scatter<C: Call>(
        &self,
        items: impl Iterator<Item = Item>,
        request: impl Fn(&Pieces) -> C,
    ) -> Result<()> {
        self.batches(items)?.iter().for_each(|(server, pieces)| _ = self.queue(*server, request(pieces)));
        Ok(())
    }

    /// Asks for the items, and hands the bytes of each piece to `deliver`. `reply_bytes` gives the size that
    /// one of an item's units has in a reply.
    pub fn gather<C: Call<Reply = PullReply>>(
        &self,
        items: impl Iterator<Item = Item>,
        request: impl Fn(&Pieces) -> C,
        reply_bytes: impl Fn(usize) -> usize,
        mut deliver: impl FnMut(usize, Range<usize>, &[u8]),
    ) -> Result<()> {
        let batches = self.batches(items)?;
        let (mut unasked, mut asked) = (batches.iter(), VecDeque::new());
        let size = |(item, units): &(usize, Range<usize>)| units.len() * reply_bytes(*item);
        loop {
            for (server, pieces) in unasked.by_ref().take((QUEUE_LENGTH - 1) * self.servers() - asked.len()) {
                asked.push_back((pieces, self.queue(*server, request(pieces))));
            }
            let Some((pieces, reply)) = asked.pop_front() else { return Ok(()) };
            let (mut bytes, expected) = (reply.wait()?.values, pieces.iter().map(size).sum::<usize>());
            ensure!(bytes.len() == expected, "a server sent {} bytes, not {expected}", bytes.len());
            pieces.iter().for_each(|piece| deliver(piece.0, piece.1.clone(), &bytes.split_to(size(piece))));
        }
    }
}
