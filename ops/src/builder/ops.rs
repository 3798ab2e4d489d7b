//! The standard ops as methods of a program. Each hands over to the module that defines its op.

use anyhow::{Context, Result};
use oarlock_ir::{Attributes, DType, Op, Program, Tensor, Var};

use crate::nn::{BatchNorm, Pooling, SequencePool, dropout, layer_norm, softmax};
use crate::nn::{Conv, Recurrent, States, Window, group_norm, pool};
use crate::scalar::Activation;
use crate::tensor::constant::constant;
use crate::tensor::{
    arithmetic, batched_matmul, broadcast, cast, concat, logic, reduce, scale, sums, take, view,
};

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

/// The standard ops, as methods of a [`Program`]. They compute in `f32` unless they say otherwise,
/// and gradients pass through every `f32` result.
///
/// An `axis` counts as in NumPy: the rows of the batch are axis 0, and -1 is the last. `dims` leave
/// the rows out, as [`VarType::dims`](oarlock_ir::VarType::dims) does. Ops of several values
/// broadcast them as NumPy does. Whatever would move the rows off axis 0, or mix them, is refused.
///
/// [`Activation`] has more functions of one element than there are methods here.
pub trait Ops: sealed::Sealed {
    /// A fixed value of any dtype.
    fn constant(&mut self, value: &Tensor) -> Result<Var> {
        constant(self.program(), value)
    }

    /// The matrix product of `a` and `b`, as NumPy's `matmul`: either may be a vector, or a stack of
    /// matrices.
    fn matmul(&mut self, a: Var, b: Var) -> Result<Var> {
        self.matmul_transposed(a, b, [false, false])
    }

    /// The matrix product, with the last two axes of each factor exchanged or not.
    fn matmul_transposed(&mut self, a: Var, b: Var, transposed: [bool; 2]) -> Result<Var> {
        batched_matmul::product(self.program(), [a, b], transposed)
    }

    /// `x` times `weight`, of shape `[inputs, outputs]`, plus `bias`.
    fn linear(&mut self, x: Var, weight: Var, bias: Var) -> Result<Var> {
        let product = self.matmul(x, weight)?;
        self.add(product, bias)
    }

    /// The sum. Also for `i32` and `i64`, which wrap around.
    fn add(&mut self, a: Var, b: Var) -> Result<Var> {
        arithmetic::add(self.program(), a, b)
    }

    /// The difference. Also for integers.
    fn sub(&mut self, a: Var, b: Var) -> Result<Var> {
        arithmetic::sub(self.program(), a, b)
    }

    /// The element-wise product. Also for integers.
    fn mul(&mut self, a: Var, b: Var) -> Result<Var> {
        arithmetic::mul(self.program(), a, b)
    }

    /// The quotient. Also for integers: it rounds toward 0, and a divisor of 0 fails the run.
    fn div(&mut self, a: Var, b: Var) -> Result<Var> {
        arithmetic::div(self.program(), a, b)
    }

    /// `a` to the power of `b`.
    fn pow(&mut self, a: Var, b: Var) -> Result<Var> {
        arithmetic::ordered(self.program(), "pow", a, b)
    }

    /// The lesser of each pair. Also for integers.
    fn minimum(&mut self, a: Var, b: Var) -> Result<Var> {
        arithmetic::commutative(self.program(), "minimum", a, b)
    }

    /// The greater of each pair. Also for integers.
    fn maximum(&mut self, a: Var, b: Var) -> Result<Var> {
        arithmetic::commutative(self.program(), "maximum", a, b)
    }

    /// `-x`. Also for integers.
    fn neg(&mut self, x: Var) -> Result<Var> {
        arithmetic::neg(self.program(), x)
    }

    /// The magnitude. Also for integers.
    fn abs(&mut self, x: Var) -> Result<Var> {
        arithmetic::abs(self.program(), x)
    }

    /// `x` times a constant.
    fn scale(&mut self, x: Var, factor: f32) -> Result<Var> {
        arithmetic::scale(self.program(), x, factor)
    }

    /// Each row of `x` times its own factor.
    fn scale_rows(&mut self, x: Var, factors: Var) -> Result<Var> {
        scale::scale_rows(self.program(), x, factors)
    }

    /// `max(x, 0)`.
    fn relu(&mut self, x: Var) -> Result<Var> {
        Activation::Relu.apply(self.program(), x)
    }

    /// The hyperbolic tangent.
    fn tanh(&mut self, x: Var) -> Result<Var> {
        Activation::Tanh.apply(self.program(), x)
    }

    /// `1 / (1 + exp(-x))`.
    fn sigmoid(&mut self, x: Var) -> Result<Var> {
        Activation::Sigmoid.apply(self.program(), x)
    }

    /// `e` to the power of `x`.
    fn exp(&mut self, x: Var) -> Result<Var> {
        Activation::Exp.apply(self.program(), x)
    }

    /// The natural logarithm.
    fn log(&mut self, x: Var) -> Result<Var> {
        Activation::Log.apply(self.program(), x)
    }

    /// The square root.
    fn sqrt(&mut self, x: Var) -> Result<Var> {
        Activation::Sqrt.apply(self.program(), x)
    }

    /// `1 / x`.
    fn reciprocal(&mut self, x: Var) -> Result<Var> {
        Activation::Reciprocal.apply(self.program(), x)
    }

    /// The error function.
    fn erf(&mut self, x: Var) -> Result<Var> {
        Activation::Erf.apply(self.program(), x)
    }

    /// `x` times the probability that a standard normal variable is below it.
    fn gelu(&mut self, x: Var) -> Result<Var> {
        Activation::Gelu.apply(self.program(), x)
    }

    /// The usual approximation of [`gelu`](Self::gelu) by a hyperbolic tangent.
    fn gelu_tanh(&mut self, x: Var) -> Result<Var> {
        Activation::GeluTanh.apply(self.program(), x)
    }

    /// `x`, or `slope * x` where it is negative.
    fn leaky_relu(&mut self, x: Var, slope: f32) -> Result<Var> {
        Activation::LeakyRelu { slope }.apply(self.program(), x)
    }

    /// `x`, raised to `min` and then lowered to `max`. Either may be infinite.
    fn clip(&mut self, x: Var, min: f32, max: f32) -> Result<Var> {
        Activation::Clip { min, max }.apply(self.program(), x)
    }

    /// Whether `a == b`, as `bool`. Comparisons take any dtype.
    fn equal(&mut self, a: Var, b: Var) -> Result<Var> {
        logic::apply_stretched(self.program(), "equal", &[a, b])
    }

    /// Whether `a < b`.
    fn less(&mut self, a: Var, b: Var) -> Result<Var> {
        logic::apply_stretched(self.program(), "less", &[a, b])
    }

    /// Whether `a <= b`.
    fn less_or_equal(&mut self, a: Var, b: Var) -> Result<Var> {
        logic::apply_stretched(self.program(), "less_or_equal", &[a, b])
    }

    /// Whether `a > b`.
    fn greater(&mut self, a: Var, b: Var) -> Result<Var> {
        logic::apply_stretched(self.program(), "less", &[b, a])
    }

    /// Whether `a >= b`.
    fn greater_or_equal(&mut self, a: Var, b: Var) -> Result<Var> {
        logic::apply_stretched(self.program(), "less_or_equal", &[b, a])
    }

    /// Whether both `bool` values are true.
    fn and(&mut self, a: Var, b: Var) -> Result<Var> {
        logic::connect(self.program(), "and", "minimum", [a, b])
    }

    /// Whether either `bool` value is true.
    fn or(&mut self, a: Var, b: Var) -> Result<Var> {
        logic::connect(self.program(), "or", "maximum", [a, b])
    }

    /// Whether a `bool` value is false.
    fn not(&mut self, x: Var) -> Result<Var> {
        self.constant(&Tensor::flag(false)).and_then(|no| self.equal(x, no)).context("not")
    }

    /// `a` where the `bool` condition is true, and `b` elsewhere. For any dtype.
    fn select(&mut self, condition: Var, a: Var, b: Var) -> Result<Var> {
        logic::select(self.program(), condition, a, b)
    }

    /// Converts between any two dtypes. Floats become integers by rounding toward 0 and saturating.
    /// No gradient passes through a dtype other than `f32`.
    fn cast(&mut self, x: Var, to: DType) -> Result<Var> {
        cast::cast(self.program(), x, to)
    }

    /// `exp(x)` over its sum along an axis.
    fn softmax(&mut self, x: Var, axis: isize) -> Result<Var> {
        softmax::along(self.program(), "softmax", x, axis)
    }

    /// The logarithm of [`softmax`](Self::softmax).
    fn log_softmax(&mut self, x: Var, axis: isize) -> Result<Var> {
        softmax::along(self.program(), "log_softmax", x, axis)
    }

    /// Gives `axis` and all later axes together a mean of 0 and a variance of 1. `epsilon` is added
    /// to the variance. Follow it with `mul` and `add` for a scale and a bias.
    fn layer_norm(&mut self, x: Var, axis: isize, epsilon: f32) -> Result<Var> {
        layer_norm::layer_norm(self.program(), x, axis, epsilon)
    }

    /// Normalises each channel of axis 1, then scales and shifts it.
    ///
    /// A training step uses the statistics of the whole batch, on all places and ranks, and blends
    /// them into the running ones with each update. It cannot be merged with other steps. A program
    /// that is compiled for evaluation uses the running statistics.
    fn batch_norm(&mut self, x: Var, norm: BatchNorm) -> Result<Var> {
        norm.apply(self.program(), x).context("batch norm")
    }

    /// Cuts the channels of axis 1 into `groups` runs, and gives each run of each row a mean of 0 and a
    /// variance of 1. With a group for each channel it is instance norm. It has no scale or bias.
    fn group_norm(&mut self, x: Var, groups: usize, epsilon: f32) -> Result<Var> {
        group_norm::group_norm(self.program(), x, groups, epsilon).context("group norm")
    }

    /// A convolution along the last one or two axes, as many as its window has. The channels are on the
    /// axis before those.
    fn conv(&mut self, x: Var, conv: &Conv) -> Result<Var> {
        conv.forward(self.program(), x).context("convolution")
    }

    /// The transpose of [`conv`](Self::conv), whose padding is cut off the result. `output_padding` lengthens
    /// each axis at its end.
    fn conv_transpose(&mut self, x: Var, conv: &Conv, output_padding: &[usize]) -> Result<Var> {
        conv.transposed(self.program(), x, output_padding).context("transposed convolution")
    }

    /// The greatest element of each window, with axes as for [`conv`](Self::conv). Of equal ones, the first
    /// gets the gradient.
    fn max_pool(&mut self, x: Var, window: &Window) -> Result<Var> {
        pool::max(self.program(), x, window).context("max pooling")
    }

    /// The mean of each window. The padding counts as zeros, or not at all.
    fn average_pool(&mut self, x: Var, window: &Window, counts_padding: bool) -> Result<Var> {
        pool::average(self.program(), x, window, counts_padding).context("average pooling")
    }

    /// One direction of one recurrent layer, over `x` of `[.., steps, inputs]`.
    fn recurrent(&mut self, x: Var, layer: Recurrent) -> Result<States> {
        layer.apply(self.program(), x).context("recurrent layer")
    }

    /// In a training step, zeroes each element with probability `rate` and divides the others by
    /// `1 - rate`. In evaluation it does nothing.
    ///
    /// The choice follows from the runtime's seed and the row's number among all that were trained
    /// on, so it is the same for any places, ranks and merged steps.
    fn dropout(&mut self, x: Var, rate: f32) -> Result<Var> {
        dropout::dropout(self.program(), x, rate)
    }

    /// The same elements with other `dims`. For any dtype, as are the other ops that only move data.
    fn reshape(&mut self, x: Var, dims: &[usize]) -> Result<Var> {
        view::reshape(self.program(), x, dims)
    }

    /// Axis `i` of the result is axis `permutation[i]` of `x`.
    fn transpose(&mut self, x: Var, permutation: &[usize]) -> Result<Var> {
        view::transpose(self.program(), x, permutation)
    }

    /// Every `step`-th entry of an axis, from `start` to before `end`. Negative bounds count from the
    /// end, and bounds beyond the axis are moved to it. A negative `step` goes backwards.
    fn slice(&mut self, x: Var, axis: isize, start: i64, end: i64, step: i64) -> Result<Var> {
        view::slice(self.program(), x, axis, start, end, step)
    }

    /// Cuts an axis into parts of these sizes.
    fn split(&mut self, x: Var, axis: isize, sizes: &[usize]) -> Result<Vec<Var>> {
        view::split(self.program(), x, axis, sizes)
    }

    /// Joins values along an axis.
    fn concat(&mut self, parts: &[Var], axis: isize) -> Result<Var> {
        concat::concat(self.program(), parts, axis)
    }

    /// Broadcasts `x` to `dims`.
    fn expand(&mut self, x: Var, dims: &[usize]) -> Result<Var> {
        broadcast::expand(self.program(), x, x, dims)
    }

    /// A copy of the fixed value `x` for each row of `like`.
    fn expand_rows(&mut self, x: Var, like: Var) -> Result<Var> {
        broadcast::expand_rows(self.program(), x, like)
    }

    /// The entries of an axis at the `i32` or `i64` `indices`, whose shape takes that axis's place.
    /// Negative ones count from the end. Along axis 0 the gradient is selected rows.
    fn gather(&mut self, x: Var, indices: Var, axis: isize) -> Result<Var> {
        take::gather(self.program(), x, indices, axis)
    }

    /// The sum over `axes`, which stay as 1s with `keep_dims`. Over the rows of a batch it is as
    /// [`sum_rows`](Self::sum_rows).
    fn reduce_sum(&mut self, x: Var, axes: &[isize], keep_dims: bool) -> Result<Var> {
        reduce::sum(self.program(), x, axes, keep_dims)
    }

    /// The mean, as for [`reduce_sum`](Self::reduce_sum).
    fn reduce_mean(&mut self, x: Var, axes: &[isize], keep_dims: bool) -> Result<Var> {
        reduce::mean(self.program(), x, axes, keep_dims)
    }

    /// The sum along axis 0. Over the rows of a batch it takes in every place's, by an all-reduce.
    fn sum_rows(&mut self, x: Var) -> Result<Var> {
        sums::sum_rows(self.program(), x)
    }

    /// The sum of each row's elements.
    fn sum_columns(&mut self, x: Var) -> Result<Var> {
        sums::sum_columns(self.program(), x)
    }

    /// The row of `table` for each of the `i64` `ids`. The table's gradient is selected rows.
    fn embedding(&mut self, table: Var, ids: Var) -> Result<Var> {
        self.program().apply(Op::new("embedding"), &[table, ids])
    }

    /// One entry for each innermost sequence.
    fn sequence_pool(&mut self, sequences: Var, pooling: Pooling) -> Result<Var> {
        self.program()
            .apply(SequencePool { mean: pooling == Pooling::Mean }.op("sequence_pool"), &[sequences])
    }

    /// Each row's softmax cross-entropy against its `i64` class. With more axes, the classes are on the
    /// last, and the labels and the result have all the others, as for a label on each token.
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

fn loss(program: &mut Program, kind: &str, predictions: Var, targets: Var) -> Result<Var> {
    Ok(program.apply_many(Op::new(kind), &[predictions, targets])?[0])
}
