//! Pulling a row of the working set for each occurrence of a key.

use anyhow::{Result, ensure};
use oarlock_ir::{DType, GradContext, Layout, Op, Output, Schemas, ShapeContext, Statement, VarType};

use super::operands::{gradient_type, layout_of};
use crate::plain::plain;

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let pull = plain("pull_sparse", |cx| pulled(cx.exactly()?).map(|ty| vec![Output::New(ty)]));
    schemas.add(pull.gradient(gradient))?;

    schemas.add(plain("pull_sparse_grad", gradient_shape).sums_rows())
}

fn pulled([table, positions]: &[VarType; 2]) -> Result<VarType> {
    ensure!(
        matches!(positions.layout(), Layout::Sequences { count: None, .. })
            && positions.dtype() == DType::I32
            && positions.dims().is_empty(),
        "the keys' positions must be sequences of i32, but are {positions}"
    );
    Ok(VarType::new(DType::F32, positions.layout(), [layout_of(table)?.pulled_len()]))
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let operands = [cx.inputs()[0], cx.inputs()[1], cx.grad()?];
    let brings_counts =
        |line: &Statement| matches!(line, Statement::Apply { op, .. } if op.kind() == "cvm_grad");
    ensure!(
        cx.program().statements().iter().any(brings_counts),
        "pulled rows must pass through `cvm`, which brings the table its shows and clicks"
    );
    cx.set(0, |program| program.apply(Op::new("pull_sparse_grad"), &operands))
}

fn gradient_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [table, positions, grads] = cx.exactly()?;
    ensure!(*grads == pulled(&[table.clone(), positions.clone()])?, "{grads} is no gradient of a pull");
    Ok(vec![Output::New(gradient_type(&layout_of(table)?))])
}
