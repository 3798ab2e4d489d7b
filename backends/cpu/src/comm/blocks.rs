//! Finding which of a variable's blocks holds a row.

use anyhow::{Result, bail, ensure};
use oarlock_backend::Block;
use oarlock_ir::{Layout, VarType};
use oarlock_ops::comm::Split;

/// A variable's blocks, with the row at which each starts.
pub(super) struct Blocks {
    pub blocks: Vec<Block>,
    pub starts: Vec<usize>,
    height: usize,
}

impl Blocks {
    pub fn new(split: &Split, ty: &VarType, servers: usize) -> Result<Self> {
        let blocks = split.blocks(ty)?;
        if let Some(block) = blocks.iter().find(|block| block.server >= servers) {
            bail!("`{}` goes to endpoint {}, but there are {servers} servers", block.name, block.server);
        }
        let mut end = 0;
        let starts = blocks.iter().map(|block| (end, end += block.rows).0).collect();
        let height = if let Layout::SelectedRows { height } = ty.layout() { height } else { end };
        Ok(Self { blocks, starts, height })
    }

    /// The block that holds a row, and the row's id within it.
    pub fn locate(&self, id: i64) -> Result<(usize, i64)> {
        ensure!((id as u64) < self.height as u64, "id {id} is out of range for height {}", self.height);
        let block = self.starts.partition_point(|&start| start as i64 <= id) - 1;
        Ok((block, id - self.starts[block] as i64))
    }
}
