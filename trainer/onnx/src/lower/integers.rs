//! Arithmetic that only whole numbers have: bits, and exact powers.

use anyhow::{Result, ensure};
use oarlock_engine::DType;

use super::call::Call;
use super::lowering::Lowering;
use super::number::{Binary, Number};
use super::value::Value;

/// `a + b`, less `times` their common bits. Once gives their union, and twice those in which they differ.
pub fn without_common_bits(to: &mut Lowering, call: &Call, times: u8) -> Result<Value> {
    let (sum, common) = (to.combine(Binary::Add, call)?, to.combine(Binary::BitAnd, call)?);
    let common = to.with_number(Binary::Mul, &common, times)?;
    to.binary(Binary::Sub, &sum, &common)
}

pub fn flip_bits(to: &mut Lowering, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    ensure!(matches!(x.dtype(), DType::I32 | DType::I64), "expected whole numbers, found {}", x.dtype());
    to.binary(Binary::Sub, &Value::scalar(x.dtype(), -1.0)?, x)
}

impl Lowering<'_> {
    /// By repeated squaring. A negative exponent gives 0, unless the base is 1 or -1.
    pub(super) fn whole_power(&mut self, base: &Value, exponent: &Value) -> Result<Value> {
        /// Any base but 0, 1 and -1 overflows before an exponent needs more bits.
        const BITS: u32 = 6;
        let bits = match exponent.single() {
            Some(Number::Int(exponent)) => (exponent.unsigned_abs().max(1).ilog2() + 1).min(BITS),
            _ => BITS,
        };
        let magnitude = self.abs(exponent)?;
        let parity = self.with_number(Binary::BitAnd, &magnitude, 1)?;
        let most = self.with_number(Binary::Add, &parity, (1 << BITS) - 2)?;
        let magnitude = self.binary(Binary::Min, &magnitude, &most)?;
        let (mut power, mut square) = (Value::scalar(base.dtype(), 1.0)?, base.clone());
        for bit in 0..bits {
            let is_set = self.with_number(Binary::BitAnd, &magnitude, 1 << bit)?;
            let is_set = self.cast(&is_set, DType::Bool)?;
            let product = self.binary(Binary::Mul, &power, &square)?;
            (power, square) =
                (self.select(&is_set, &product, &power)?, self.binary(Binary::Mul, &square, &square)?);
        }
        let is_large = self.abs(base).and_then(|size| self.with_number(Binary::Greater, &size, 1))?;
        let is_fraction = self.with_number(Binary::Less, exponent, 0)?;
        let is_fraction = self.binary(Binary::And, &is_fraction, &is_large)?;
        self.select(&is_fraction, &Value::scalar(base.dtype(), 0.0)?, &power)
    }
}
