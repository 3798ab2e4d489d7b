//! What a caller reads from a variable or writes to it: a dense tensor, or some rows of a tall one.

use anyhow::{Result, bail, ensure};
use oarlock_ir::{Layout, VarType};

use crate::Tensor;

/// Some rows of a tall tensor. Ids may repeat and come in any order; repeats add up.
#[derive(Clone, Debug, PartialEq)]
pub struct SelectedRows {
    height: usize,
    ids: Vec<i64>,
    values: Tensor,
}

impl SelectedRows {
    /// One row of `values` for each of `ids`, which must be below `height`.
    pub fn new(height: usize, ids: Vec<i64>, values: Tensor) -> Result<Self> {
        let rows = Self { height, ids, values };
        rows.validate().map(|()| rows)
    }

    fn validate(&self) -> Result<()> {
        let Self { height, ids, values } = self;
        let shape = values.shape();
        ensure!(
            shape.first() == Some(&ids.len()),
            "{} row ids do not match values of shape {shape:?}",
            ids.len()
        );
        ensure!(values.lod().levels().is_empty(), "the values of selected rows must not have a LoD");
        if let Some(id) = ids.iter().find(|&&id| !usize::try_from(id).is_ok_and(|id| id < *height)) {
            bail!("row id {id} is out of range for height {height}");
        }
        Ok(())
    }

    /// The number of rows of the whole tensor.
    pub fn height(&self) -> usize {
        self.height
    }

    /// Which row of the whole tensor each row of the values is.
    pub fn ids(&self) -> &[i64] {
        &self.ids
    }

    /// A row for each id.
    pub fn values(&self) -> &Tensor {
        &self.values
    }
}

/// What a variable holds, in host memory.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A dense tensor, with or without a LoD.
    Dense(Tensor),
    /// Some rows of a tall tensor.
    SelectedRows(SelectedRows),
}

impl Value {
    /// The type of a variable that holds this value.
    pub fn var_type(&self) -> VarType {
        match self {
            Self::Dense(tensor) => tensor.var_type(),
            Self::SelectedRows(SelectedRows { height, values, .. }) => {
                VarType::new(values.dtype(), Layout::SelectedRows { height: *height }, &values.shape()[1..])
            }
        }
    }

    /// The value as a dense tensor.
    pub fn tensor(&self) -> Result<&Tensor> {
        match self {
            Self::Dense(tensor) => Ok(tensor),
            Self::SelectedRows(_) => bail!("expected a dense tensor, found {}", self.var_type()),
        }
    }

    /// The value as selected rows.
    pub fn selected_rows(&self) -> Result<&SelectedRows> {
        match self {
            Self::SelectedRows(rows) => Ok(rows),
            Self::Dense(_) => bail!("expected selected rows, found {}", self.var_type()),
        }
    }

    /// A value of this type whose varying axis, if it has one, is empty.
    pub fn empty(ty: &VarType) -> Result<Self> {
        let rows: &[usize] = if ty.layout() == Layout::Fixed { &[] } else { &[0] };
        let mut tensor = Tensor::zeros(ty.dtype(), [rows, ty.dims()].concat())?;
        match ty.layout() {
            Layout::SelectedRows { height } => {
                return Ok(SelectedRows::new(height, Vec::new(), tensor)?.into());
            }
            Layout::Sequences { levels, .. } => tensor.lod_mut().reset(levels),
            _ => {}
        }
        Ok(tensor.into())
    }

    /// The row ids, if there are any, and the elements.
    pub fn parts(&self) -> (&[i64], &Tensor) {
        match self {
            Self::Dense(tensor) => (&[], tensor),
            Self::SelectedRows(rows) => (&rows.ids, &rows.values),
        }
    }

    /// Refuses a value whose parts were left in disagreement. Kernels trust them to agree.
    pub(crate) fn validate(&self) -> Result<()> {
        match self {
            Self::Dense(tensor) => tensor.validate(),
            Self::SelectedRows(rows) => rows.validate(),
        }
    }

    /// The row ids, if there are any, and the elements, to change. The caller keeps the ids, the LoD and
    /// the number of rows in agreement.
    pub fn parts_mut(&mut self) -> (Option<&mut Vec<i64>>, &mut Tensor) {
        match self {
            Self::Dense(tensor) => (None, tensor),
            Self::SelectedRows(rows) => (Some(&mut rows.ids), &mut rows.values),
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Dense(tensor)
    }
}

impl From<SelectedRows> for Value {
    fn from(rows: SelectedRows) -> Self {
        Self::SelectedRows(rows)
    }
}

#[cfg(test)]
mod tests {
    use oarlock_ir::DType;

    use super::*;

    #[test]
    fn selected_rows_need_one_id_in_range_for_each_row() {
        let select = |ids: &[i64]| SelectedRows::new(3, ids.to_vec(), Tensor::vector(vec![1f32, 2.0]));
        assert!(select(&[2, 2]).is_ok());
        for (ids, cause) in [(&[0][..], "1 row ids"), (&[0, 3], "id 3 is out"), (&[-1, 0], "id -1 is out")] {
            assert!(select(ids).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }

    #[test]
    fn an_empty_value_has_the_type_that_was_asked_for() -> Result<()> {
        let sequences = Layout::Sequences { levels: 2, count: Some(0) };
        for layout in [Layout::Fixed, Layout::SelectedRows { height: 5 }, sequences] {
            let ty = VarType::new(DType::I32, layout, [2, 3]);
            assert_eq!(Value::empty(&ty)?.var_type(), ty);
        }
        Ok(())
    }
}
