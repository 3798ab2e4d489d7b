//! Scratch memory that all kernels of a place's compute stream share, since they run one after another.

use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;

use crate::driver::{Address, Resource};
use crate::gpus::{Owned, lock};
use crate::queue::Queue;

struct Block {
    memory: Owned,
    bytes: usize,
}

/// A place's newest block, which lasts as long as some kernel uses it.
#[derive(Default)]
pub(crate) struct Pool {
    newest: Weak<Block>,
    /// The most that a kernel has asked for since then, so that one block serves a whole plan.
    wanted: usize,
}

/// One kernel's share. Its contents do not outlast the kernel's call. Its address stays for as long as the
/// kernel needs no more, so a graph can hold it.
pub(crate) struct Workspace {
    pool: Arc<Mutex<Pool>>,
    block: Option<Arc<Block>>,
}

impl Workspace {
    /// `bytes` is what the kernel expects to need.
    pub fn new(pool: &Arc<Mutex<Pool>>, bytes: usize) -> Self {
        let mut shared = lock(pool);
        let block = shared.newest.upgrade().filter(|block| block.bytes >= bytes && bytes > 0);
        if block.is_none() {
            shared.wanted = shared.wanted.max(bytes);
        }
        Self { pool: Arc::clone(pool), block }
    }

    /// Null if no bytes are needed.
    pub fn reserve(&mut self, queue: &Queue, bytes: usize) -> Result<Address> {
        let is_enough = |block: &Arc<Block>| block.bytes >= bytes;
        if bytes == 0 {
            return Ok(0);
        }
        if let Some(block) = self.block.as_ref().filter(|block| is_enough(block)) {
            return Ok(block.memory.handle.raw);
        }
        let (mut pool, has_grown) = (lock(&self.pool), self.block.take().is_some());
        let block = match pool.newest.upgrade().filter(is_enough) {
            Some(block) => block,
            None => {
                // A size that has changed once will change again, but a nearly full GPU may have no room to spare.
                let roomy =
                    std::mem::take(&mut pool.wanted).max(bytes + if has_grown { bytes / 2 } else { 0 });
                let allocate = |bytes| queue.gpus.allocate(queue.gpu(), bytes).map(|handle| (handle, bytes));
                let (handle, bytes) = allocate(roomy).or_else(|_| allocate(bytes))?;
                Arc::new(Block { memory: queue.gpus.own(Resource::Memory, handle), bytes })
            }
        };
        pool.newest = Arc::downgrade(&block);
        Ok(self.block.insert(block).memory.handle.raw)
    }
}
