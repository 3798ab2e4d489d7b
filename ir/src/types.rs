//! The type of a variable says what it holds, and whether its first axis is the rows of a batch.

use std::fmt;

use anyhow::{Result, ensure};
use smallvec::SmallVec;

use crate::DType;

/// What stands in front of a variable's fixed dimensions.
///
/// Only axis 0 may vary. That is how shape rules track the rows of a batch, and how the engine
/// knows when an op would mix rows that live on different places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Nothing: every dimension is fixed.
    Fixed,
    /// One entry for each of the place's rows of the batch.
    Rows,
    /// Any number of entries, grouped into nested sequences by a LoD.
    Sequences {
        /// How deeply the sequences nest; at least 1.
        levels: usize,
        /// The number of outermost sequences, or `None` for one per row of the batch.
        count: Option<usize>,
    },
    /// Any number of rows of a taller tensor, each with its row id.
    SelectedRows {
        /// The number of rows of the whole tensor.
        height: usize,
    },
}

/// A variable's dtype, layout and fixed dimensions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VarType {
    dtype: DType,
    layout: Layout,
    dims: SmallVec<[usize; 3]>,
}

impl VarType {
    /// Keeps every sum of byte sizes far from overflow.
    const MAX_ELEMENTS: usize = 1 << 40;

    /// A type with `dims` after whatever axis `layout` puts first.
    pub fn new(dtype: DType, layout: Layout, dims: impl AsRef<[usize]>) -> Self {
        Self { dtype, layout, dims: dims.as_ref().into() }
    }

    /// A tensor of exactly this shape.
    pub fn fixed(dtype: DType, shape: impl AsRef<[usize]>) -> Self {
        Self::new(dtype, Layout::Fixed, shape)
    }

    /// An entry of shape `dims` for each row of the batch.
    pub fn rows(dtype: DType, dims: impl AsRef<[usize]>) -> Self {
        Self::new(dtype, Layout::Rows, dims)
    }

    /// A sequence of entries of shape `dims` for each row of the batch.
    pub fn sequences(dtype: DType, dims: impl AsRef<[usize]>) -> Self {
        Self::new(dtype, Layout::Sequences { levels: 1, count: None }, dims)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// What stands in front of [`dims`](Self::dims).
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The fixed dimensions: the whole shape, or the shape of one entry of the varying axis.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The product of [`dims`](Self::dims).
    pub fn width(&self) -> usize {
        self.dims.iter().product()
    }

    /// This type with other fixed dimensions.
    #[must_use]
    pub fn with_dims(&self, dims: impl AsRef<[usize]>) -> Self {
        Self::new(self.dtype, self.layout, dims)
    }

    /// This type with another dtype.
    #[must_use]
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, ..self.clone() }
    }

    /// Whether each place holds its own rows of the batch.
    pub fn has_rows(&self) -> bool {
        matches!(self.layout, Layout::Rows | Layout::Sequences { count: None, .. })
    }

    /// Whether the size depends on the data, and so is unknown until the variable is written.
    pub fn is_growable(&self) -> bool {
        matches!(self.layout, Layout::Sequences { .. } | Layout::SelectedRows { .. })
    }

    /// Whether this is the type of a `SelectedRows` value.
    pub fn is_sparse(&self) -> bool {
        matches!(self.layout, Layout::SelectedRows { .. })
    }

    /// The number of elements on a place that has `rows` rows of the batch; `None` if growable.
    pub fn elements(&self, rows: usize) -> Option<usize> {
        match self.layout {
            Layout::Fixed => Some(self.width()),
            Layout::Rows => Some(rows.saturating_mul(self.width())),
            _ => None,
        }
    }

    /// The bytes that the fixed dimensions take; 0 if growable.
    pub fn fixed_bytes(&self) -> usize {
        if self.is_growable() { 0 } else { self.width() * self.dtype.size() }
    }

    /// Refuses a type that no value could have.
    pub fn validate(&self) -> Result<()> {
        let size = self.dims.iter().try_fold(1, |size: usize, &dim| size.checked_mul(dim.max(1)));
        ensure!(size.is_some_and(|size| size <= Self::MAX_ELEMENTS), "{self} has more than 2^40 elements");
        ensure!(!matches!(self.layout, Layout::Sequences { levels: 0, .. }), "{self} has no level of LoD");
        Ok(())
    }
}

impl fmt::Display for VarType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = match self.layout {
            Layout::Fixed => None,
            Layout::Rows => Some("rows".to_owned()),
            Layout::Sequences { levels, count: None } => Some(format!("sequences({levels})")),
            Layout::Sequences { levels, count: Some(count) } => Some(format!("sequences({levels}, {count})")),
            Layout::SelectedRows { height } => Some(format!("selected({height})")),
        };
        let axes: Vec<String> = first.into_iter().chain(self.dims.iter().map(usize::to_string)).collect();
        write!(f, "{}[{}]", self.dtype, axes.join(", "))
    }
}
