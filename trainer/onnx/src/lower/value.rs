//! The graph's values, and how they lie in the engine's variables.
//!
//! The engine has the rows of the batch on axis 0. A graph may move them to any axis and merge them with
//! others, as in `[F, B*H, D]`. Such a value is kept as each row's part of it, `[F, H, D]`, with a note of
//! where the rows belong. An op that treats every row alike works on those parts, and any other is refused.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use oarlock_engine::{DType, Var};

use super::known::Known;
use super::number::Number;
use crate::tensor::element_count;

pub const MIXES_ROWS: &str =
    "it mixes the rows of a batch, so its result would depend on how they are shared out";

/// A tensor of the graph: a constant that is known during the import, or one that the engine computes.
#[derive(Clone)]
pub enum Value {
    Known(Known),
    Live(View),
}

/// A value that the engine computes.
#[derive(Clone)]
pub struct View {
    /// It holds the elements of `shape` in order, whatever its own dimensions.
    pub var: Var,
    pub dtype: DType,
    /// The shape for a batch of one row.
    pub shape: Vec<usize>,
    pub rows: Rows,
    /// Whether `var` has the last two axes the other way round. A product reads that as it is.
    pub swapped: bool,
}

/// Where a value has the rows of the batch.
#[derive(Clone, Copy, PartialEq)]
pub enum Rows {
    /// The value is the same for every row.
    None,
    /// The graph is written for one row, and has no axis for the batch.
    Implied,
    /// They are on this axis, which may have others merged into it: it is `[outer, batch, rest]` flattened.
    On { axis: usize, outer: usize },
}

/// The size of an axis.
#[derive(Clone, Copy, PartialEq)]
pub struct Dim {
    pub size: usize,
    /// Whether the size is multiplied by that of the batch.
    pub per_row: bool,
}

impl Dim {
    pub const ONE: Self = Self::fixed(1);

    pub const fn fixed(size: usize) -> Self {
        Self { size, per_row: false }
    }

    pub fn of(number: Number) -> Result<Self> {
        let (size, per_row) =
            if let Number::Rows(size) = number { (size, true) } else { (number.int()?, false) };
        Ok(Self { size: size.try_into().ok().with_context(|| format!("{size} is not a size"))?, per_row })
    }

    pub fn number(self) -> Number {
        if self.per_row { Number::Rows(self.size as i64) } else { Number::Int(self.size as i64) }
    }

    /// The size of these axes as one.
    pub fn product(dims: &[Self]) -> Result<Self> {
        let per_row = dims.iter().filter(|dim| dim.per_row).count();
        ensure!(per_row <= 1, MIXES_ROWS);
        Ok(Self { size: element_count(&sizes(dims))?, per_row: per_row == 1 })
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.size, self.per_row) {
            (1, true) => f.write_str("batch"),
            (size, true) => write!(f, "{size}*batch"),
            (size, false) => write!(f, "{size}"),
        }
    }
}

pub fn sizes(dims: &[Dim]) -> Vec<usize> {
    dims.iter().map(|dim| dim.size).collect()
}

/// One of `count` things, by an index that may count from the end. A message calls it `noun`.
pub fn among(count: usize, index: i64, noun: &str) -> Result<usize> {
    let found = usize::try_from(if index < 0 { index + count as i64 } else { index }).ok();
    found.filter(|&at| at < count).with_context(|| format!("there is no {noun} {index} among {count}"))
}

impl Rows {
    pub fn axis(self) -> Option<usize> {
        if let Self::On { axis, .. } = self { Some(axis) } else { None }
    }

    #[must_use]
    pub fn moved(self, to: impl FnOnce(usize) -> usize) -> Self {
        if let Self::On { axis, outer } = self { Self::On { axis: to(axis), outer } } else { self }
    }
}

impl Value {
    pub fn scalar(dtype: DType, value: f64) -> Result<Self> {
        Ok(Self::Known(Known::vector(dtype, [Number::Float(value).cast(dtype)?]).shaped(&[])))
    }

    pub fn dtype(&self) -> DType {
        match self {
            Self::Known(known) => known.dtype,
            Self::Live(view) => view.dtype,
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Known(known) => &known.shape,
            Self::Live(view) => &view.shape,
        }
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    pub fn rows(&self) -> Rows {
        if let Self::Live(view) = self { view.rows } else { Rows::None }
    }

    pub fn is_swapped(&self) -> bool {
        matches!(self, Self::Live(view) if view.swapped)
    }

    pub fn has_rows(&self) -> bool {
        self.rows() != Rows::None
    }

    pub fn dims(&self) -> Vec<Dim> {
        let batch = self.rows().axis();
        self.shape()
            .iter()
            .enumerate()
            .map(|(axis, &size)| Dim { size, per_row: batch == Some(axis) })
            .collect()
    }

    pub fn axis(&self, axis: i64) -> Result<usize> {
        among(self.rank(), axis, "axis")
    }

    pub fn axes(&self, axes: &[i64]) -> Result<Vec<usize>> {
        axes.iter().map(|&axis| self.axis(axis)).collect()
    }

    /// An axis along which an op may work, as it is not the batch's.
    pub fn axis_in_row(&self, axis: i64) -> Result<usize> {
        let axis = self.axis(axis)?;
        ensure!(self.rows().axis() != Some(axis), MIXES_ROWS);
        Ok(axis)
    }

    pub fn known(&self) -> Result<&Known> {
        match self {
            Self::Known(known) => Ok(known),
            Self::Live(_) => bail!("an input that must be a constant depends on the data or the weights"),
        }
    }

    /// The one element of a constant that has no others.
    pub fn single(&self) -> Option<Number> {
        match self {
            Self::Known(known) if known.values.len() == 1 => Some(known.values[0]),
            _ => None,
        }
    }
}

/// How the operands of one op are laid out in the engine.
#[derive(Clone, Copy)]
pub struct Frame {
    pub rank: usize,
    pub rows: Rows,
    /// The batch's axis, if it holds nothing else. The engine's axis 0 then stands in for it.
    pub dropped: Option<usize>,
}

impl Frame {
    /// For operands whose axes are matched from the last.
    pub fn of(values: &[&Value]) -> Result<Self> {
        let rank = values.iter().map(|value| value.rank()).max().unwrap_or(0);
        let placed = |value: &&Value| {
            let size = value.rows().axis().map(|axis| value.shape()[axis]);
            (value.rows().moved(|axis| axis + rank - value.rank()), size)
        };
        let mut with_rows = values.iter().map(placed).filter(|(rows, _)| *rows != Rows::None);
        let (rows, size) = with_rows.next().unwrap_or((Rows::None, None));
        ensure!(with_rows.all(|other| other == (rows, size)), MIXES_ROWS);
        Ok(Self { rank, rows, dropped: rows.axis().filter(|_| size == Some(1)) })
    }

    /// Refuses an operand that has entries of its own where the others have the batch.
    pub fn check_repeats(self, values: &[&Value]) -> Result<Self> {
        for value in values.iter().filter(|value| value.rows() == Rows::None) {
            let size = self.rows.axis().map_or(1, |axis| self.padded(value.shape())[axis]);
            ensure!(size == 1, "an operand of shape {:?} fits only one batch size", value.shape());
        }
        Ok(self)
    }

    pub fn padded(self, shape: &[usize]) -> Vec<usize> {
        [&vec![1; self.rank - shape.len()], shape].concat()
    }

    /// The engine's dimensions for a value of this shape.
    pub fn dims(self, shape: &[usize]) -> Vec<usize> {
        let mut dims = self.padded(shape);
        if let Some(axis) = self.dropped {
            dims.remove(axis);
        }
        dims
    }

    /// The engine's number for an axis.
    pub fn axis(self, axis: usize) -> isize {
        let is_shifted = self.rows != Rows::None && self.dropped.is_none_or(|dropped| axis < dropped);
        (axis + usize::from(is_shifted)) as isize
    }
}
