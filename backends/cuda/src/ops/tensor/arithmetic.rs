//! Arithmetic with broadcasting, comparisons and casts.

use anyhow::{Context, Result};
use oarlock_backend::Kernels;
use oarlock_ir::DType;
use oarlock_ops::scalar::FORMULAS;
use oarlock_ops::tensor::{BITWISE_AND, Walk};

use super::movement::walk_words;
use crate::ops::define::{F32, INTEGERS, checking_elements, define, per_element};

const ORDERED: &[DType] = &[DType::I32, DType::I64, DType::Bool];

/// These two lists are in the order of the enums in `kernels/tensor/arithmetic.cu`.
const COMPARISONS: &[&str] = &["equal", "less", "less_or_equal"];
const INTEGER_OPERATIONS: &[(&str, &[DType])] = &[
    ("add", INTEGERS),
    ("sub", INTEGERS),
    ("mul", INTEGERS),
    ("div", INTEGERS),
    ("minimum", ORDERED),
    ("maximum", ORDERED),
    (BITWISE_AND, INTEGERS),
];

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    let floats = FORMULAS.arithmetic.iter().map(|op| (op.kind, F32)).zip(0..);
    for ((op, dtypes), operation) in floats.chain(INTEGER_OPERATIONS.iter().copied().zip(0..)) {
        define(kernels, op, dtypes, move |request, queue| {
            let walk = walk_words(&Walk::broadcast(&request.inputs()[0], &request.inputs()[1]))?;
            let name = if request.dtype() == DType::F32 { "float_arithmetic" } else { "integer_arithmetic" };
            Ok(checking_elements(queue, name, 1, [vec![operation, code(request.dtype())?], walk].concat()))
        })?;
    }
    for (op, comparison) in COMPARISONS.iter().zip(0..) {
        define(kernels, op, DType::ALL, move |request, queue| {
            Ok(per_element(queue, "compare_elements", &[0, 1], vec![comparison, code(request.dtype())?]))
        })?;
    }
    define(kernels, "cast", DType::ALL, |request, queue| {
        let dtypes = vec![code(request.dtype())?, code(request.outputs()[0].dtype())?];
        Ok(per_element(queue, "cast_elements", &[0], dtypes))
    })
}

/// A kernel's `DType`.
pub(super) fn code(dtype: DType) -> Result<u64> {
    Ok(DType::ALL.iter().position(|&known| known == dtype).context("unknown dtype")? as u64)
}
