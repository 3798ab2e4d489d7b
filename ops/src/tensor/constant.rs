//! Values that are fixed when the program is written.

use anyhow::Result;
use oarlock_ir::{DType, Program, Tensor, Var};

use super::cast::cast;

pub(crate) fn constant(program: &mut Program, value: &Tensor) -> Result<Var> {
    // A stored boolean on its own counts as a condition, and stays in host memory.
    if let Ok(&[flag]) = value.as_slice::<u8>() {
        let number = constant(program, &Tensor::new(value.shape(), vec![i32::from(flag)])?)?;
        return cast(program, number, DType::Bool);
    }
    program.constant_of_bytes(value.var_type(), value.as_bytes())
}
