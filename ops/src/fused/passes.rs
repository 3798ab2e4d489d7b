//! A fused op as a GPU runs it: a list of values, each of which one *pass* makes of earlier ones.
//!
//! Every row of every value is cut into the same number of pieces, and a piece of a value needs only the
//! same piece of the values that the op has made before it. So a block of threads can take some pieces
//! through all passes, and wait for no other block. A piece may be one element, the values that a norm
//! takes together, one head of an attention, or a whole row.

use oarlock_ir::{DType, Layout, VarType};

use crate::nn::Masks;
use crate::scalar::{Expression, Operator};

/// One axis of a [`Read`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// Its number of entries.
    pub len: usize,
    /// How far apart neighbours are in the value that is read.
    pub stride: i64,
}

/// Where a pass finds its elements within a row of a value, or within a value that has no rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    /// The value's number.
    pub value: usize,
    /// Where the first element is.
    pub offset: usize,
    /// Outermost first, they count the results in a row; for a product, its matrices.
    pub axes: Vec<Axis>,
    /// They count what one result reads: nothing, a fold's terms, or a matrix's rows and columns.
    pub inner: Vec<Axis>,
}

/// What a [`Pass::Map`] does with one element of each of its reads.
#[derive(Clone, Debug)]
pub enum Element {
    /// A formula of `f32` numbers. Where it has two inputs for one read, the second is 0. Its settings follow.
    Formula(Expression, Vec<f32>),
    /// The element, in the result's dtype.
    Convert,
    /// The first where the third holds, and else the second.
    Select,
    /// Whether the first stands in this relation to the second.
    Compare(Operator),
    /// The smaller of two whole numbers.
    Smaller,
    /// The larger of two whole numbers.
    Larger,
    /// The element after dropout, given the number of the value that holds the position.
    Dropout(Masks, usize),
}

/// Puts a part's elements into a whole.
#[derive(Clone, Debug)]
pub struct Insert {
    /// The value that has the elements.
    pub part: usize,
    /// The value that has the whole's other elements, unless they are 0.
    pub base: Option<usize>,
    /// The lowest position that the part takes in a row of the whole, and the element that goes there.
    pub start: [usize; 2],
    /// The part's axes within the whole, each with its stride in the part. Their strides in the whole are
    /// positive and fall, so that dividing by each in turn finds an element.
    pub digits: Vec<(Axis, i64)>,
}

/// How a value is made.
#[derive(Clone, Debug)]
pub enum Pass {
    /// Each element follows from one of each read.
    Map(Element, Vec<Read>),
    /// Each element is one of a part's, or not.
    Insert(Insert),
    /// Each element is the sum of some terms, or the largest of them.
    Fold {
        /// A formula of one element of each read.
        term: Expression,
        /// Each has one inner axis, of one length.
        reads: Vec<Read>,
        /// Whether the largest term is taken, with NaN passed over.
        is_largest: bool,
    },
    /// Products of matrices.
    Multiply {
        /// The left and the right factor.
        factors: [Read; 2],
        /// Whether they are rounded to bf16.
        bf16: bool,
    },
    /// The sum of all runs of this value, through all rows. It is complete only when the op is.
    Total(usize),
}

/// An input of a fused op, or what one of its passes makes.
#[derive(Clone, Debug)]
pub struct Value {
    /// Of its elements.
    pub dtype: DType,
    /// The elements in a row or, without rows, in all.
    pub width: usize,
    /// Whether it has an entry for each row of the batch.
    pub has_rows: bool,
    /// `None` for an input.
    pub pass: Option<Pass>,
    /// Whether a block can count only on its own pieces of it.
    is_own: bool,
}

/// How the rows of a fused op, or of one of its steps, can be shared out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cut {
    /// The most pieces that a row can be cut into. Any divisor of it will do too.
    pub pieces: usize,
    /// The most elements of one row that a pass reads or writes in one value.
    pub widest: usize,
}

impl Cut {
    /// The cut that suits both.
    #[must_use]
    pub fn with(self, other: Self) -> Self {
        let (mut pieces, mut rest) = (self.pieces, other.pieces);
        while rest > 0 {
            (pieces, rest) = (rest, pieces % rest);
        }
        Self { pieces, widest: self.widest.max(other.widest) }
    }

    /// The elements in a piece of the widest value.
    pub fn piece(self) -> usize {
        self.widest.div_ceil(self.pieces.max(1))
    }
}

/// The values of a fused op, starting with its inputs.
#[derive(Clone, Debug, Default)]
pub struct Passes {
    /// In an order in which they can be made.
    pub values: Vec<Value>,
    /// The values that are the op's outputs. They differ, and none is an input.
    pub results: Vec<usize>,
    /// What suits every pass.
    pub cut: Cut,
}

impl Read {
    /// The number of results in a row.
    pub fn results(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// Whether each result reads just the element of `value` that has its own position.
    pub fn is_in_step(&self, value: &Value) -> bool {
        value.has_rows
            && self.inner.is_empty()
            && [self.results(), self.pieces(value.width)] == [value.width; 2]
    }

    /// The most pieces of a row such that each piece of the results reads only that piece of the value.
    pub(super) fn pieces(&self, width: usize) -> usize {
        let (mut pieces, mut piece, mut best) = (1, width as i64, 1);
        for (index, axis) in self.axes.iter().enumerate().filter(|(_, axis)| axis.len > 1) {
            if axis.stride.checked_mul(axis.len as i64) != Some(piece) {
                break;
            }
            (pieces, piece) = (pieces * axis.len, axis.stride);
            let spans =
                self.axes[index + 1..].iter().chain(&self.inner).map(|it| (it.len as i64 - 1) * it.stride);
            let start = (self.offset as i64, self.offset as i64);
            let (low, high) = spans.fold(start, |(low, high), span| (low + span.min(0), high + span.max(0)));
            if low >= 0 && high < piece {
                best = pieces;
            }
        }
        best
    }
}

impl Pass {
    /// Its reads through strides. An insert and a total have none.
    pub fn reads(&self) -> &[Read] {
        match self {
            Self::Map(_, reads) | Self::Fold { reads, .. } => reads,
            Self::Multiply { factors, .. } => factors,
            Self::Insert(_) | Self::Total(_) => &[],
        }
    }
}

impl Passes {
    /// `is_own` marks a value that an earlier step of the same op has made.
    pub(super) fn add_input(&mut self, ty: &VarType, is_own: bool) {
        let has_rows = ty.layout() == Layout::Rows;
        self.values.push(Value { dtype: ty.dtype(), width: ty.width(), has_rows, pass: None, is_own });
    }

    /// Adds a value of `width` elements, and gives its number.
    pub(super) fn add(&mut self, dtype: DType, width: usize, pass: Pass) -> usize {
        let cut = match pass {
            Pass::Total(terms) => {
                let widest = self.values[terms].width;
                Cut { pieces: widest / width, widest }
            }
            _ => Cut { pieces: pass.reads().first().map_or(width, Read::results), widest: width },
        };
        self.cut = self.cut.with(cut);
        for read in pass.reads() {
            let value = &self.values[read.value];
            let moving = read.axes.iter().chain(&read.inner).filter(|axis| axis.stride != 0);
            let widest = if value.has_rows { moving.map(|axis| axis.len).product() } else { 0 };
            self.cut = self.cut.with(Cut { pieces: 0, widest });
            self.keep_within_pieces(read.value, read.pieces(self.values[read.value].width));
        }
        let has_rows = !matches!(pass, Pass::Total(_));
        self.values.push(Value { dtype, width, has_rows, pass: Some(pass), is_own: true });
        self.values.len() - 1
    }

    /// Notes that a pass stays within its own pieces of a value only if a row has at most this many.
    pub(super) fn keep_within_pieces(&mut self, value: usize, pieces: usize) {
        if self.values[value].is_own {
            self.cut = self.cut.with(Cut { pieces, widest: self.values[value].width });
        }
    }

    /// Each result reads the element that has its own position.
    pub(super) fn in_step(&self, value: usize) -> Read {
        self.strided(value, &[(self.values[value].width, 1)])
    }

    /// Each result reads one element, along axes with these lengths and strides.
    pub(super) fn strided(&self, value: usize, axes: &[(usize, i64)]) -> Read {
        let axes = axes.iter().map(|&(len, stride)| Axis { len, stride }).collect();
        Read { value, offset: 0, axes, inner: Vec::new() }
    }

    pub(super) fn map(&mut self, dtype: DType, element: Element, reads: Vec<Read>) -> usize {
        self.add(dtype, reads[0].results(), Pass::Map(element, reads))
    }

    pub(super) fn copy(&mut self, read: Read) -> usize {
        self.map(self.values[read.value].dtype, Element::Convert, vec![read])
    }

    pub(super) fn sum(&mut self, term: Expression, reads: Vec<Read>) -> usize {
        self.add(DType::F32, reads[0].results(), Pass::Fold { term, reads, is_largest: false })
    }
}
