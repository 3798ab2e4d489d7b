use anyhow::Result;
use oarlock_ir::{Op, Program, Var};

use crate::arithmetic::repeats_in;
use crate::{matmul, sums};

/// How [`Ops::sequence_pool`] combines a sequence's entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// Their sum.
    Sum,
    /// Their mean; zeros if there are none.
    Mean,
}

mod sealed {
    pub trait Sealed {
        fn program(&mut self) -> &mut oarlock_ir::Program;
    }
}

impl sealed::Sealed for Program {
    fn program(&mut self) -> &mut Self {
        self
    }
}

impl Ops for Program {}

/// The standard ops, as methods of a [`Program`]. All have gradients, and compute in `f32`.
pub trait Ops: sealed::Sealed {
    /// The matrix product of `a` and `b`.
    fn matmul(&mut self, a: Var, b: Var) -> Result<Var> {
        self.matmul_transposed(a, b, [false, false])
    }

    /// The matrix product, with each factor transposed or not.
    fn matmul_transposed(&mut self, a: Var, b: Var, transposed: [bool; 2]) -> Result<Var> {
        self.program().apply(matmul::op(transposed), &[a, b])
    }

    /// `x` times `weight`, of shape `[inputs, outputs]`, plus `bias`.
    fn linear(&mut self, x: Var, weight: Var, bias: Var) -> Result<Var> {
        let product = self.matmul(x, weight)?;
        self.add(product, bias)
    }

    /// The sum. One term may have only the other's trailing dimensions, and is then repeated.
    fn add(&mut self, a: Var, b: Var) -> Result<Var> {
        commutative(self.program(), "add", a, b)
    }

    /// The difference, with shapes as for [`add`](Self::add).
    fn sub(&mut self, a: Var, b: Var) -> Result<Var> {
        let negated = self.scale(b, -1.0)?;
        self.add(a, negated)
    }

    /// The element-wise product, with shapes as for [`add`](Self::add).
    fn mul(&mut self, a: Var, b: Var) -> Result<Var> {
        commutative(self.program(), "mul", a, b)
    }

    /// `x` times a constant.
    fn scale(&mut self, x: Var, factor: f32) -> Result<Var> {
        self.program().apply(Op::new("scale").with("factor", f64::from(factor)), &[x])
    }

    /// Each row of `x` times its own factor.
    fn scale_rows(&mut self, x: Var, factors: Var) -> Result<Var> {
        self.program().apply(Op::new("scale_rows"), &[x, factors])
    }

    /// `max(x, 0)`.
    fn relu(&mut self, x: Var) -> Result<Var> {
        self.program().apply(Op::new("relu"), &[x])
    }

    /// The hyperbolic tangent.
    fn tanh(&mut self, x: Var) -> Result<Var> {
        self.program().apply(Op::new("tanh"), &[x])
    }

    /// `1 / (1 + exp(-x))`.
    fn sigmoid(&mut self, x: Var) -> Result<Var> {
        self.program().apply(Op::new("sigmoid"), &[x])
    }

    /// The sum along axis 0. Over the rows of a batch it takes in every place's, by an all-reduce.
    fn sum_rows(&mut self, x: Var) -> Result<Var> {
        let op = sums::sum_to(sums::row_dims(self.program().var_type(x)?));
        self.program().apply(op, &[x])
    }

    /// The sum of each row's elements.
    fn sum_columns(&mut self, x: Var) -> Result<Var> {
        self.program().apply(Op::new("sum_columns"), &[x])
    }

    /// The row of `table` for each of the `i64` `ids`. The table's gradient is selected rows.
    fn embedding(&mut self, table: Var, ids: Var) -> Result<Var> {
        self.program().apply(Op::new("embedding"), &[table, ids])
    }

    /// One entry for each innermost sequence.
    fn sequence_pool(&mut self, sequences: Var, pooling: Pooling) -> Result<Var> {
        self.program().apply(Op::new("sequence_pool").with("mean", pooling == Pooling::Mean), &[sequences])
    }

    /// Each row's softmax cross-entropy against its `i64` class.
    fn cross_entropy(&mut self, logits: Var, labels: Var) -> Result<Var> {
        loss(self.program(), "cross_entropy", logits, labels)
    }

    /// Each row's mean sigmoid cross-entropy against labels between 0 and 1. The labels have the
    /// logits' shape, or are one for each row where there is one column.
    fn binary_cross_entropy(&mut self, logits: Var, labels: Var) -> Result<Var> {
        loss(self.program(), "binary_cross_entropy", logits, labels)
    }

    /// Each row's mean squared error, with shapes as for
    /// [`binary_cross_entropy`](Self::binary_cross_entropy).
    fn squared_error(&mut self, predictions: Var, targets: Var) -> Result<Var> {
        loss(self.program(), "squared_error", predictions, targets)
    }
}

/// The op works in place on its first input, which must therefore be the larger.
fn commutative(program: &mut Program, kind: &str, a: Var, b: Var) -> Result<Var> {
    let (a_type, b_type) = (program.var_type(a)?, program.var_type(b)?);
    let operands = if a_type != b_type && repeats_in(a_type, b_type) { [b, a] } else { [a, b] };
    program.apply(Op::new(kind), &operands)
}

fn loss(program: &mut Program, kind: &str, predictions: Var, targets: Var) -> Result<Var> {
    Ok(program.apply_many(Op::new(kind), &[predictions, targets])?[0])
}
