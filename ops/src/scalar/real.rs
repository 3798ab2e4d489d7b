//! The numbers that formulas are written over.
//!
//! A formula is an ordinary Rust function of [`Real`]s. Everything that it can do to them comes down
//! to the four methods of [`Scalar`], so those are all that a backend has to supply.

use std::ops::{Add, Div, Mul, Neg, Sub};

/// What stands behind a [`Real`]: a number that is computed at once, or a symbol that is recorded.
///
/// A truth is a number too: 1 for true and 0 for false.
pub trait Scalar: Copy {
    /// A constant, for use in the same formula as `self`.
    fn constant(self, value: f32) -> Self;

    /// A function of `self`.
    fn unary(self, function: Function) -> Self;

    /// An operator between `self` and `other`.
    fn binary(self, operator: Operator, other: Self) -> Self;

    /// `yes` if `self` is true, and otherwise `no`.
    fn select(self, yes: Self, no: Self) -> Self;
}

/// A number in a formula. It has the usual operators, with a plain `f32` allowed on either side.
#[derive(Clone, Copy, Debug)]
pub struct Real<S>(pub S);

/// The outcome of a comparison. A formula cannot branch on it, but can [`select`](Self::select).
#[derive(Clone, Copy, Debug)]
pub struct Truth<S>(S);

/// A [`Real`], or a constant in its place.
pub trait IntoReal<S> {
    /// The value, for use in the same formula as `other`.
    fn beside(self, other: S) -> S;
}

impl<S> IntoReal<S> for Real<S> {
    #[inline(always)]
    fn beside(self, _: S) -> S {
        self.0
    }
}

impl<S: Scalar> IntoReal<S> for f32 {
    #[inline(always)]
    fn beside(self, other: S) -> S {
        other.constant(self)
    }
}

/// Declares each function as a variant of [`Function`] and as a method of [`Real`].
macro_rules! functions {
    ($($(#[$doc:meta])* $method:ident: $variant:ident,)*) => {
        /// The functions of one number that every backend supplies, each in its own fastest way.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Function {
            /// `-x`.
            Neg,
            $($(#[$doc])* $variant,)*
        }

        impl<S: Scalar> Real<S> {$(
            $(#[$doc])*
            #[inline(always)]
            pub fn $method(self) -> Self {
                Self(self.0.unary(Function::$variant))
            }
        )*}
    };
}

functions! {
    /// The magnitude.
    abs: Abs,
    /// The square root.
    sqrt: Sqrt,
    /// `e^x`.
    exp: Exp,
    /// `e^x` for `x <= 0`. It is cheaper, and gives 0 below [`EXP_FLOOR`](crate::math::EXP_FLOOR).
    exp_of_negative: ExpOfNegative,
    /// The natural logarithm.
    ln: Ln,
    /// `e^x - 1`, without cancelling near 0.
    exp_minus_one: ExpMinusOne,
    /// `ln(1 + x)`, without rounding a small `x` away.
    ln_one_plus: LnOnePlus,
    /// The sine, for arguments of any size.
    sin: Sin,
    /// The cosine, for arguments of any size.
    cos: Cos,
    /// The arctangent.
    atan: Atan,
    /// The hyperbolic tangent.
    tanh: Tanh,
    /// The error function.
    erf: Erf,
    /// The probability that a standard normal variable is below `x`.
    normal_below: NormalBelow,
}

/// The operators between two numbers that every backend supplies. A comparison with NaN is false.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`.
    Div,
    /// `a` to the power of `b`.
    Pow,
    /// `a == b`.
    Equal,
    /// `a < b`.
    Less,
    /// `a <= b`.
    LessOrEqual,
    /// Whether both truths hold.
    And,
    /// Whether either truth holds.
    Or,
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl<S: Scalar, Other: IntoReal<S>> $operator<Other> for Real<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Other) -> Self {
                Self(self.with(Operator::$operator, other))
            }
        }

        impl<S: Scalar> $operator<Real<S>> for f32 {
            type Output = Real<S>;

            #[inline(always)]
            fn $method(self, other: Real<S>) -> Real<S> {
                Real(self.beside(other.0)).$method(other)
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl<S: Scalar> Neg for Real<S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0.unary(Function::Neg))
    }
}

impl<S: Scalar> Real<S> {
    #[inline(always)]
    fn with(self, operator: Operator, other: impl IntoReal<S>) -> S {
        self.0.binary(operator, other.beside(self.0))
    }

    /// `self` to the power of `exponent`.
    #[inline(always)]
    pub fn pow(self, exponent: impl IntoReal<S>) -> Self {
        Self(self.with(Operator::Pow, exponent))
    }

    /// Whether `self == other`.
    #[inline(always)]
    pub fn equals(self, other: impl IntoReal<S>) -> Truth<S> {
        Truth(self.with(Operator::Equal, other))
    }

    /// Whether `self < other`.
    #[inline(always)]
    pub fn below(self, other: impl IntoReal<S>) -> Truth<S> {
        Truth(self.with(Operator::Less, other))
    }

    /// Whether `self <= other`.
    #[inline(always)]
    pub fn at_most(self, other: impl IntoReal<S>) -> Truth<S> {
        Truth(self.with(Operator::LessOrEqual, other))
    }

    /// Whether `self > other`.
    #[inline(always)]
    pub fn above(self, other: impl IntoReal<S>) -> Truth<S> {
        Self(other.beside(self.0)).below(self)
    }

    /// Whether `self >= other`.
    #[inline(always)]
    pub fn at_least(self, other: impl IntoReal<S>) -> Truth<S> {
        Self(other.beside(self.0)).at_most(self)
    }

    /// Whether `self` is NaN.
    #[inline(always)]
    pub fn is_nan(self) -> Truth<S> {
        Real(self.equals(self).0).equals(0.0)
    }
}

impl<S: Scalar> Truth<S> {
    /// `yes` if this holds, and otherwise `no`. Both are computed, but NaN in the other does no harm.
    #[inline(always)]
    pub fn select(self, yes: impl IntoReal<S>, no: impl IntoReal<S>) -> Real<S> {
        Real(self.0.select(yes.beside(self.0), no.beside(self.0)))
    }

    /// Whether both hold.
    #[inline(always)]
    pub fn and(self, other: Self) -> Self {
        Self(self.0.binary(Operator::And, other.0))
    }

    /// Whether either holds.
    #[inline(always)]
    pub fn or(self, other: Self) -> Self {
        Self(self.0.binary(Operator::Or, other.0))
    }
}
