//! Cutting a variable along axis 0 into the blocks that servers hold.

use anyhow::{Context, Result, bail, ensure};
use oarlock_backend::Block;
use oarlock_ir::{DType, Layout, Op, VarType};

/// Which parameter server holds which rows of a variable. Part `i` goes to endpoint `i`, a position
/// in the client's list of servers, where it is the block `{name}.block{i}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    name: String,
    sections: Option<Vec<usize>>,
    endpoints: Vec<usize>,
}

impl Split {
    /// One part for each endpoint, all of the same height.
    pub fn equal(name: &str, endpoints: &[usize]) -> Self {
        Self { name: name.to_owned(), sections: None, endpoints: endpoints.to_vec() }
    }

    /// Parts of these heights, which add up to the variable's. Only for selected rows may the last
    /// reach further.
    pub fn by_sections(name: &str, sections: &[usize], endpoints: &[usize]) -> Self {
        Self { sections: Some(sections.to_vec()), ..Self::equal(name, endpoints) }
    }

    /// The blocks of a variable of this type, in order. A scalar counts as one row.
    pub fn blocks(&self, ty: &VarType) -> Result<Vec<Block>> {
        let (height, width) = match (ty.dtype(), ty.layout(), ty.dims()) {
            (DType::F32, Layout::Fixed, []) => (1, 1),
            (DType::F32, Layout::Fixed, [height, row @ ..]) => (*height, row.iter().product()),
            (DType::F32, Layout::SelectedRows { height }, _) => (height, ty.width()),
            _ => {
                bail!("servers take f32 of a fixed shape, or its selected rows, but `{}` is {ty}", self.name)
            }
        };
        let sections = self.sections(height, ty.is_sparse());
        let sections = sections.with_context(|| format!("cannot split `{}`, which is {ty}", self.name))?;
        let block = |(index, (rows, &server))| {
            Block::new(&format!("{}.block{index}", self.name), server, rows, width)
        };
        Ok(sections.into_iter().zip(&self.endpoints).enumerate().map(block).collect())
    }

    fn sections(&self, height: usize, may_overshoot: bool) -> Result<Vec<usize>> {
        let parts = self.endpoints.len();
        ensure!(parts > 0, "there is no endpoint");
        let Some(sections) = &self.sections else {
            ensure!(height.is_multiple_of(parts), "{height} rows do not make {parts} equal parts");
            return Ok(vec![height / parts; parts]);
        };
        ensure!(sections.len() == parts, "there are {} sections, but {parts} endpoints", sections.len());
        let before_last = sections[..parts - 1].iter().fold(0, |sum: usize, &rows| sum.saturating_add(rows));
        let total = before_last.saturating_add(sections[parts - 1]);
        ensure!(
            total == height || (may_overshoot && (before_last..total).contains(&height)),
            "the sections add up to {total} rows, not {height}"
        );
        Ok(sections.clone())
    }

    /// Records this as the split of the op's variable number `index`.
    pub(super) fn write(&self, op: Op, index: usize) -> Op {
        let ints = |values: &[usize]| values.iter().map(|&value| value as i64).collect::<Vec<_>>();
        let op = op.with(&format!("name{index}"), &*self.name);
        let op = op.with(&format!("endpoints{index}"), ints(&self.endpoints));
        self.sections.iter().fold(op, |op, sections| op.with(&format!("sections{index}"), ints(sections)))
    }

    /// The split of each of an op's variables.
    pub(super) fn all_of(op: &Op) -> Result<Vec<Self>> {
        let counts = |name: &str| -> Result<Vec<usize>> {
            let count = |&value| usize::try_from(value).with_context(|| format!("`{name}` holds {value}"));
            op.ints(name)?.iter().map(count).collect()
        };
        let read = |index| {
            let sections = format!("sections{index}");
            Ok(Self {
                name: op.text(&format!("name{index}"))?.to_owned(),
                sections: op.attr(&sections).map(|_| counts(&sections)).transpose()?,
                endpoints: counts(&format!("endpoints{index}"))?,
            })
        };
        (0..Self::count_in(op).max(1)).map(read).collect()
    }

    pub(super) fn count_in(op: &Op) -> usize {
        (0..).take_while(|index| op.attr(&format!("name{index}")).is_some()).count()
    }
}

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
