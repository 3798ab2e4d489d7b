//! The elements of constants, which may be multiples of the batch size.

use std::cmp::Ordering;

use anyhow::{Result, bail, ensure};
use oarlock_engine::DType;

pub const USES_BATCH_SIZE: &str = "it computes with the batch size, which may only go into shapes";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// Also a boolean, as 0 or 1.
    Int(i64),
    Float(f64),
    /// The batch size times a positive number.
    Rows(i64),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Min,
    Max,
    /// With the sign of the dividend.
    Remainder,
    /// With the sign of the divisor.
    Modulo,
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// The bits that two whole numbers share.
    BitAnd,
    And,
    Or,
}

impl Number {
    pub fn int(self) -> Result<i64> {
        match self {
            Self::Int(value) => Ok(value),
            Self::Float(value) => bail!("expected a whole number, found {value}"),
            Self::Rows(_) => bail!(USES_BATCH_SIZE),
        }
    }

    pub fn float(self) -> Result<f64> {
        match self {
            Self::Float(value) => Ok(value),
            other => Ok(other.int()? as f64),
        }
    }

    pub fn cast(self, dtype: DType) -> Result<Self> {
        Ok(match (self, dtype) {
            (Self::Rows(_), DType::I64 | DType::I32) | (Self::Int(_), DType::I64) => self,
            (Self::Int(value), DType::I32) => Self::Int((value as i32).into()),
            (_, DType::I64) => Self::Int(self.float()? as i64),
            (_, DType::I32) => Self::Int((self.float()? as i32).into()),
            (_, DType::Bool) => Self::Int((self.float()? != 0.0).into()),
            (_, DType::F32) => Self::Float((self.float()? as f32).into()),
            _ => Self::Float(self.float()?),
        })
    }
}

impl Binary {
    /// For a comparison, the orders for which it holds.
    fn orders(self) -> &'static [Ordering] {
        match self {
            Self::Equal => &[Ordering::Equal],
            Self::Less => &[Ordering::Less],
            Self::LessOrEqual => &[Ordering::Less, Ordering::Equal],
            Self::Greater => &[Ordering::Greater],
            Self::GreaterOrEqual => &[Ordering::Greater, Ordering::Equal],
            _ => &[],
        }
    }

    pub fn compares(self) -> bool {
        !self.orders().is_empty()
    }

    pub fn apply(self, a: Number, b: Number) -> Result<Number> {
        use Number::{Float, Int, Rows};
        if self.compares() {
            return Ok(Int(order(a, b)?.is_some_and(|order| self.orders().contains(&order)).into()));
        }
        let rows = |factor: Option<i64>| match factor {
            Some(0) => Ok(Int(0)),
            Some(factor @ 1..) => Ok(Rows(factor)),
            _ => bail!(USES_BATCH_SIZE),
        };
        match (self, a, b) {
            (_, Int(a), Int(b)) => self.on_ints(a, b).map(Int),
            (_, Float(_), _) | (_, _, Float(_)) => Ok(Float(self.on_floats(a.float()?, b.float()?))),
            (Self::Mul, Rows(a), Int(b)) | (Self::Mul, Int(b), Rows(a)) => rows(a.checked_mul(b)),
            (Self::Add, Rows(a), Rows(b)) => rows(a.checked_add(b)),
            (Self::Sub, Rows(a), Rows(b)) => rows(a.checked_sub(b)),
            (Self::Add | Self::Sub, Rows(a), Int(0)) | (Self::Add, Int(0), Rows(a)) => Ok(Rows(a)),
            (Self::Div, Rows(a), Rows(b)) => Ok(Int(a / b)),
            (Self::Div, Rows(a), Int(b @ 1..)) if a % b == 0 => Ok(Rows(a / b)),
            (Self::Remainder | Self::Modulo, Rows(a), Int(b @ 1..)) if a % b == 0 => Ok(Int(0)),
            (Self::Max, Rows(a), Int(b)) | (Self::Max, Int(b), Rows(a)) if b <= a => Ok(Rows(a)),
            (Self::Min | Self::Max, Rows(a), Rows(b)) => self.on_ints(a, b).map(Rows),
            _ => bail!(USES_BATCH_SIZE),
        }
    }

    fn on_ints(self, a: i64, b: i64) -> Result<i64> {
        ensure!(b != 0 || !matches!(self, Self::Div | Self::Remainder | Self::Modulo), "it divides by zero");
        Ok(match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div => a.wrapping_div(b),
            Self::Pow => u32::try_from(b).map_or((a as f64).powf(b as f64) as i64, |b| a.wrapping_pow(b)),
            Self::BitAnd => a & b,
            Self::Min | Self::And => a.min(b),
            Self::Max | Self::Or => a.max(b),
            _ => match a.wrapping_rem(b) {
                rest if self == Self::Modulo && rest != 0 && (rest < 0) != (b < 0) => rest + b,
                rest => rest,
            },
        })
    }

    fn on_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Pow => a.powf(b),
            _ if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Min | Self::And => a.min(b),
            Self::Max | Self::Or => a.max(b),
            _ => match a % b {
                rest if self == Self::Modulo && rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
                rest => rest,
            },
        }
    }
}

/// Refuses an order that depends on the batch size, which is at least 1.
fn order(a: Number, b: Number) -> Result<Option<Ordering>> {
    use Number::{Int, Rows};
    Ok(match (a, b) {
        (Int(a), Int(b)) | (Rows(a), Rows(b)) => Some(a.cmp(&b)),
        (Rows(a), Int(b)) if b < a => Some(Ordering::Greater),
        (Int(a), Rows(b)) if a < b => Some(Ordering::Less),
        _ => a.float()?.partial_cmp(&b.float()?),
    })
}
