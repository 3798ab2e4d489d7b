//! A window whose rows are with the ranks that read them, and travel when they are needed.

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable, bytes_of, cast_slice};

use super::dataset::Dataset;
use super::packing::{RowShape, take};

/// About the most that travels at once.
const MESSAGE_BYTES: usize = 32 << 20;

/// Gives every rank's bytes, in rank order.
pub type AllGather<'a> = &'a dyn Fn(Vec<u8>) -> Result<Vec<Vec<u8>>>;

/// What a rank tells of its rows. Their targets follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    shape: RowShape,
    rows: usize,
    keys: usize,
}

/// Each rank's rows of one window, one after another. All ranks must make the same calls.
pub struct Scattered {
    own: Dataset,
    rank: usize,
    /// Where each rank's rows start.
    starts: Vec<usize>,
    shape: RowShape,
    message_rows: usize,
    /// Those of all rows, which decide their order.
    pub targets: Vec<f32>,
    /// The number of keys in all rows.
    pub keys: usize,
}

impl Scattered {
    /// `own` are this rank's rows, and `bytes_per_row` is that of their source.
    pub fn new(own: Dataset, rank: usize, bytes_per_row: usize, all_gather: AllGather<'_>) -> Result<Self> {
        let header = Header { shape: RowShape::of(&own), rows: own.rows, keys: own.keys.len() };
        let messages = all_gather([bytes_of(&header), cast_slice(&own.targets)].concat())?;
        let (mut shape, mut keys, mut starts, mut targets) = (header.shape, 0, Vec::new(), Vec::new());
        for mut message in messages.iter().map(Vec::as_slice) {
            let header = take::<Header>(&mut message, 1)?.next().context("a rank has sent no header")?;
            starts.push(targets.len());
            targets.extend(take::<f32>(&mut message, header.rows)?);
            keys += header.keys;
            // A rank with no rows cannot know their shape.
            shape = if header.rows > 0 { header.shape } else { shape };
        }
        Ok(Self {
            own,
            rank,
            starts,
            shape,
            message_rows: MESSAGE_BYTES.div_ceil(bytes_per_row),
            targets,
            keys,
        })
    }

    /// The rows at these positions in the window, in this order.
    pub fn fetch(&self, positions: &[usize], all_gather: AllGather<'_>) -> Result<Dataset> {
        let first_own = self.starts[self.rank];
        let mut data = self.shape.with_room(positions.len());
        data.keys.reserve(positions.len() * self.keys.div_ceil(self.targets.len().max(1)));
        for positions in positions.chunks(self.message_rows) {
            let mut own = Vec::new();
            for row in positions.iter().filter_map(|it| it.checked_sub(first_own)) {
                if row < self.own.rows {
                    self.shape.pack(&self.own, row, &mut own);
                }
            }
            let messages = all_gather(own)?;
            let mut unread: Vec<_> = messages.iter().map(Vec::as_slice).collect();
            for position in positions {
                let holder = self.starts.partition_point(|start| start <= position) - 1;
                self.shape.unpack(&mut unread[holder], &mut data)?;
            }
        }
        Ok(data)
    }
}
