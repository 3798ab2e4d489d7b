//! Cutting a variable along axis 0 into the blocks that servers hold.

use anyhow::{Context, Result, bail, ensure};
use oarlock_ir::{AttrValue, DType, Layout, Op, VarType};

/// A run of rows of an `f32` variable, which one server holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    /// What the server calls it.
    pub name: String,
    /// The server's position in the client's list.
    pub server: usize,
    /// The number of rows.
    pub rows: usize,
    /// The number of elements in a row.
    pub width: usize,
}

impl Block {
    /// A block of `rows` rows of `width` elements.
    pub fn new(name: &str, server: usize, rows: usize, width: usize) -> Self {
        Self { name: name.to_owned(), server, rows, width }
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.rows.saturating_mul(self.width)
    }
}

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
    pub(crate) fn write(&self, op: Op, index: usize) -> Op {
        let op = self.name.write(op, &format!("name{index}"));
        let op = self.endpoints.write(op, &format!("endpoints{index}"));
        self.sections.write(op, &format!("sections{index}"))
    }

    /// The split of the op's variable number `index`.
    pub(crate) fn read(op: &Op, index: usize) -> Result<Self> {
        Ok(Self {
            name: AttrValue::read(op, &format!("name{index}"))?,
            sections: AttrValue::read(op, &format!("sections{index}"))?,
            endpoints: AttrValue::read(op, &format!("endpoints{index}"))?,
        })
    }
}
